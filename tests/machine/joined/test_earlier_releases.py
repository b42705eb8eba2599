"""The daemon of 0.1.0, taken from the repository's history, with the bridge and the releases of this version."""

import io
import shutil
import subprocess
import tarfile
from importlib.metadata import version
from pathlib import Path

import pytest

from services.lib.releases.installed import InstalledReleases
from tests.machine.joined.wheels import own_files, publish, wheel_of
from tests.support.machines import UNASKED
from tests.support.system import need, wait_until

FIRST_RELEASE = "5add219"
VERSION = version("hawser-bridge")


def first_files():
    command = [need("git"), "archive", FIRST_RELEASE, "bus_schema", "services"]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True)
    if done.returncode:
        pytest.fail(f"Commit {FIRST_RELEASE} (0.1.0) is not in this clone. Run `git fetch --unshallow`.", pytrace=False)
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as tar:
        return {each.name: tar.extractfile(each).read() for each in tar if each.isfile()}


def install(machine, name, code):
    """Installs as the installer does, but the daemon asks for a release at short intervals, and counts its asking."""
    need("uv")
    (updates,) = [path for path in code if path.endswith(("/join/updates.py", "/joined/updates.py"))]
    hourly = b"await asyncio.sleep(CHECK_SEC * random.uniform(0.5, 1))"
    assert hourly in code[updates]
    code[updates] = code[updates].replace(hourly, b'await asyncio.sleep(1); print(file=open("asked", "a"))')
    releases = InstalledReleases(machine.home)
    releases.install(f"{name}+tag", name, wheel_of(name, code=code), "")
    releases.adopt(f"{name}+tag")
    link = machine.user / ".local" / "bin" / "hawser"
    link.parent.mkdir(parents=True)
    link.symlink_to(Path(releases.python(f"{name}+tag")).with_name("hawser"))
    machine.command = [link]
    return machine


@pytest.fixture
def key_file(bridge, tmp_path):
    shutil.rmtree(bridge.home / "published", ignore_errors=True)
    bridge.cli("release", "keygen", tmp_path / "release.key")
    return tmp_path / "release.key"


def check_it_serves(bridge, machine, text):
    assert not bridge.call("write_file", path=f"{text}.txt", content=text, machine=machine.name).failed
    assert bridge.call("read_file", path=f"{text}.txt", machine=machine.name) == text
    assert text.upper() in bridge.call("local_shell", command=f"cat {text}.txt | tr a-z A-Z", machine=machine.name)


def test_the_first_daemon_joins_serves_and_updates(bridge, key_file, new_machine):
    machine = install(new_machine(bridge, UNASKED), "0.1.0", first_files()).join()
    assert machine.state["version"] == "0.1.0"
    check_it_serves(bridge, machine, "before")

    publish(bridge, key_file, wheel_of(VERSION))
    wait_until(lambda: f"Release {VERSION} is running" in machine.log(), 120, machine.log)
    wait_until(lambda: f"Hawser {VERSION}" in bridge.call("get_status"))
    check_it_serves(bridge, machine, "after")

    # The link leads to the new release, whose commands find and stop the supervisor of the old one.
    assert machine.cli("--version").stdout == f"hawser {VERSION}\n"
    assert machine.cli("agent-shell-stop").stdout == "Stopped.\n"
    assert machine.join().state["version"] == VERSION


@pytest.mark.parametrize(("name", "files"), [("0.1.0", first_files), (VERSION, own_files)])
def test_a_daemon_on_too_old_a_python_says_so_once_and_serves_on(bridge, key_file, new_machine, name, files):
    publish(bridge, key_file, wheel_of("99", python="3.99"))
    machine = install(new_machine(bridge, UNASKED), name, files()).join()
    asked = machine.user / "asked"
    wait_until(lambda: asked.exists() and len(asked.read_text()) > 3, 60, machine.log)
    log = (machine.home / "logs" / "agent-shell.log").read_text()
    (warning,) = [line for line in log.replace("-", " ").splitlines() if "No update" in line]
    assert "needs Python 3.99" in warning and "again" in warning
    assert any("3.99" in each for each in bridge.json("status")["warnings"])
    assert machine.state["version"] == name
    check_it_serves(bridge, machine, "still")
