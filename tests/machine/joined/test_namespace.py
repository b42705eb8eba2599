"""A laptop in a network namespace of its own, which can dial the bridge's two ports and answer nobody.

FULL_SIZE=1 installs with the installer and pip, moves 1 GiB each way and takes a real update. That needs a package
index out here, to fetch the wheels that the namespace is given.
"""

import ctypes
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
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from services.lib.releases.wheel import own_pins, own_wheel, pack
from tests.support import relay
from tests.support.system import need, wait_until

FULL_SIZE = bool(os.environ.get("FULL_SIZE"))
HERE, THERE = "198.18.0.1", "198.18.0.2"  # Set aside for tests (RFC 2544).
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
def namespaces():
    """The bridge's side and the laptop's. A new link in the host's own would make other tests' browsers hang up."""
    ip, (near, far) = need("ip"), (f"hw{secrets.token_hex(4)}" for _ in range(2))
    with ExitStack() as stack:
        for name in (near, far):
            if subprocess.run([ip, "netns", "add", name], capture_output=True).returncode:
                pytest.skip("needs the right to make a network namespace")
            stack.callback(subprocess.run, [ip, "netns", "delete", name])
        subprocess.run([ip, *f"-n {near} link add eth0 type veth peer name eth0 netns {far}".split()], check=True)
        for name, address in ((near, HERE), (far, THERE)):
            for words in (f"addr add {address}/30 dev eth0", "link set eth0 up", "link set lo up"):
                subprocess.run([ip, "-n", name, *words.split()], check=True)
        yield near, far


def within(namespace, work):
    """Runs on a thread that has moved there. A socket stays in the namespace that it was made in."""

    def moved():
        with open(f"/run/netns/{namespace}") as file:
            assert ctypes.CDLL(None).setns(file.fileno(), 0) == 0
        return work()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(moved).result()


@contextmanager
def opened(namespace, port):
    """This port of the host's loopback answers at `HERE`."""
    with within(namespace, lambda: socket.create_server((HERE, port))) as listener:
        relay.forward(listener, socket.AF_INET, ("127.0.0.1", port))
        try:
            yield
        finally:
            listener.shutdown(socket.SHUT_RDWR)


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
def test_a_machine_that_accepts_no_connection_serves_everything(new_bridge, new_machine, namespaces, tmp_path):
    (near, far), bridge = namespaces, new_bridge()
    inside = [shutil.which("ip"), "netns", "exec", far]
    with opened(near, bridge.port), opened(near, bridge.hub_port):
        rules = [f"pref 1 ipproto tcp dport {port} lookup main" for port in (bridge.port, bridge.hub_port)]
        for rule in (*rules, "pref 2 ipproto tcp blackhole"):
            subprocess.run([*inside, "ip", "rule", "add", *rule.split()], check=True)
        with pytest.raises(TimeoutError):  # Not even a refusal gets out.
            within(near, lambda: socket.create_connection((THERE, 22), 0.3))
        url, hub_url = f"http://{HERE}:{bridge.port}", f"ws://{HERE}:{bridge.hub_port}"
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
        daemon, supervisor = (
            int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{each.pid}/status").read_text())[1]) >> 10
            for each in (machine.daemon, machine.process)
        )
        print(f"both ways in {took:.1f} s; at their peaks the daemon had {daemon} MiB and its supervisor {supervisor}")
        assert daemon < 100
        if FULL_SIZE:
            update(bridge, machine)
        machine.stop()
