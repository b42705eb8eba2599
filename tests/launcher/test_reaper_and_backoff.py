import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from services.lib.runtime.backoff import Backoff
from tests.support.system import wait_until

PARENT = """
import subprocess, sys
from services.lib.runtime.reaper import Reaper

kind, unless, dismissed = sys.argv[1:]
stubborn = ["sh", "-c", "trap '' TERM HUP; echo; exec sleep 600"]
reaper = Reaper(0.1, unless=unless) if kind == "own group" else None
child = subprocess.Popen(stubborn, stdout=subprocess.PIPE, process_group=reaper.pid if reaper else 0)
child.stdout.readline()
reaper = reaper or Reaper(0.1, child.pid if kind == "process" else -child.pid, unless=unless)
if dismissed:
    reaper.dismiss()
print(child.pid, reaper.pid, flush=True)
input()
"""


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def orphan(kind, unless="false", dismissed=""):
    """Kills a parent, waits until its reaper is done, and returns the id of its child."""
    command = [sys.executable, "-c", PARENT, kind, unless, dismissed]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        child, reaper = map(int, parent.stdout.readline().split())
        assert is_running(child)
        parent.kill()
    wait_until(lambda: not is_running(reaper))
    return child


@pytest.mark.parametrize("kind", ["own group", "process", "other group"])
def test_no_child_outlives_a_killed_parent_even_if_it_ignores_sigterm(kind):
    child = orphan(kind)
    wait_until(lambda: not is_running(child))


@pytest.mark.parametrize("reason", [{"unless": "true"}, {"dismissed": "yes"}])
def test_a_child_that_was_taken_over_or_let_go_is_spared(reason):
    child = orphan("process", **reason)
    assert is_running(child)
    psutil.Process(child).kill()


def test_delays_double_up_to_a_bound_and_start_anew_after_a_steady_run():
    backoff = Backoff(first_sec=1, longest_sec=5, steady_sec=60)
    assert [backoff.next_delay(lasted) for lasted in (0, 0, 60, 0, 0, 61, 0, 0)] == [1, 2, 4, 5, 5, 0, 1, 2]
    backoff.reset()
    assert backoff.next_delay() == 1
