"""A real daemon over a line that fails. FULL_SIZE=1 makes it 500 commands and 20 cuts."""

import asyncio
import os
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import psutil
import pytest

from bus_schema.link import LINK_PATH
from services.lib.config.home import home_dir
from services.lib.config.live import LiveSettings
from services.lib.net import heartbeat
from services.machine.daemon import hub_connection
from services.machine.daemon.assembly import assembled
from services.machine.tools.context import Machine
from tests.support.machines import Line
from tests.support.scripted_machine import second_hub
from tests.support.system import eventually, free_port, wait_until

COMMANDS, CUTS = (500, 20) if os.environ.get("FULL_SIZE") else (100, 8)
LINE_PORT = free_port()
SETTINGS = {"shell_hub": {"public_url": f"ws://127.0.0.1:{LINE_PORT}"}, "gateway": {"patience_sec": 150}}
UNASKED = {"shell": {"mode": "blocklist"}}
WAIT = "echo ran >> ran; touch begun; until [ -e go ]; do sleep 0.05; done; echo ended"


@pytest.fixture(autouse=True)
def line(bridge):
    with Line(bridge.hub_port, LINE_PORT) as line:
        yield line


@pytest.fixture
def pool():
    pool = ThreadPoolExecutor(8)
    yield pool
    pool.shutdown(wait=False, cancel_futures=True)


def begin(bridge, pool, machine):
    running = pool.submit(bridge.call, "local_shell", command=WAIT, machine=machine.name)
    wait_until(lambda: (machine.root / "begun").exists() or running.done())
    assert not running.done(), running.result()
    return running


def test_by_default_it_has_one_root_and_every_command_asks(bridge, new_machine, pool):
    machine = new_machine(bridge)
    machine.root.rmdir()
    machine.join()
    (machine.user / "diary").write_text("dear")
    assert "outside the roots" in bridge.call("read_file", path="~/diary", machine=machine.name)
    asking = pool.submit(bridge.call, "local_shell", command="echo hi", machine=machine.name)
    bridge.cli("approve", wait_until(lambda: bridge.json("approvals"))[0]["id"])
    assert "hi" in asking.result()
    machine.configure({"files": {"roots": [str(machine.user)]}})
    wait_until(lambda: "dear" in bridge.call("read_file", path="~/diary", machine=machine.name))
    machine.stop()
    wait_until(lambda: f"Machine {machine.name} is away" in bridge.call("get_status"))
    assert "last seen" in bridge.call("list_files", machine=machine.name)


def test_each_command_runs_once_however_the_link_is_cut(bridge, new_machine, line, pool):
    machine, chance = new_machine(bridge, UNASKED).join(), random.Random(6)
    cuts = {number: chance.uniform(0, 0.02) for number in chance.sample(range(COMMANDS), CUTS)}

    def run(number):
        wait_until(lambda: machine.connected)
        if number in cuts:
            threading.Timer(cuts[number], line.cut).start()
        return bridge.call("local_shell", command=f"echo {number} >> lines; echo did {number}", machine=machine.name)

    results = list(pool.map(run, range(COMMANDS)))
    lines = Counter(map(int, (machine.root / "lines").read_text().split()))
    for number, result in enumerate(results):
        assert lines[number] == (not result.failed), result
        assert "othing ran" in result if result.failed else f"did {number}" in result
    assert line.accepted > 1 and lines
    print(f"{len(lines)} ran once, {COMMANDS - len(lines)} not started, {line.accepted - 1} redials")


def test_a_call_outlasts_its_hub_and_redis_but_is_never_rerun_after_its_daemon(bridge, new_machine, pool):
    machine = new_machine(bridge, UNASKED).join()
    running = begin(bridge, pool, machine)
    bridge.kill("shell_hub", "redis")
    (machine.root / "go").touch()
    assert "ended" in running.result() and (machine.root / "ran").read_text() == "ran\n"
    for name in ("go", "ran", "begun"):
        (machine.root / name).unlink()
    running = begin(bridge, pool, machine)
    machine.daemon.kill()
    assert "Outcome unknown" in running.result() and (machine.root / "ran").read_text() == "ran\n"
    (machine.root / "go").touch()


