"""The same work under honcho, and from installs outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.project import check_work, unpack
from tests.support.system import need

CHECKOUT = Path(__file__).parents[3]
BIN = Path(sys.executable).parent
OUTER_ENV = dict(os.environ)  # With the real HOME, for the package cache and index settings.


def work(bridge):
    key = bridge.key()["key"]
    check_work(bridge, lambda steps: [bridge.call(tool, key, **arguments) for tool, arguments in steps])


def run(*command):
    subprocess.run(list(map(str, command)), check=True, env=OUTER_ENV, stdin=subprocess.DEVNULL)


def test_under_honcho(new_bridge):
    bridge = unpack(new_bridge())
    bridge.env |= {"PATH": f"{BIN}:{bridge.env['PATH']}", "HAWSER_FILES__ROOTS": str(bridge.root)}
    bridge.start(command=[BIN / "honcho", "--app-root", CHECKOUT, "start"])
    work(bridge)


def test_the_procfile_names_every_worker():
    named = {line.split()[-1] for line in (CHECKOUT / "Procfile").read_text().splitlines()}
    assert named == {"redis", *(path.parent.name for path in CHECKOUT.glob("services/*/worker.py"))}


def wheel(folder):
    run(BIN / "uv", "build", "--quiet", "--wheel", "--out-dir", folder, CHECKOUT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    run(need("git"), "clone", "--quiet", CHECKOUT, folder / "repository")
    return f"git+{(folder / 'repository').as_uri()}"


def path_without_redis(folder):
    folder.mkdir()
    for program in Path("/usr/bin").iterdir():
        if not program.name.startswith(("redis-", "valkey-")):
            (folder / program.name).symlink_to(program)
    assert not shutil.which("redis-server", path=folder)
    return f"{BIN}:{folder}"


@pytest.mark.parametrize("server", ["valkey", "redis-server"])
@pytest.mark.parametrize("source", [wheel, git_url])
def test_installed_outside_the_checkout(new_bridge, tmp_path, source, server):
    need("redis-server")
    run(BIN / "uv", "venv", "--quiet", "--python", sys.executable, tmp_path / "env")
    pins = ("--constraint", CHECKOUT / "scripts" / "pins.txt")
    run(BIN / "uv", "pip", "install", "--quiet", "--python", tmp_path / "env", *pins, source(tmp_path))
    bridge = unpack(new_bridge())
    if server == "valkey":
        bridge.env["PATH"] = path_without_redis(tmp_path / "bin")
    bridge.start(command=[tmp_path / "env" / "bin" / "hawser", "up"])
    assert server in bridge.json("status")["redis"]
    work(bridge)
