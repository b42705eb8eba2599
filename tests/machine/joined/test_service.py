"""The user service. No service manager runs here, so the test starts what the unit says, as the unit says."""

import plistlib
import shlex

from services.machine.joined.platforms import launchd_agent, systemd_unit


def test_text_stays_text_in_a_unit():
    unit = systemd_unit(["/a b/hawser", '--root=/"x"\n[Service]$HOME%h'], {"PATH": "/50%\\"}).decode()
    assert 'ExecStart="/a b/hawser" "--root=/\\x22x\\x22\\x0a[Service]$$HOME%%h"\n' in unit
    assert 'Environment="PATH=/50%%\\x5c"\n' in unit
    assert plistlib.loads(launchd_agent(["<&>"], {}))["ProgramArguments"] == ["<&>"]


def test_a_service_finds_programs_on_the_path_that_it_was_installed_with(bridge, new_machine):
    machine = new_machine(bridge, {"shell": {"mode": "blocklist"}}).login()
    (programs := machine.user / "bin").mkdir()
    (programs / "mine").write_text("#!/bin/sh\necho found\n")
    (programs / "mine").chmod(0o755)
    machine.env["PATH"] = f"{programs}:{machine.env['PATH']}"
    machine.cli("service", "install", "--no-start")
    (unit,) = (machine.user / ".config" / "systemd" / "user").iterdir()
    lines = [line.partition("=") for line in unit.read_text().splitlines()]
    recorded = dict(shlex.split(value)[0].split("=", 1) for name, _, value in lines if name == "Environment")
    (command,) = [shlex.split(value) for name, _, value in lines if name == "ExecStart"]
    machine.env = {"PATH": "/usr/bin:/bin", "HOME": str(machine.user)} | recorded
    machine.command = command[: command.index("agent-shell")]
    machine.join()
    assert "found" in bridge.call("local_shell", command="mine", machine=machine.name)