def test_revocation_ends_the_link_the_jobs_and_the_daemon(bridge, new_machine, pool):
    machine = new_machine(bridge, UNASKED).join()
    running = begin(bridge, pool, machine)
    family = psutil.Process(machine.process.pid).children(recursive=True)
    bridge.cli("key", "revoke", machine.key["id"])
    assert "revoked" in running.result()
    assert machine.process.wait(60) == 1 and "revoked" in machine.log()
    wait_until(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in family))
    wait_until(lambda: machine.name not in bridge.call("get_status"))
    assert "revoked" in machine.cli("agent-shell", check=False).stderr


def test_a_transfer_crosses_between_replicas(bridge, new_machine, line):
    with second_hub(bridge) as line.to_port:
        machine = new_machine(bridge).join()
        (machine.root / "far.bin").write_bytes(data := os.urandom(5 << 20))
        assert not bridge.call("request_upload", laptop_path="far.bin", machine=machine.name).failed
        assert not bridge.call("write_local_file", src="uploads/far.bin", dst="back.bin", machine=machine.name).failed
        assert (machine.root / "back.bin").read_bytes() == data


@asynccontextmanager
async def daemon_here(port, key, root, name="sleeper"):
    """In this process, so that its waits can be shortened."""

    async def locate():
        return f"ws://127.0.0.1:{port}{LINK_PATH}"

    settings = LiveSettings(UNASKED | {"files": {"roots": [str(root)]}})
    async with assembled(Machine(name, home_dir(), settings, joined=True)) as connection:
        holding = asyncio.create_task(connection.hold(locate, key))
        try:
            yield connection
        finally:
            holding.cancel()


async def test_a_line_that_went_dead_is_noticed_and_the_call_completes_once(bridge, line, tmp_path, monkeypatch):
    monkeypatch.setattr(heartbeat, "PING_SEC", 0.3)
    missed_pings = heartbeat.MISSED_PINGS
    monkeypatch.setattr(heartbeat, "MISSED_PINGS", 1000)  # Until the call runs, a slow hub must not pass for dead.
    async with daemon_here(line.port, bridge.key("--enable-shell")["key"], tmp_path):
        await eventually(lambda: asyncio.to_thread(lambda: "Machine sleeper:" in bridge.call("get_status")))
        running = asyncio.create_task(asyncio.to_thread(bridge.call, "local_shell", command=WAIT, machine="sleeper"))
        await eventually((tmp_path / "begun").exists)
        line.freeze()
        monkeypatch.setattr(heartbeat, "MISSED_PINGS", missed_pings)
        (tmp_path / "go").touch()
        assert "ended" in await running
    assert (tmp_path / "ran").read_text() == "ran\n" and line.accepted > 1


async def test_a_crash_in_a_loop_of_the_connection_costs_only_that_connection(bridge, line, tmp_path):
    async def crash(self, offer):
        monkeypatch.undo()
        raise RuntimeError("a bug")

    key = bridge.key("--enable-shell")["key"]
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(hub_connection.HubConnection, "_send_changed_offers", crash)
        async with daemon_here(line.port, key, tmp_path, "crasher") as connection:
            await eventually(lambda: line.accepted > 1 and not connection.trouble)


BAD_REDIRECTS = {"redirects nowhere": "Location: http://[broken", "redirects twice": "Location: /a\r\nLocation: /b"}


@pytest.mark.parametrize("peer", ["is silent", "refuses", "refuses unasked", "hangs up", *BAD_REDIRECTS])
async def test_a_hub_that_never_answers_or_a_portal_that_refuses_is_dialled_again(tmp_path, monkeypatch, peer):
    dials = []
    if peer == "is silent":
        monkeypatch.setattr(hub_connection, "OPEN_SEC", 0.1)

    async def greet(reader, writer):
        dials.append(writer)
        if peer in ("refuses", *BAD_REDIRECTS):
            await reader.read(1)
        if peer == "hangs up":
            writer.close()
        elif peer in BAD_REDIRECTS:
            writer.write(f"HTTP/1.1 302 Found\r\n{BAD_REDIRECTS[peer]}\r\nContent-Length: 0\r\n\r\n".encode())
        elif peer != "is silent":
            writer.write(b"HTTP/1.1 401 Log in to the hotel first\r\nContent-Length: 0\r\n\r\n")

    server = await asyncio.start_server(greet, "127.0.0.1", 0)
    async with daemon_here(server.sockets[0].getsockname()[1], "key", tmp_path) as connection:
        await eventually(lambda: len(dials) > 3)
        assert connection.trouble
    for each in (server, *dials):
        each.close()
