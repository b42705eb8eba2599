"""What asks before it runs, and the ways past the sandbox."""

import getpass
import os
import subprocess
from contextlib import suppress

import pytest

from tests.support.commands import approved, finished, sh, waiting, without_changes
from tests.support.machines import UNASKED, JoinedMachine
from tests.support.system import free_port, need, wait_until

SETTINGS = {"shell": {"unconfined": ["cat"], "deny": ["curl"], "ssh_hosts": ["127.0.0.1"]}}


def test_a_deletion_waits_and_runs_once(bridge):
    (doomed := bridge.root / "doomed").touch()
    command = "echo ran >> runs; rm doomed"
    with waiting(bridge, "local_shell", command=command) as (request, result):
        assert request["preview"] == command and str(bridge.root) in request["reason"]
        assert not (bridge.root / "runs").exists()
        bridge.cli("approve", request["id"])
        assert finished(bridge, result.result()) == "[exit 0; changed doomed (deleted), runs (new)]"
    assert not doomed.exists() and (bridge.root / "runs").read_text() == "ran\n"


def test_a_denied_deletion_never_runs(bridge):
    (kept := bridge.root / "kept").touch()
    with waiting(bridge, "local_shell", command="rm kept") as (request, result):
        bridge.cli("deny", request["id"], "--reason", "I need it")
        assert "I need it" in finished(bridge, result.result())
    assert kept.exists()


def test_an_expired_deletion_never_runs(new_bridge):
    bridge = new_bridge({"approvals": {"timeout_sec": 0.5}}).start()
    (kept := bridge.root / "kept").touch()
    assert finished(bridge, sh(bridge, "rm kept")).failed and kept.exists()


def test_a_deny_rule_holds_for_every_way(bridge):
    for way in ({}, {"network": True}, {"unconfined": True}):
        assert sh(bridge, "curl --version", **way).failed
    assert bridge.json("approvals") == []


def test_unconfined_by_rule_or_by_approval(bridge):
    (outside := bridge.user / "outside").write_text("seen\n")
    assert sh(bridge, f"cat {outside}") == "seen\n[exit 0]"
    assert "No such file" in sh(bridge, f"head {outside}; cat {outside}")
    assert approved(bridge, "local_shell", command=f"head {outside}", unconfined=True) == "seen\n[exit 0]"
    assert "outside the sandbox: cat" in bridge.cli("status").stdout


def test_a_script_that_empties_a_folder_is_undone(bridge):
    files = {bridge.root / "src" / "a.js": b"a\r\n", bridge.root / "src" / "deep" / "b.bin": bytes(range(256))}
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    (bridge.root / "clean.sh").write_text("rm -r src/*")
    assert without_changes(sh(bridge, "bash clean.sh")) == "[exit 0]" and not any((bridge.root / "src").iterdir())
    bridge.cli("undo")
    assert {path: path.read_bytes() for path in files} == files


def test_a_joined_machine_has_the_last_word(bridge, tmp_path):
    with JoinedMachine(bridge, tmp_path, settings=UNASKED).join() as laptop:
        (outside := laptop.user / "outside").write_text("seen\n")
        call = {"command": f"cat {outside}", "machine": laptop.name}
        assert "No such file" in bridge.call("local_shell", **call)
        assert "allow_unconfined" in bridge.call("local_shell", **call, unconfined=True)
        laptop.configure({"shell": {"mode": "auto", "allow_unconfined": True, "env": ["SAVED=1"]}})
        wait_until(lambda: sh(bridge, "printenv SAVED", machine=laptop.name).startswith("1"))
        assert approved(bridge, "local_shell", **call, unconfined=True) == "seen\n[exit 0]"


def test_where_no_sandbox_works_everything_asks(new_bridge, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)  # a stand-in for bubblewrap on a system that forbids it
    tools = [{"name": "hello", "command": "echo hello"}]
    bridge = new_bridge({"tools": tools}, {"PATH": f"{tmp_path}:{os.environ['PATH']}"}).start()
    assert "no sandbox: bwrap: setting up uid map" in bridge.cli("status").stdout
    assert approved(bridge, "local_shell", command="echo hi") == "hi\n[exit 0]"
    assert approved(bridge, "hello") == "hello\n[exit 0]"


@pytest.fixture
def sshd(tmp_path):
    for name in ("host", "client"):
        subprocess.run([need("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / name], check=True)
    port, log = free_port(), tmp_path / "log"
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {(tmp_path / 'host.pub').read_text()}")
    (tmp_path / "config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {tmp_path}/host\nAuthorizedKeysFile {tmp_path}/client.pub\n"
        "StrictModes no\nPidFile none\nLogLevel VERBOSE\nPermitUserRC no\n"
    )
    with suppress(OSError):
        os.makedirs("/run/sshd", exist_ok=True)  # The superuser's sshd does not start without it.
    program = need("/usr/sbin/sshd")
    with subprocess.Popen([program, "-D", "-f", tmp_path / "config", "-E", log]) as server:
        try:
            wait_until(lambda: log.exists() and "listening" in log.read_text())
            options = f"-p {port} -i {tmp_path}/client -o UserKnownHostsFile={tmp_path}/known"
            yield f"ssh {options} {getpass.getuser()}@127.0.0.1", log
        finally:
            server.terminate()


def test_the_remote_half_of_ssh_is_judged_before_it_connects(bridge, sshd, tmp_path):
    ssh, log = sshd
    (remote := tmp_path / "remote-file").touch()
    with waiting(bridge, "local_shell", command=f"{ssh} rm {remote}") as (request, result):
        bridge.cli("deny", request["id"])
        assert finished(bridge, result.result()).failed
    assert "Connection from" not in log.read_text() and remote.exists()
    assert "remote-file\n" in sh(bridge, f"{ssh} ls {tmp_path}")
    assert "Connection from" in log.read_text()
