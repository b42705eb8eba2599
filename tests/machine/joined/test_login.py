"""Bundles, logging in, and the daemon's life on a joined machine."""

import json
import stat
import subprocess
import sys

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bus_schema.bundle import Bundle, pack_bundle, unpack_bundle
from services.gateway.tools.keys import address_warnings
from services.lib.tools import Invalid, Refused
from services.machine.joined.login import check_address, hub_address, machine_name
from tests.support.system import wait_until

BUNDLE = Bundle("https://bridge.example", "hwk_" + "0" * 40, "Zoë's laptop", 2e9, ("files",), "hwp_key")
PACKED = pack_bundle(BUNDLE)


@pytest.mark.parametrize(
    "pasted", [PACKED, f'hawser login "{PACKED}"\r\n', f"\ufeff{PACKED[:70]}\n  {PACKED[70:]}", f"`{PACKED}`."]
)
def test_a_bundle_is_read_as_people_paste_it(pasted):
    assert unpack_bundle(pasted) == BUNDLE


@given(st.integers(0, len(PACKED) - 2), st.text("AZaz09-_", max_size=2))
def test_a_damaged_bundle_is_refused_and_never_misread(at, typo):
    damaged = PACKED[:at] + typo + PACKED[at + 1 :]
    if damaged != PACKED and not damaged.endswith(PACKED):
        with pytest.raises(ValueError, match="bundle"):
            unpack_bundle(damaged)


@pytest.mark.parametrize(
    ("gateway", "url", "wanted"),
    [
        ("http://127.0.0.1:8080", "", "ws://127.0.0.1:8081/ws/cli-shell"),
        ("http://[::1]:8080", "", "ws://[::1]:8081/ws/cli-shell"),
        ("http://[::1]", "", "ws://[::1]:8081/ws/cli-shell"),
        ("https://a.example", "", "wss://a.example/ws/cli-shell"),
        ("https://a.example", "https://b.example/", "wss://b.example/ws/cli-shell"),
        ("https://a.example", "wss://b.example/ws/cli-shell", "wss://b.example/ws/cli-shell"),
    ],
)
def test_where_the_hub_is(gateway, url, wanted):
    assert hub_address(gateway, url, 8081) == wanted


@pytest.mark.parametrize("url", ["ws://192.0.2.1:8081", "http://127.0.0.1.example.com", "http://localhost.example"])
def test_a_plain_address_beyond_loopback_needs_trust(url):
    with pytest.raises(Refused, match="--trust-network"):
        check_address(url, False)
    check_address(url, True)


@pytest.mark.parametrize(
    "url", ["bridge.example", "ftp://a", "http://a:x", "https://a b", "http://[", "http://a@[::1]"]
)
def test_what_is_no_address_is_refused(url):
    with pytest.raises(Invalid):
        check_address(url, True)


def test_a_bundle_says_when_its_address_will_not_do():
    assert "changes" in address_warnings("https://a.trycloudflare.com", True)[0]
    assert "only this machine" in address_warnings("http://127.0.0.1:8080", False)[0]
    assert address_warnings("https://bridge.example", False) == []


def test_a_login_follows_a_bridge_to_its_new_address(bridge, new_machine):
    laptop = new_machine(bridge)
    assert "Give a bundle" in laptop.cli("login", "--gateway", bridge.url, check=False).stderr
    path = laptop.login().home / "login.json"
    before = json.loads(path.read_text()) | {"release_key": "hwp_pinned"}
    path.write_text(json.dumps(before | {"gateway": "https://gone.example"}))
    laptop.cli("login", "--gateway", f"{bridge.url}/mcp")
    assert json.loads(path.read_text()) == before


def test_names():
    assert machine_name(None, "Work Laptop (2)") == "work-laptop-2"
    assert machine_name("MacBook", "x") == "macbook"
    assert machine_name(None, "Local") != "local"
    for name in ("LOCAL", "", "a/b", "-a", "a" * 41):
        with pytest.raises(Invalid):
            machine_name(name, "x")


def test_the_bridges_record_decides_and_the_login_is_private(bridge, new_machine):
    machine, made = new_machine(bridge), bridge.key(allow="chat")
    assert "key create" in machine.cli("agent-shell", check=False).stderr
    bundle = unpack_bundle(made["bundle"])
    assert (bundle.gateway, bundle.key, bundle.offers) == (bridge.url, made["key"], ())
    bundle.offers = ("shell", "files")
    machine.cli("login", "-", input=pack_bundle(bundle))
    assert stat.S_IMODE((machine.home / "login.json").stat().st_mode) == 0o600
    refused = machine.cli("agent-shell", check=False)
    assert refused.returncode and "--enable-shell" in refused.stderr
    machine.cli("logout")
    assert not (machine.home / "login.json").exists()


def test_one_daemon_runs_in_the_background_outlives_a_crash_and_stops(bridge, new_machine):
    machine = new_machine(bridge).login()
    try:
        assert f"Connected as {machine.name}" in machine.cli("agent-shell").stdout
        for flags in ((), ("--foreground",)):
            assert "running already" in machine.cli("agent-shell", *flags, check=False).stderr
        supervisor = psutil.Process(json.loads(machine.cli("whoami", "--json").stdout)["daemon"]["pid"])
        supervisor.children()[0].kill()
        wait_until(lambda: len(bridge.records(target=f"machine:{machine.name}", outcome="connected")) == 2)
        (daemon,) = supervisor.children()
    finally:
        stopped = machine.cli("agent-shell-stop")
    assert stopped.stdout == "Stopped.\n"
    wait_until(lambda: not daemon.is_running())
    assert "not running" in machine.cli("agent-shell-stop").stdout
    wait_until(lambda: f"Machine {machine.name} is away" in bridge.call("get_status"))


def test_the_daemon_does_not_outlive_a_killed_supervisor(bridge, new_machine):
    machine = new_machine(bridge).join()
    daemon = machine.daemon
    machine.process.kill()
    wait_until(lambda: not daemon.is_running() or daemon.status() == psutil.STATUS_ZOMBIE)


def test_the_daemon_and_the_client_commands_need_nothing_of_the_bridge():
    script = """
import sys
import services.cli.join.daemon, services.machine.joined.supervisor
import services.machine.joined.platforms, services.lib.releases.signed
from services.cli.commands import build_parser
build_parser(["login", "logout", "whoami", "agent-shell", "agent-shell-stop", "service", "call"])
print(*sorted({"redis", "mcp", "fastapi", "starlette", "uvicorn"} & set(sys.modules)), end="")
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == ""
