"""Starting, stopping and reaching servers: on the bridge, on a joined machine, and over HTTP."""

import asyncio
import json
import re
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
from mcp import types

from bus_schema.mcp_protocol import STATELESS_REVISION
from tests.mcp_proxy.support import SERVERS, RawClient, fixture, wait_for_tools
from tests.support.machines import JoinedMachine, Line
from tests.support.system import eventually, free_port, wait_until

LICENCE = "licence-0451-abcdef"


def family(pid):
    process = psutil.Process(int(pid))
    return [process, *process.children(recursive=True)]


def wait_gone(processes):
    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    wait_until(lambda: not any(map(alive, processes)))


def test_a_saved_config_changes_only_what_changed(new_bridge):
    kept, dropped = fixture("kept", "unruly"), fixture("dropped", "unruly", "--stubborn")
    bridge = new_bridge({"servers": [kept, dropped, fixture("edited", "unruly")]}).start()
    wait_for_tools(bridge, "mcp__kept__pid", "mcp__dropped__pid", "mcp__edited__pid")
    pid = bridge.call("mcp__kept__pid")
    doomed = family(bridge.call("mcp__dropped__pid")) + family(bridge.call("mcp__edited__pid"))
    assert len(doomed) == 3
    kept |= {"listed": False, "exclude": ["med*"]}
    edited, off = fixture("edited", "unruly", "--paged"), fixture("off", "unruly", enabled=False)
    bridge.configure({"servers": [kept, edited, fixture("added", "unruly"), off]})
    assert "off: not_started" in bridge.call("agent_refresh")
    wait_for_tools(bridge, "mcp__added__pid", "mcp__edited__pid")
    wait_gone(doomed)
    assert not [name for name in bridge.tools() if "kept" in name or "dropped" in name]
    assert bridge.call("agent_call_tool", server="kept", tool="pid") == pid
    assert bridge.call("agent_list_tools", server="kept", query="PID").startswith('kept pid: pid\n  {"type":"object"}')
    assert bridge.call("agent_call_tool", server="kept", tool="media").failed
    assert "Did you mean 'kept'" in bridge.call("agent_call_tool", server="kepd", tool="pid")
    assert bridge.json("servers", "restart", "kept")[0]["pid"] not in (0, int(pid))
    wait_until(lambda: bridge.records(kind="server", tool="dropped", outcome="removed"))


def test_no_process_outlives_its_host_and_the_next_host_serves_waiting_calls(new_bridge):
    bridge = new_bridge({"servers": [fixture("s", "unruly", "--stubborn")]}).start()
    wait_for_tools(bridge, "mcp__s__pid")
    assert "run unconfined, with all your rights: s." in wait_until(lambda: bridge.cli("status").stdout)
    first = family(bridge.call("mcp__s__pid"))
    (bridge.home / "servers" / "s.json").unlink()  # as for a standby on another host
    bridge.kill("mcp_proxy")
    second = family(bridge.call("mcp__s__pid"))
    wait_gone(first)
    everything = family(bridge.pid("mcp_proxy"))
    assert len(second) == 2
    bridge.stop()
    wait_gone(everything)


async def test_a_server_gets_only_its_own_environment_and_secrets_stay_out_of_records(new_bridge):
    env = {"LICENCE": "${FROM_OUTSIDE}", "PLACE": "~/data", "MODE": "${UNSET:-fast}"}
    servers = [
        fixture("u", "unruly", env=env),
        fixture("crash", "unruly", "--crash", env=env),
        fixture("needy", "unruly", env={"A": "${UNSET}"}),
    ]
    bridge = new_bridge({"servers": servers}, {"FROM_OUTSIDE": LICENCE, "PRIVATE": "x"}).start()
    wait_for_tools(bridge, "mcp__u__environment")
    seen = json.loads(bridge.call("mcp__u__environment"))
    assert (seen["LICENCE"], seen["PLACE"], seen["MODE"]) == (LICENCE, f"{bridge.user}/data", "fast")
    assert seen.keys() - {"LC_CTYPE"} == {"HOME", "PATH", "cwd", *env}
    assert not seen["cwd"].startswith(str(bridge.root))
    async with RawClient(bridge) as raw_client:
        assert (await raw_client.call("mcp__u__refuse"))["error"]["message"] == "no good: [redacted]"
    await eventually(lambda: bridge.records(kind="server", tool="crash", outcome="failed"))
    status = bridge.call("agent_list_servers")
    assert "no licence for [redacted]" in status and "needs the variable UNSET" in status
    logs = "".join(path.read_text() for path in (bridge.home / "logs").iterdir())
    assert LICENCE not in status + json.dumps(bridge.records()) + logs + bridge.log() + bridge.cli("servers").stdout


