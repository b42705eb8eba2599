"""Processes, output and the working folder, in the sandbox and without one."""

import os

import psutil
import pytest

from tests.support.bridge import Bridge
from tests.support.commands import job_in, nap, napping, printed, script, sh, whole_output
from tests.support.system import wait_until


@pytest.fixture(scope="module", params=["auto", "none"])
def bridge(request, tmp_path_factory):
    shell = {"sandbox": request.param, "mode": "blocklist", "output_max_mb": 1}
    bridge = Bridge(tmp_path_factory.mktemp("bridge"), {"shell": shell})
    bridge.env["PATH"] = f"{bridge.user / 'bin'}:/usr/bin:/bin"
    (bridge.user / "bin").mkdir()
    (bridge.user / "bin" / "mine").write_text("#!/bin/sh\necho my own\n")
    (bridge.user / "bin" / "mine").chmod(0o755)
    try:
        yield bridge.start()
    finally:
        bridge.stop()


def test_stdin_is_closed(bridge):
    assert sh(bridge, "cat", cwd=".") == "[exit 0]"
    assert sh(bridge, "echo next") == "next\n[exit 0]"


def test_a_search_for_processes_does_not_find_its_own_shell(bridge):
    assert sh(bridge, f"pgrep -f '{nap()}' || echo none") == "none\n[exit 0]"


def test_titles_and_links_for_a_terminal_are_left_out(bridge):
    assert sh(bridge, r"printf '\e]0;title\a\e]8;;file:a\e\\a\e]8;;\e\\\e(B\e[m'") == "a\n[exit 0]"


def test_a_child_that_holds_the_pipe_is_ended_and_named(bridge):
    child = nap()
    result = sh(bridge, f"{child} & echo ok")
    assert result.startswith("ok\n[exit 0; 1 process that it left running was ended")
    assert not napping(child)


def test_a_time_out_ends_the_whole_tree(bridge):
    child = nap()
    lines = f"echo so far; {child} & (setsid {child} &); (trap '' TERM; : > grown; {child}) & wait"
    for seconds in (1, 5, 25):  # The time runs from the call, so on a busy machine it may end before the tree stands.
        result = script(bridge, lines, timeout_sec=seconds)
        assert result.failed and f"timed out after {seconds} s" in result
        assert not napping(child)
        if grown := (bridge.root / "grown").exists():
            break
    assert grown and result.startswith("so far\n")


def test_bytes_that_are_not_text(bridge):
    result = sh(bridge, r"printf 'a\xc4\xe3\xffz'; echo bad >&2; exit 3")
    assert result == "a\ufffd\ufffd\ufffdz\n[stderr]\nbad\n[exit 3]" and not result.failed


def test_a_flood_is_bounded_and_declared(bridge):
    daemon = psutil.Process(bridge.pid("machine"))
    before = daemon.memory_info().rss
    job = job_in(sh(bridge, "head -c 150000000 /dev/zero | tr '\\0' x; cat", background=True))
    assert sh(bridge, "echo ok") == "ok\n[exit 0]"
    wait_until(lambda: not bridge.call("send_job_input", id=job, text="").failed)
    result = bridge.call("get_job", id=job, timeout_sec=110)
    assert "150000000 bytes in all" in result and "bytes that were not kept" in result and len(result) < 11_000
    assert daemon.memory_info().rss - before < 30 << 20
    assert sum(each.stat().st_size for each in (bridge.home / "shell" / "output").iterdir()) < 2 << 20


def test_long_output_shows_head_and_tail_and_pages_whole(bridge):
    result = sh(bridge, "seq -f 'é%g' 20000")
    assert result.startswith("é1\né2\n") and "é20000\n[exit 0" in result and "20000 lines" in result
    assert result.count("é") == 200
    assert whole_output(bridge, job_in(result)) == "".join(f"é{n}\n" for n in range(1, 20001))


async def test_progress_carries_the_last_line(bridge):
    seen = []

    async def on_progress(done, total, message):
        seen.append(message)
        if message == "step 1":
            (bridge.root / "heard").touch()

    async with bridge.client() as client:
        command = "echo step 1; until [ -e heard ]; do sleep 0.1; done"
        await client.call_tool("local_shell", {"command": command, "cwd": "."}, progress_callback=on_progress)
    assert "step 1" in seen


def test_a_missing_program_is_named(bridge):
    assert sh(bridge, "mine") == "my own\n[exit 0]"
    result = sh(bridge, "no-such-program")
    assert "no-such-program: command not found" in result and f"PATH is {bridge.env['PATH']}" in result


def test_the_folder_persists_for_each_key(bridge):
    (bridge.root / "a b").mkdir()
    key = bridge.key()["key"]
    assert f"now in {bridge.root}/a b" in sh(bridge, "trap 'echo bye' EXIT; cd 'a b'", key)
    assert sh(bridge, "pwd", key) == f"{bridge.root}/a b\n[exit 0]"
    assert sh(bridge, "pwd") == f"{bridge.root}\n[exit 0]"
    sh(bridge, "cd ..; exit 1", key)
    assert sh(bridge, "pwd", key) == f"{bridge.root}\n[exit 0]"


@pytest.mark.parametrize("again", [{"cwd": "d"}, {}])
def test_a_folder_that_is_gone(bridge, again):
    (bridge.root / "d").mkdir()
    sh(bridge, "true", cwd="d")
    (bridge.root / "d").rmdir()
    result = sh(bridge, "touch x", **again)
    assert result.failed and f"{bridge.root}/d is missing" in result
    assert not list(bridge.root.rglob("x"))
    assert sh(bridge, "pwd") == f"{bridge.root}\n[exit 0]"


@pytest.mark.parametrize(
    ("command", "cause"), [(" ", "empty"), ("echo \0", "NUL"), ("#" * 130_000, "write_file")], ids=range(3)
)
def test_bad_commands(bridge, command, cause):
    result = sh(bridge, command)
    assert result.failed and cause in result


def test_a_long_command(bridge):
    assert sh(bridge, f"echo {'x' * 120_000} | wc -c") == "120001\n[exit 0]"


def test_a_command_that_kills_its_parent_leaves_nothing(bridge):
    child = nap()
    assert "exit 137" in script(bridge, f"setsid {child} & kill -9 $(ps -o ppid= $PPID); wait")
    wait_until(lambda: not napping(child))
    assert sh(bridge, "echo on") == "on\n[exit 0]"


def test_nothing_outlives_the_daemon(bridge):
    child = nap()
    (bridge.root / "naps.sh").write_text(f"(setsid {child} &); {child} & echo up; wait")
    job = job_in(sh(bridge, "bash naps.sh", background=True))
    printed(bridge, job, "up\n")
    (bridge.root / "kept").mkdir()
    sh(bridge, "cd kept")
    wait_until(lambda: len(napping(child)) == 2)
    started = psutil.Process(bridge.pid("machine")).children(recursive=True)
    bridge.kill("machine")
    wait_until(lambda: not any(each.is_running() and os.path.exists(f"/proc/{each.pid}/cwd") for each in started))
    assert "Outcome unknown" in bridge.call("get_job", id=job)
    assert sh(bridge, "pwd") == f"{bridge.root}/kept\n[exit 0]"
