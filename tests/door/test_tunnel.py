"""The tunnel worker, on a stand-in for cloudflared."""

import os
import signal
import subprocess

import httpx2

from tests.door.support import ACCEPT, Edge, hello
from tests.support.bridge import HAWSER
from tests.support.system import wait_until


def test_the_address_outlasts_workers_and_a_new_one_names_who_must_connect_again(new_bridge):
    edge = Edge(bridge := new_bridge())
    bridge.start("--public")
    url = edge.address()
    assert f"{url}/mcp" in bridge.cli("status").stdout
    web, local = bridge.json("connect", "chatgpt"), bridge.json("connect", "codex")
    assert (web["url"], local["url"]) == (f"{url}/mcp", f"{bridge.url}/mcp")

    (process,) = edge.processes()
    bridge.kill("tunnel", "gateway", "redis")
    with edge.http(url) as http:
        http.post(f"/k/{web['key']}/mcp")  # Fails in cloudflared, unless the gateway is back already.
        bridge.wait_healthy()
        assert edge.address() == url and edge.processes() == [process]
        assert hello(http, web["key"]).status_code == 200
    assert b"hwk_" not in (bridge.home / "run" / "tunnel" / "gateway.log").read_bytes()

    process.kill()
    new = edge.address(but=url)
    stranded = wait_until(lambda: " ".join(edge.state()["stranded"]))
    assert web["id"] in stranded and local["id"] not in stranded
    assert "chatgpt" in bridge.log() and "address has changed" in bridge.cli("status").stdout
    with edge.http(new) as http:
        assert hello(http, web["key"]).status_code == 200
    wait_until(lambda: web["id"] not in " ".join(edge.state()["stranded"]))

    bridge.key("--enable-shell")
    assert wait_until(lambda: edge.state()["hub"]) != new
    origins = {process.cmdline()[-1] for process in edge.processes()}
    assert origins == {bridge.url, f"http://127.0.0.1:{bridge.hub_port}"}
    bridge.stop()
    assert not edge.processes()


def test_a2_start_and_stop_and_nothing_outlives_a_killed_bridge(new_bridge):
    edge = Edge(bridge := new_bridge())
    (edge.folder / "name").write_text("calm-sea.tunnel.example")
    bridge.start()
    with httpx2.Client(base_url=bridge.url, trust_env=False, timeout=60) as http:

        def status(host="calm-sea.tunnel.example"):
            return hello(http, bridge.own_key, host=host).status_code

        assert edge.state()["state"] == "off" and status() == 421
        assert "https://calm-sea.tunnel.example/mcp" in bridge.cli("tunnel", "start").stdout
        wait_until(lambda: status() == 200)
        assert status("other.tunnel.example") == 421
        bridge.cli("tunnel", "stop")
        assert not edge.processes()
        wait_until(lambda: status() == 421)

        bridge.cli("tunnel", "start")
        os.kill(bridge.pid("tunnel"), signal.SIGSTOP)
        bridge.process.kill()
        os.kill(bridge.pid("tunnel"), signal.SIGKILL)
        wait_until(lambda: not edge.processes())
        bridge.start()
        wait_until(lambda: status() == 421)
        assert edge.state()["state"] == "off" and not edge.processes()


def test_a_worker_that_nobody_starts_again_leaves_no_tunnel_and_no_address(new_bridge):
    edge = Edge(bridge := new_bridge())
    bridge.start()
    env = {
        "HAWSER_HOME": str(bridge.base / "own"),
        "HAWSER_REDIS_URL": bridge.redis_url,
        "HAWSER_TUNNEL__ENABLED": "true",
    }
    with subprocess.Popen([HAWSER, "worker", "tunnel"], env=bridge.env | env, cwd=bridge.root) as worker:
        try:
            edge.address()
        finally:
            worker.kill()
    wait_until(lambda: not edge.processes(), 60)
    wait_until(lambda: "public" not in bridge.json("status")["facts"], 60)


def test_a_missing_or_failing_cloudflared_is_explained_and_a_token_stays_out_of_sight(new_bridge):
    edge = Edge(bridge := new_bridge(), install=False)
    bridge.start()
    done = bridge.cli("tunnel", "start", check=False)
    assert done.returncode == 1 and "brew install cloudflared" in done.stderr
    (edge.folder / "fail").write_text("failed to request quick Tunnel")
    edge.install()
    wait_until(lambda: "failed to request quick Tunnel" in edge.state()["problem"])

    bridge.configure({"tunnel": {"token": "the-named-token"}})
    wait_until(lambda: "needs gateway.public_url" in edge.state()["problem"])
    (edge.folder / "fail").unlink()
    bridge.configure({"tunnel": {"token": "the-named-token"}, "gateway": {"public_url": "https://bridge.example/"}})
    state = wait_until(lambda: (found := edge.state())["state"] == "up" and found)
    assert (state["gateway"], state["temporary"]) == ("https://bridge.example", False)
    (process,) = edge.processes()
    assert process.cmdline()[-1] == "run" and "the-named-token" not in " ".join(process.cmdline())
    assert process.environ()["TUNNEL_TOKEN"] == "the-named-token"


def test_a3_a6_a7_through_a_tunnel_that_holds_event_streams_back(new_bridge):
    edge = Edge(bridge := new_bridge())
    (bridge.root / "note.txt").write_text("through the tunnel")
    key = bridge.start("--public").key()["key"]
    with edge.http(edge.address()) as http:
        opened = [hello(http, key, path) for path in ("/mcp", "/mcp/", f"/k/{key}/mcp/")]
        assert [(each.status_code, "location" in each.headers) for each in opened] == [(200, False)] * 3
        old = {"mcp-session-id": opened[0].headers.get("mcp-session-id", "none")}

        def post(**message):
            return http.post(f"/k/{key}/mcp", json={"jsonrpc": "2.0"} | message, headers=ACCEPT | old)

        assert post(method="notifications/initialized").status_code == 202
        assert "get_status" in post(id=2, method="tools/list").text
        params = {"name": "read_file", "arguments": {"path": "note.txt"}, "_meta": {"progressToken": 1}}
        assert "through the tunnel" in post(id=3, method="tools/call", params=params).text
        assert bridge.records(kind="call", tool="read_file")[0]["data"]["address"] == "203.0.113.7"

        bridge.kill("gateway")
        bridge.wait_healthy()
        assert post(id=4, method="tools/list").status_code in (200, 404)
        assert hello(http, key, **old).status_code == 200