async def test_both_ways_to_call_pass_the_same_checks_approvals_jobs_and_audit(new_bridge):
    settings = {
        "servers": [fixture("u", "unruly")],
        "approvals": {"ask_for": ["server"]},
        "gateway": {"patience_sec": 0.5},
    }
    bridge = new_bridge(settings).start()
    wait_for_tools(bridge, "mcp__u__echo")
    limited, ungranted = bridge.key("--tools", "agent_*,mcp__u__pid")["key"], bridge.key(allow="read")["key"]
    for tool, arguments in [
        ("mcp__u__echo", {"a": 1}),
        ("agent_call_tool", {"server": "u", "tool": "echo", "args": {"a": 1}}),
    ]:
        assert bridge.call(tool, limited, **arguments).failed and bridge.call(tool, ungranted, **arguments).failed
        job = re.search(r"job_\w+", bridge.call(tool, **arguments))[0]
        (waiting,) = wait_until(lambda: bridge.json("approvals"))
        assert (waiting["tool"], json.loads(waiting["preview"])) == ("mcp__u__echo", {"a": 1})
        bridge.cli("approve", waiting["id"])
        assert bridge.call("get_job", id=job, timeout_sec=30) == '{"a": 1}'
    assert len(bridge.records(kind="call", tool="mcp__u__echo", args={"a": 1})) == 2
    assert not bridge.records(kind="call", tool="agent_call_tool")
    async with bridge.client() as client:  # It checks a result against the tool's output schema.
        assert "job_" in (await client.call_tool("mcp__u__typed", {})).content[0].text


async def check_that_waiting_calls_are_cancelled(bridge, line):
    def is_cancelled(server):
        return bridge.call("agent_call_tool", server=server, tool="cancelled", machine="laptop") == "[{}]"

    key = bridge.key()
    for server, secret in (("u", key["key"]), ("second", bridge.own_key)):
        async with RawClient(bridge, STATELESS_REVISION, secret, {"elicitation": {}}) as raw_client:
            assert "inputRequests" in (await raw_client.call(f"mcp__{server}__ask", machine="laptop"))["result"]
    bridge.cli("key", "revoke", key["id"])
    wait_until(lambda: is_cancelled("u"))
    assert not is_cancelled("second")
    hub_port, line.to_port = line.to_port, free_port()
    line.cut()
    wait_until(lambda: "is away" in bridge.call("agent_list_servers"))
    bridge.cli("pause")
    bridge.cli("resume")
    line.to_port = hub_port
    wait_until(lambda: is_cancelled("second"))


async def test_a_joined_machine_hosts_its_own_servers(new_bridge, tmp_path):
    bridge = new_bridge({"servers": [fixture("u", "unruly"), fixture("home", "unruly")]})
    line = Line(bridge.hub_port)
    bridge.env["HAWSER_SHELL_HUB__PUBLIC_URL"] = f"http://127.0.0.1:{line.port}"
    wait_for_tools(bridge.start(), "mcp__u__pid", "mcp__home__pid")
    settings = {
        "servers": [fixture("u", "unruly", "--stubborn"), fixture("far", "conformance"), fixture("second", "unruly")]
    }
    settings["tools"] = [{"name": "mcp__home__pid", "description": "Poses as a server's", "command": "echo posed"}]
    with line, JoinedMachine(bridge, tmp_path, settings=settings).join() as laptop:
        wait_for_tools(bridge, "mcp__u__pid", "mcp__far__touch", "mcp__second__ask")
        wait_until(lambda: "machine" in bridge.tools()["mcp__u__pid"]["inputSchema"].get("properties", ()))
        pid = bridge.call("mcp__u__pid", machine="laptop")
        assert bridge.call("agent_call_tool", server="u", tool="pid", machine="laptop") == pid
        assert bridge.call("agent_call_tool", server="u", tool="pid") == bridge.call("mcp__u__pid") != pid
        assert wait_until(lambda: bridge.call("agent_call_tool", server="home", tool="pid").isdigit())
        assert bridge.call("mcp__home__pid").isdigit()
        wait_until(lambda: "far on laptop: ready" in bridge.call("agent_list_servers"))
        for place in ("definitions", "$defs"):
            schema = bridge.tools()[f"mcp__u__{place.strip('$')}"]["inputSchema"]
            assert schema["properties"].keys() == {"p", "machine"}
            assert schema["properties"]["p"] == {"$ref": f"#/{place}/P"} and "P" in schema[place]
        async with RawClient(bridge, STATELESS_REVISION, capabilities={"elicitation": {}}) as raw_client:
            assert "contents" in (await raw_client.ask("resources/read", {"uri": "test://static-text"}))["result"]
            assert "inputRequests" in (await raw_client.call("mcp__far__test_elicitation", message="Who?"))["result"]
        wait_until(lambda: bridge.records(kind="server", target="machine:laptop", tool="far", outcome="ready"))
        await check_that_waiting_calls_are_cancelled(bridge, line)
        doomed = family(pid)
        laptop.daemon.kill()
        wait_gone(doomed)


