import json
import socket

from bus_schema.audit import AUDIT
from bus_schema.calls import Describe
from bus_schema.console import CONSOLE
from services.cli.doctor.sandbox import linux_fix
from tests.support.board_members import ask
from tests.support.system import need, wait_until


def faults(bridge):
    done = bridge.cli("doctor", "--json", check=False)
    found = {
        each["check"]: f"{each['detail']} {each['mend']}"
        for each in json.loads(done.stdout)
        if each["state"] == "fault"
    }
    assert done.returncode == bool(found)
    return found


def test_before_a_start_each_fault_comes_with_its_mend(new_bridge):
    need("bwrap")
    bridge = new_bridge()
    assert faults(bridge) == {}
    bridge.configure(
        {
            "redis_url": f"unix://{bridge.base}/none.sock",
            "files": {"roots": ["missing"]},
            "tunnel": {"enabled": True, "program": "no-such-tunnel"},
            "servers": [{"name": "gone", "command": "no-such-server"}],
        }
    )
    with socket.create_server(("127.0.0.1", bridge.hub_port)):
        found = faults(bridge)
    mends = {"redis": "redis_url", "roots": "--root", "ports": "--hub-port", "tunnel": "Install", "server": "full path"}
    assert found.keys() == mends.keys()
    assert all(mend in found[check] for check, mend in mends.items())
    bridge.configure({"shell": {"mdoe": "ask"}})
    assert "Did you mean 'mode'" in faults(bridge)["config"]


def test_a_running_bridge_is_asked(new_bridge):
    need("bwrap")
    bridge = new_bridge().start()
    for worker in (AUDIT, CONSOLE):  # A bridge is healthy before these have started.
        ask(bridge, worker, Describe())
    assert faults(bridge) == {}
    bridge.configure({"servers": [{"name": "broken", "command": "sh", "args": ["-c", "echo no licence >&2; exit 3"]}]})
    wait_until(lambda: "no licence" in faults(bridge).get("server", ""))


def test_the_mend_for_bubblewrap_fits_its_cause():
    assert "apt install bubblewrap" in linux_fix(None, restricted=True)
    assert "profile bwrap /opt/bwrap flags=(unconfined) {\n    userns," in linux_fix("/opt/bwrap", restricted=True)
    assert "user namespaces" in linux_fix("/opt/bwrap", restricted=False)
