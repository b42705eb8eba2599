"""A laptop in a network namespace of its own, which can dial the bridge's two ports and answer nobody.

FULL_SIZE=1 installs with the installer and pip, moves 1 GiB each way and takes a real update. That needs a package
index out here, to fetch the wheels that the namespace is given.
"""

import filecmp
import io
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

from services.releases.wheel import own_pins, own_wheel, pack
from tests.support.machines import Line
from tests.support.system import need, wait_until

FULL_SIZE = bool(os.environ.get("FULL_SIZE"))
SERVER = """
import json, sys
for message in map(json.loads, sys.stdin):
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}},
        "tools/list": {"tools": [{"name": "hello", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "from afar"}]},
    }.get(message["method"])
    if "id" in message:
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"]} | answer), flush=True)
"""  # noqa: E501


@pytest.fixture
def namespace():
    """Its name, the address of this side, and its own."""
    ip, name = need("ip"), f"hw{secrets.token_hex(4)}"
    if subprocess.run([ip, "netns", "add", name], capture_output=True).returncode:
        pytest.skip("needs the right to make a network namespace")
    net = f"198.18.{secrets.randbelow(256)}"  # Set aside for tests (RFC 2544).
    try:
        for words in (
            f"link add {name} type veth peer name eth0 netns {name}",
            f"addr add {net}.1/30 dev {name}",
            f"link set {name} up",
            f"-n {name} addr add {net}.2/30 dev eth0",
            f"-n {name} link set eth0 up",
            f"-n {name} link set lo up",
        ):
            subprocess.run([ip, *words.split()], check=True)
        yield name, f"{net}.1", f"{net}.2"
    finally:
        subprocess.run([ip, "netns", "delete", name])


def install(machine, inside, url, folder):
    (folder / "pins.txt").write_text(own_pins())
    pip = [sys._base_executable, "-m", "pip", "download", "-q", "--no-deps", "-r", folder / "pins.txt", "-d", folder]
    subprocess.run(pip, check=True)
    path = f"{Path(sys._base_executable).parent}:/usr/sbin:/usr/bin:/bin"
    machine.env |= {"PATH": path, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder)}
    for wanted in ("Installed", "installed already"):
        line = [*inside, "sh", "-c", f"curl -fsSL {url}/install/cli | sh"]
        assert wanted in subprocess.check_output(line, env=machine.env, text=True)
    machine.command = [*inside, str(machine.user / ".local" / "bin" / "hawser")]


def update(bridge, machine):
    with zipfile.ZipFile(io.BytesIO(own_wheel())) as archive:
        files = {re.sub(r"-[^/]+\.dist", "-99.dist", name): archive.read(name) for name in archive.namelist()}
    info = "hawser_bridge-99.dist-info"
    del files[f"{info}/RECORD"]
    files[f"{info}/METADATA"] = re.sub(rb"(?m)^Version: .*", b"Version: 99", files[f"{info}/METADATA"])
    (bridge.base / "99.whl").write_bytes(pack(files, info))
    bridge.cli("release", "publish", bridge.base / "99.whl", "--key", bridge.base / "key", env=os.environ | bridge.env)
    machine.stop()
    machine.launch()
    wait_until(lambda: "Release 99 is running" in machine.log() or "No update" in machine.log(), 400, machine.log)
    assert machine.cli("--version").stdout == "hawser 99\n", machine.log()


@pytest.mark.timeout(1200 if FULL_SIZE else 180)
def test_a_machine_that_accepts_no_connection_serves_everything(new_bridge, new_machine, namespace, tmp_path):
    (name, here, there), bridge = namespace, new_bridge()
    inside = [shutil.which("ip"), "netns", "exec", name]
    with Line(bridge.port, host=here) as gateway, Line(bridge.hub_port, host=here) as hub:
        rules = [f"pref 1 ipproto tcp dport {each.port} lookup main" for each in (gateway, hub)]
        for rule in (*rules, "pref 2 ipproto tcp blackhole"):
            subprocess.run([*inside, "ip", "rule", "add", *rule.split()], check=True)
        with pytest.raises(TimeoutError):  # Not even a refusal gets out.
            socket.create_connection((there, 22), 0.3)
        url, hub_url = f"http://{here}:{gateway.port}", f"ws://{here}:{hub.port}"
        bridge.configure({"gateway": {"public_url": url, "patience_sec": 600}, "shell_hub": {"public_url": hub_url}})
        bridge.start().cli("release", "keygen", bridge.base / "key")
        server = {"name": "far", "command": sys.executable, "args": ["-c", SERVER]}
        machine = new_machine(bridge, {"shell": {"mode": "blocklist"}, "servers": [server]})
        machine.command = [*inside, *machine.command]
        if FULL_SIZE:
            install(machine, inside, url, tmp_path)
        assert "not encrypted" in machine.cli("login", bridge.key()["bundle"], check=False).stderr
        machine.login("--trust-network").join()

        assert not bridge.call("local_shell", command="echo far > said", machine=machine.name).failed
        assert bridge.call("read_file", path="said", machine=machine.name).startswith("far")
        wait_until(lambda: "mcp__far__hello" in bridge.tools(), explain=machine.log)
        assert bridge.call("mcp__far__hello") == "from afar"
        with (machine.root / "big").open("wb") as file:
            file.writelines(os.urandom(1 << 20) for _ in range(1024 if FULL_SIZE else 8))
        began = time.monotonic()
        assert not bridge.call("request_upload", laptop_path="big").failed
        assert not bridge.call("write_local_file", src="uploads/big", dst="back").failed
        took = time.monotonic() - began
        assert filecmp.cmp(machine.root / "big", machine.root / "back", shallow=False)
        for path in (machine.root / "big", machine.root / "back", bridge.root / "uploads" / "big"):
            path.unlink()
        daemon, keeper = (
            int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{each.pid}/status").read_text())[1]) >> 10
            for each in (machine.daemon, machine.process)
        )
        print(f"both ways in {took:.1f} s; at their peaks the daemon had {daemon} MiB and its keeper {keeper}")
        assert daemon < 100
        if FULL_SIZE:
            update(bridge, machine)
        machine.stop()
