"""Clocks that jump: the bridge's with its Redis, and that of its own machine. A joined machine keeps true time."""

import re

import pytest

from tests.support.bridge import Bridge
from tests.support.faults import works_again
from tests.support.machines import JoinedMachine
from tests.support.moved_clocks import Clocked
from tests.support.system import wait_until

pytestmark = pytest.mark.serial

HOUR, DAY = 3600, 86400
SETTINGS = {
    "board": {"keep_finished_days": 4},
    "files": {"undo_keep_days": 4},
    "shell": {"output_keep_hours": 4 * 24, "output_max_mb": 1, "mode": "blocklist"},
}


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    bridge = Bridge(tmp_path_factory.mktemp("clocks"), SETTINGS)
    with Clocked(bridge) as clocked, JoinedMachine(bridge, tmp_path_factory.mktemp("laptop")).join() as laptop:
        yield bridge, laptop, clocked


@pytest.mark.parametrize(
    ("whose", "lead"), [("bridge", -HOUR), ("bridge", 2 * DAY), ("machine", 2 * DAY), ("machine", -HOUR)]
)
def test_calls_go_on_through_a_jump_and_its_correction(scene, whose, lead):
    bridge, laptop, clocked = scene
    clock, name = clocked.clock if whose == "bridge" else clocked.machine_clock, f"{whose}{lead}"
    started = bridge.call("local_shell", command=f"read -r word; echo $word >> {name}", background=True)
    job = re.search(r"job_\w+", started)[0]
    wait_until(lambda: not bridge.call("send_job_input", id=job, text="on").failed)
    for now in (lead, 0):
        clock.set(now)
        result = bridge.call("write_file", machine="laptop", path=name, content=f"{now};", append=True)
        assert not result.failed, result
        assert not bridge.call("delegate_task", instruction=name).failed
        works_again(bridge)
    assert (laptop.root / name).read_text() == f"{lead};0;"
    bridge.call("send_job_input", id=job, text="ce\n")
    assert not bridge.call("get_job", id=job).failed
    assert (bridge.root / name).read_text() == "once\n"


def test_tasks_output_and_undo_records_go_at_their_set_age_and_not_before(scene):
    bridge, _, clocked = scene
    done, waiting = (re.search(r"T\d+", bridge.call("delegate_task", instruction=each))[0] for each in "ab")
    bridge.call("update_task", id=done, status="cancelled")
    bridge.call("write_file", path="aged.txt", content="x")
    (change,) = [each["call"] for each in bridge.records(kind="call") if each["args"].get("path") == "aged.txt"]
    bridge.call("local_shell", command="seq -f aged%g 5000")
    (output,) = [each for each in (bridge.home / "shell" / "output").iterdir() if b"aged" in each.read_bytes()]

    def kept_after(days):
        """Does what makes each store tidy itself."""
        clocked.stop("task_board")
        for clock in (clocked.clock, clocked.machine_clock):
            clock.set(days * DAY)
        clocked.start("task_board")
        bridge.call("write_file", path="new.txt", content=str(days))
        bridge.call("local_shell", command="seq 200000")
        return lambda: [
            not bridge.call("get_tasks", id=done).failed,
            change in bridge.cli("undo", "--list", "--json").stdout,
            output.exists(),
        ]

    assert all(kept_after(3)())
    kept = kept_after(5)
    wait_until(lambda: not any(kept()), explain=kept)
    assert not bridge.call("get_tasks", id=waiting).failed
