import sys
import time

import pytest

from services.launcher import crashes
from tests.support.system import wait_until

FAULTY_BRIDGE = """
import asyncio, pathlib, sys
from services.cli.main import main
from services.lib.tools import Failed
from services.machine.daemon import assembly

class FaultyPart:
    async def install(machine):
        machine.tasks.supervise(fail_on_request())

async def fail_on_request():
    request = pathlib.Path("../crash")
    while not request.exists():
        await asyncio.sleep(0.02)
    how = request.read_text()
    request.unlink()
    if how == "plain":
        raise KeyError("hwk_" + "ab" * 20)
    async with asyncio.TaskGroup():
        async with asyncio.TaskGroup():
            raise Failed("The roof fell in.")

assembly.PARTS.append(FaultyPart)
sys.exit(main())
"""


def test_a_loop_that_crashes_restarts_its_worker_and_status_shows_it(new_bridge):
    bridge = new_bridge().start(command=[sys.executable, "-P", "-c", FAULTY_BRIDGE, "up"])
    assert bridge.json("status")["crashes"] == []
    began = time.time()

    def crash(how):
        before = bridge.pid("machine")
        (bridge.base / "draft").write_text(how)
        (bridge.base / "draft").replace(bridge.base / "crash")
        wait_until(lambda: bridge.pid("machine") != before, explain=bridge.log)
        (shown,) = bridge.json("status")["crashes"]
        assert shown["worker"] == "machine" and began < shown["last"] < time.time()
        return shown["count"], shown["error"]

    count, error = crash("plain")
    assert count == 1 and error.startswith("KeyError: ") and "ab" * 20 not in error
    assert "in fail_on_request" in bridge.log()
    assert crash("in groups") == (2, "The roof fell in.")
    wait_until(lambda: "OS: " in bridge.call("get_status"))

    bridge.kill("audit")
    wait_until(lambda: "Worker audit crashed once" in bridge.cli("status").stdout)
    machine, audit = [line for line in bridge.cli("status").stdout.splitlines() if " crashed " in line]
    assert machine.startswith("Worker machine crashed 2 times, last at 2") and machine.endswith(": The roof fell in.")
    assert audit.endswith(": It was killed by signal 9.")

    bridge.stop()
    assert bridge.start().json("status")["crashes"] == []


@pytest.mark.parametrize(("later_sec", "count"), [(crashes.SHOWN_SEC - 60, 2), (crashes.SHOWN_SEC + 60, 1)])
def test_a_day_without_a_crash_clears_the_count(monkeypatch, later_sec, count):
    crashes.record_crash("audit", "first")
    later = time.time() + later_sec
    monkeypatch.setattr(crashes.time, "time", lambda: later)
    crashes.record_crash("audit", "second")
    assert crashes.recent_crashes() == [{"worker": "audit", "count": count, "last": later, "error": "second"}]
