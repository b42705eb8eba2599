"""The tunnel worker, on a stand-in for cloudflared."""

import os
import signal
import socket
import subprocess

import httpx2
import pytest

from bus_schema.keys import Key, KeyList, KeyUse
from services.gateway.calls.public_addresses import shorten_wait
from services.tunnel.cloudflared import reserve_port
from services.tunnel.report import stranded
from tests.support.bridge import HAWSER
from tests.support.public_address import Edge, hello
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
    named = wait_until(lambda: " ".join(edge.state()["stranded"]))
    assert web["id"] in named and local["id"] not in named
    assert web["id"] in bridge.log() and "address has changed" in bridge.cli("status").stdout
    with edge.http(new) as http:
        assert hello(http, web["key"]).status_code == 200
    wait_until(lambda: web["id"] not in " ".join(edge.state()["stranded"]))

    bridge.key("--enable-shell")
    assert wait_until(lambda: edge.state()["hub"]) != new
    origins = {process.cmdline()[-1] for process in edge.processes()}
    assert origins == {bridge.url, f"http://127.0.0.1:{bridge.hub_port}"}
    bridge.stop()
    assert not edge.processes()


def test_start_and_stop_and_nothing_outlives_a_killed_bridge(new_bridge):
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
        bridge.process.send_signal(signal.SIGSTOP)  # so that it starts no other worker
        try:
            os.kill(bridge.pid("tunnel"), signal.SIGKILL)
        finally:
            bridge.process.kill()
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


def test_a_login_is_named_once_when_the_address_changes():
    keys = [Key(id, label, (), 0, 0, parent=parent) for id, label, parent in ("aw ", "bwa", "cxa", "dy ", "eyd")]
    use = {id: KeyUse(via="" if id == "d" else "https://old.example") for id in "abcde"}
    assert stranded(KeyList(keys, use), "https://new.example") == ["w (a)", "x (c)", "y (e)"]
    assert stranded(KeyList(keys, use), "https://old.example") == []


def test_a_long_wait_ends_before_the_tunnel_would_cut_it():
    assert shorten_wait({"id": "job_1", "timeout_sec": 600}) == {"id": "job_1", "timeout_sec": 100}
    for args in ({}, {"timeout_sec": 0}, {"timeout_sec": None}, {"timeout_sec": "600"}):
        assert shorten_wait(args) == args


def test_the_metrics_port_stays_taken_until_a_server_asks_for_it():
    address = "127.0.0.1", reserve_port()
    with socket.socket() as other, pytest.raises(OSError, match="in use"):
        other.bind(address)
    socket.create_server(address).close()  # With SO_REUSEADDR, which Go's listeners set too.
