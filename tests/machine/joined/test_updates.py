"""Signed updates and the installer."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from services.gateway.http.routes import install
from services.lib.config.home import home_dir
from services.lib.config.live import LiveSettings
from services.lib.releases import signed
from services.lib.releases.installed import InstalledReleases, is_newer
from services.lib.releases.installer import default_home
from services.lib.releases.wheel import own_pins, own_wheel, pack, read_wheel
from services.lib.tools import Refused
from services.machine.joined import updates
from services.machine.joined.login import Login
from services.machine.tools.context import Machine
from tests.machine.joined.wheels import publish, wheel_of
from tests.support.system import eventually, need, wait_until

PRIVATE = signed.new_private_key()
PUBLIC = signed.public_key(PRIVATE)
SIGNED = signed.sign(signed.Release("1.2", b"wheel", "pins"), PRIVATE)


@given(st.integers(0, len(SIGNED) - 1), st.integers(1, 255))
def test_no_byte_of_a_release_can_change(at, flip):
    assert signed.verify(SIGNED, PUBLIC).wheel == b"wheel"
    for data in (SIGNED[:at] + bytes([SIGNED[at] ^ flip]) + SIGNED[at + 1 :], SIGNED[:at]):
        with pytest.raises(Refused):
            signed.verify(data, PUBLIC)


def test_versions_compare_as_numbers():
    assert is_newer("0.10", "0.9.9") and is_newer("1.0.1", "1+3f9a")
    assert not is_newer("1.0", "1") and not is_newer("0.9", "0.10")


def test_the_bridge_packs_itself_with_the_versions_that_it_runs_on():
    assert own_wheel() == own_wheel()
    assert any(each.startswith("msgspec") for each in read_wheel(own_wheel())[1])
    assert "pydantic-core==" in own_pins() and "hiredis==" in own_pins() and "pytest" not in own_pins()


def test_the_installer_knows_the_home_before_its_dependencies_are_there(monkeypatch):
    monkeypatch.delenv("HAWSER_HOME")
    assert default_home().resolve() == home_dir()


def test_the_installer_runs_on_the_standard_library_alone(tmp_path):
    (tmp_path / "hawser.zip").write_bytes(own_wheel())
    script = "import sys; sys.path.insert(0, 'hawser.zip'); import services.lib.releases.installer"
    subprocess.run([sys.executable, "-I", "-S", "-c", script], cwd=tmp_path, check=True)


def test_the_installer_needs_no_key_and_holds_nothing_of_the_request(bridge):
    with httpx2.Client(base_url=bridge.url, trust_env=False, timeout=60) as http:
        script = http.get("/install/cli")
        assert script.text.startswith("#!/bin/sh")
        assert http.get("/install/cli", headers={"Host": "localhost:1"}).text == script.text
        assert "$(touch" not in http.get("/install/cli", headers={"Host": "127.0.0.1:$(touch x)"}).text
        assert http.get("/install/cli", headers={"If-None-Match": script.headers["etag"]}).status_code == 304


def test_the_installer_installs_once_and_a_cut_download_runs_nothing(monkeypatch):
    need("uv")
    monkeypatch.setattr(install, "own_wheel", lambda: wheel_of(install.metadata.version("hawser-bridge")))
    script, command = install.installer()[0], Path.home() / ".local" / "bin" / "hawser"

    def run(text):
        return subprocess.run(["sh"], input=text, capture_output=True, cwd=Path.home())

    assert run(script[: len(script) // 2]).returncode and not command.exists()
    done = run(script)
    assert done.returncode == 0, done.stderr
    assert subprocess.check_output([command, "--version"]).startswith(b"hawser ")
    repack = "import services.lib.releases.wheel as w; print(w.__file__); w.read_wheel(w.own_wheel())"
    assert str(home_dir()) in subprocess.check_output([command.resolve().with_name("python"), "-Ic", repack], text=True)
    assert b"installed already" in run(script).stdout
    command.unlink()
    command.write_text("someone else's")
    assert b"another way" in run(script).stderr and command.read_text() == "someone else's"


def test_the_installer_takes_other_versions_where_those_of_the_bridge_do_not_fit_this_python(tmp_path, monkeypatch):
    need("uv")
    info = "dependency-1.dist-info"
    wheel = {f"{info}/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"}
    files = wheel | {f"{info}/METADATA": b"Metadata-Version: 2.1\nName: dependency\nVersion: 1\n"}
    (tmp_path / "dependency-1-py3-none-any.whl").write_bytes(pack(files, info))
    monkeypatch.setenv("UV_FIND_LINKS", str(tmp_path))
    monkeypatch.setenv("UV_OFFLINE", "1")
    metadata = b"Metadata-Version: 2.1\nName: hawser-bridge\nVersion: 7\nRequires-Dist: dependency\n"
    releases = InstalledReleases(home_dir())
    releases.install("7", "7", wheel_of("7", {"hawser_bridge-7.dist-info/METADATA": metadata}), "dependency==2\n")
    assert list(Path(releases.python("7")).parents[1].glob(f"lib/*/site-packages/{info}"))


async def test_an_update_waits_for_running_jobs_and_needs_a_pinned_key(monkeypatch):
    monkeypatch.setattr(updates._Updater, "stage", lambda self: "2")
    monkeypatch.setattr(updates, "POLL_SEC", 0)
    machine = Machine("m", home_dir(), LiveSettings())
    hub = SimpleNamespace(trouble="", busy=True)
    unpinned, pinned = (
        asyncio.create_task(updates.await_update(Login("", "", release_key=key), machine, hub)) for key in ("", PUBLIC)
    )
    await eventually(lambda: machine.toolbox.offer("").warnings)
    for _ in range(10 * updates.QUIET_POLLS):
        await asyncio.sleep(0)
    assert not pinned.done()
    hub.busy = False
    assert await pinned == "2" and unpinned.cancel()


@pytest.fixture(scope="module")
def key_file(bridge):
    bridge.cli("release", "keygen", bridge.base / "release.key")
    return bridge.base / "release.key"


def put(bridge, data):
    """As whoever took the bridge could."""
    (bridge.home / "published" / "release").write_bytes(data)


def test_publishing_refuses_what_machines_would(bridge, key_file):
    assert "exists" in bridge.cli("release", "keygen", key_file, check=False).stderr
    assert "must be signed" in bridge.cli("release", "publish", check=False).stderr
    (loose := bridge.base / "loose.txt").write_text("redis>=8\n")
    assert "hash" in publish(bridge, key_file, wheel_of("5"), "--requirements", loose, check=False).stderr
    put(bridge, signed.sign(signed.Release("6", b"", ""), key_file.read_text()))
    assert "never go back" in publish(bridge, key_file, wheel_of("5"), check=False).stderr


def test_a_tampered_unsigned_foreign_or_older_release_is_refused(bridge, key_file, new_machine):
    machine, wheel = new_machine(bridge).login(), wheel_of("99")
    good = signed.sign(signed.Release("99", wheel, ""), key_file.read_text())
    for data, why in (
        (good[:-500] + bytes([good[-500] ^ 1]) + good[-499:], "signature is wrong"),
        (wheel, "unsigned"),
        (signed.sign(signed.Release("99", wheel, ""), PRIVATE), "signature is wrong"),
        (signed.sign(signed.Release("0.0.1", wheel, ""), key_file.read_text()), "older"),
    ):
        put(bridge, data)
        (machine.home / "logs" / "agent-shell.log").unlink(missing_ok=True)
        (machine.base / "daemon.log").unlink(missing_ok=True)
        machine.join()
        wait_until(lambda why=why: why in machine.log(), explain=machine.log)
        machine.stop()
        assert not (machine.home / "releases").exists()


def test_a_release_that_fails_is_taken_back_and_a_good_one_stays(bridge, key_file, new_machine):
    need("uv")
    put(bridge, b"")
    publish(bridge, key_file, wheel_of("98", {"services/machine/daemon/hub_connection.py": b"raise SystemExit(9)"}))
    machine = new_machine(bridge).login().launch()
    wait_until(lambda: "98 did not connect when it was tried" in machine.log(), 120, machine.log)
    assert machine.connected and machine.state["version"] != "98"
    machine.stop()

    publish(bridge, key_file, wheel_of("99"), "--out", bridge.base / "signed")
    bridge.cli("release", "publish", bridge.base / "signed")
    machine.launch()
    wait_until(lambda: "Release 99 is running" in machine.log(), 120, machine.log)
    wait_until(lambda: "Hawser 99" in bridge.call("get_status"))
    machine.stop()
    assert machine.join().state["version"] == "99"
    assert sorted(os.listdir(machine.home / "releases")) == ["98.rejected", "99", "current"]
