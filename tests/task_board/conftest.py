import itertools
import re
import subprocess
from contextlib import suppress

import pytest

from bus_schema.keys import CreateKey
from services.lib.net.gateway_client import GatewayClient
from tests.support.board_members import Member, ask
from tests.support.bridge import HAWSER
from tests.support.system import wait_until

_numbers = itertools.count(1)


@pytest.fixture(scope="module")
def board(bridge):
    wait_until(lambda: "take_task" in bridge.tools())


@pytest.fixture
def member(bridge, board):
    """Makes an agent with a key of its own. Afterwards the board has no unfinished task."""

    def make(label="", grants=("board",), **limits):
        label = label or f"agent{next(_numbers)}"
        made = ask(bridge, "gateway", CreateKey(label, grants, **limits))
        return Member(bridge, label, made.secret, made.key.id)

    yield make
    for status in ("blocked", "running", "open", "blocked"):
        while tasks := GatewayClient(bridge.url, bridge.own_key).rest("GET", f"/api/board?status={status}")["tasks"]:
            for task in tasks:
                assert not bridge.call("update_task", id=task["id"], status="cancelled").failed


@pytest.fixture
def owner(bridge, member):
    return Member(bridge, "owner", bridge.own_key, "owner")


@pytest.fixture
def work(bridge, tmp_path):
    """Starts `hawser work` with a shell script as its command, and returns once it listens."""
    started = []

    def start(script, *flags):
        log = tmp_path / f"work{len(started)}.log"
        with log.open("wb") as stderr:
            command = [HAWSER, "work", *flags, "--", "sh", "-c", script]
            process = subprocess.Popen(command, env=bridge.env, cwd=tmp_path, stdin=subprocess.DEVNULL, stderr=stderr)
        started.append(process)
        process.log = log.read_text
        wait_until(lambda: re.search("takes tasks", process.log()), explain=process.log)
        return process

    yield start
    for process in started:
        with suppress(ProcessLookupError):
            process.terminate()
        process.wait(30)
