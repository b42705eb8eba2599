import os
import shutil
import signal
import socket
import stat

import psutil
import pytest

from tests.support.bridge import Bridge
from tests.support.redis_server import RedisServer
from tests.support.system import free_port, wait_until


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def refusal(bridge, *flags, **options):
    done = bridge.cli("up", *flags, check=False, **options)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
    return done.stderr


def test_up_says_what_is_exposed_and_status_lists_the_workers(bridge):
    wait_until(lambda: "Next: " in bridge.log(), explain=bridge.log)
    assert f"{bridge.url}/mcp" in bridge.log()
    workers = {each["name"]: each["pid"] for each in bridge.json("status")["workers"]}
    assert {"redis", "gateway", "shell_hub", "machine"} <= set(workers)
    assert len({psutil.Process(pid).pid for pid in workers.values()}) == len(workers)
    assert stat.S_IMODE(bridge.home.stat().st_mode) == 0o700


def test_a_second_up_on_the_same_home_is_refused(bridge):
    assert "already running" in refusal(bridge)


@pytest.mark.parametrize(
    "workers", [["gateway"], ["shell_hub"], ["machine"], ["redis"], ["redis", "gateway", "machine"]]
)
def test_killed_processes_come_back_with_what_was_stored(bridge, workers):
    key = bridge.key()["key"]
    bridge.kill(*workers)
    wait_until(lambda: all(bridge.pid(worker) for worker in workers))
    bridge.wait_healthy()
    wait_until(lambda: "OS: " in bridge.call("get_status", key))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_no_process_outlives_the_launcher(new_bridge, number):
    bridge = new_bridge().start()
    family = psutil.Process(bridge.process.pid).children(recursive=True)
    os.kill(bridge.pid("shell_hub"), signal.SIGSTOP)
    bridge.process.send_signal(number)
    bridge.process.wait(60)
    wait_until(lambda: all(map(gone, family)), explain=lambda: str([each for each in family if not gone(each)]))


def test_faults_at_start_get_one_sentence(new_bridge):
    bridge = new_bridge()
    with socket.create_server(("127.0.0.1", bridge.hub_port)):
        assert f"port {bridge.hub_port}" in (said := refusal(bridge)) and "--hub-port" in said
    said = refusal(bridge, "--redis-url", f"redis://:hunter2@127.0.0.1:{free_port()}")
    assert "Can't reach Redis" in said and "hunter2" not in said
    assert "whole home folder" in refusal(bridge, cwd=bridge.user)
    assert "is not a folder" in refusal(bridge, "--root", "missing")
    assert "No bridge is running" in bridge.cli("status", check=False).stderr


def test_detached_in_a_long_home_without_redis_on_path(tmp_path):
    bridge = Bridge(tmp_path / ("é long " * 16 + "name"))
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "sh").symlink_to(shutil.which("sh"))
    bridge.env["PATH"] = str(tmp_path / "bin")
    (bridge.root / "services").mkdir()  # A user's own package of that name must not shadow Hawser's.
    (bridge.root / "services" / "__init__.py").write_text("raise SystemExit(7)")
    try:
        assert "Hawser is up" in bridge.cli("up", "--detach").stdout
        status = bridge.json("status")
        workers = [psutil.Process(each["pid"]) for each in status["workers"]]
        assert "valkey" in status["redis"]
        assert "Machine local" in bridge.cli("call", "get_status").stdout
    finally:
        assert bridge.cli("down").stdout == "Stopped.\n"
    assert all(map(gone, workers))


def test_an_outside_redis_that_is_set_weaker_is_used_with_a_warning(new_bridge, tmp_path):
    server = RedisServer(tmp_path).start()
    bridge = new_bridge()
    try:
        server.client.config_set("appendfsync", "everysec")
        bridge.start("--redis-url", server.url)
        assert "`appendfsync everysec`" in bridge.log()
        assert "redis" not in [each["name"] for each in bridge.json("status")["workers"]]
    finally:
        bridge.stop()
        server.kill()
