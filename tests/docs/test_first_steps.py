"""Follows docs/first-steps.md line by line, from the install to the last undo, on a real project."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.manual import CHECKOUT, FIRST_STEPS, promised, shell_lines
from tests.support.project import git, unpack
from tests.support.system import wait_until

OUTER_ENV = dict(os.environ)  # The install needs the real HOME, for the package cache and index settings.


@pytest.fixture
def bridge(new_bridge):
    bridge = unpack(new_bridge())
    yield bridge
    bridge.cli("down", check=False)


def install(line, folder):
    """Runs the line so that it installs under the folder, and returns where the command went."""
    env = OUTER_ENV | {
        "PATH": f"{Path(sys.executable).parent}:{OUTER_ENV['PATH']}",
        "UV_TOOL_DIR": str(folder / "tools"),
        "UV_TOOL_BIN_DIR": str(folder / "bin"),
    }
    subprocess.run(["bash", "-c", line], cwd=CHECKOUT, env=env, stdin=subprocess.DEVNULL, check=True)
    assert (folder / "bin" / "hawser").exists()
    return folder / "bin"


def start(line, bridge):
    return subprocess.Popen(
        ["bash", "-c", line],
        cwd=bridge.root,
        env=bridge.env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process):
    output, _ = process.communicate(timeout=150)
    assert process.returncode == 0, (process.args, output)
    return output


def test_from_install_to_undo(bridge, tmp_path):
    first, *lines = shell_lines(FIRST_STEPS)
    bridge.env["PATH"] = f"{install(first, tmp_path)}:{bridge.env['PATH']}"
    hello = bridge.root / "hello.txt"

    for line in lines:
        if line.endswith("# waits"):
            waiting = start(line, bridge)
            wait_until(lambda: "rm hello.txt" in bridge.cli("approvals").stdout, 30)
        elif line == "hawser approve ID":
            assert hello.exists()
            request_id = bridge.cli("approvals").stdout.split()[0]
            finish(start(line.replace("ID", request_id), bridge))
            finish(waiting)
            assert not hello.exists()
        else:
            assert promised(line) in finish(start(line, bridge)), line

    assert waiting.returncode == 0
    assert git(bridge, "status", "--porcelain") == ""