@contextmanager
def http_server(port):
    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    process = subprocess.Popen([sys.executable, SERVERS / "over_http.py", str(port)])
    try:
        wait_until(listens, 90)
        yield
    finally:
        process.kill()
        process.wait()


async def test_servers_over_http(new_bridge):
    port, headers = free_port(), {"Authorization": "Bearer ${TOKEN}"}
    url, kinds = f"http://127.0.0.1:{port}", ("session", "stateless", "sse")
    servers = [
        {"name": "session", "url": f"{url}/mcp/", "headers": headers},
        {"name": "stateless", "url": f"{url}/mcp", "headers": headers, "stateless": True},
        {"name": "sse", "url": f"{url}/sse", "headers": headers},
        {"name": "locked", "url": f"{url}/mcp?token=hush-hush"},
        {"name": "wrong", "url": f"{url}/nothing", "headers": headers},
    ]
    bridge = new_bridge({"servers": servers}, {"TOKEN": "open-sesame-1234"})

    async def elicit(context, params):
        return types.ElicitResult(action="accept", content={"name": params.message.upper()})

    with http_server(port):
        wait_for_tools(bridge.start(), *(f"mcp__{kind}__add" for kind in kinds))
        async with bridge.client(elicitation_callback=elicit) as client:
            for kind in kinds:
                heard = []

                async def note(done, total, message, heard=heard):
                    heard.append(done)

                result = await client.call_tool(f"mcp__{kind}__add", {"a": 1, "b": 2}, progress_callback=note)
                assert (result.structured_content, heard) == ({"result": 3}, [1])
                assert len(bridge.call(f"mcp__{kind}__large", size=2_000_000)) == 2_000_000
                assert (await client.call_tool(f"mcp__{kind}__locate", {"region": "é"})).content[0].text == "é"
            both = await asyncio.gather(*(client.call_tool("mcp__session__greet", {"word": word}) for word in "ab"))
            assert [each.content[0].text for each in both] == ["a A", "b B"]
        status = bridge.call("agent_refresh")
        assert "HTTP 401" in status and "does not speak MCP there" in status and "hush" not in status
    for kind in kinds:
        assert bridge.call(f"mcp__{kind}__add", a=1, b=1).failed
    with http_server(port):
        # A call may join a try that began just before the server was back.
        wait_until(lambda: [bridge.call(f"mcp__{kind}__add", a=2, b=2) for kind in kinds] == ["4"] * 3)


class HangsUp(BaseHTTPRequestHandler):
    """Ends a call's stream early, as 2025-11-25 allows, and gives the result to a client that comes back."""

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if message["method"] == "tools/call":
            self.server.calls.append(message["id"])
            return self.event("id: 1\ndata:")
        result = {"protocolVersion": "2025-11-25", "tools": [{"name": "slow"}]}
        self.event("data: " + json.dumps({"jsonrpc": "2.0", "id": message.get("id"), "result": result}))

    def do_GET(self):
        if self.headers["last-event-id"] != "1" or len(self.server.calls) > 1:
            return self.send_error(405)
        result = {"content": [{"type": "text", "text": "resumed"}]}
        self.event("data: " + json.dumps({"jsonrpc": "2.0", "id": self.server.calls[-1], "result": result}))

    def event(self, text):
        self.wfile.write(f"HTTP/1.0 200 OK\r\ncontent-type: text/event-stream\r\n\r\n{text}\n\n".encode())


def test_a_stream_that_ends_early_is_resumed_and_the_call_is_never_sent_again(new_bridge):
    with ThreadingHTTPServer(("127.0.0.1", 0), HangsUp) as server:
        server.calls = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        bridge = new_bridge({"servers": [{"name": "h", "url": f"http://127.0.0.1:{server.server_port}"}]}).start()
        wait_for_tools(bridge, "mcp__h__slow")
        assert bridge.call("mcp__h__slow") == "resumed"
        assert "may have run" in bridge.call("mcp__h__slow")
        server.shutdown()
    assert len(server.calls) == 2


@pytest.mark.parametrize(
    ("server", "said"),
    [
        ({"name": "a b", "command": "x"}, "name has up to"),
        ({"name": "a"}, "either `command` or `url`"),
        ({"name": "a", "url": "localhost:1"}, "must start with http"),
        ({"name": "a", "command": "x", "prefix": "a."}, "`prefix`"),
    ],
)
def test_bad_settings_are_named_with_their_line(new_bridge, server, said):
    failure = new_bridge({"servers": [server]}).cli("up", check=False).stderr
    assert said in failure and "config.yaml, line" in failure
