"""Commands that outlast the caller's patience."""

import os

import pytest

from bus_schema.base import Caller
from bus_schema.calls import ReadOutput, SendInput
from services.lib.tools import NotFound
from tests.support.commands import finished, job_in, nap, napping, printed, sh, stopped, whole_output
from tests.support.system import wait_until

SECONDS = int(os.environ.get("HAWSER_TEST_JOB_SEC", "3"))
SETTINGS = {"gateway": {"patience_sec": min(45, SECONDS / 2)}}


def send(bridge, job, text):
    """With so little patience, this call too may become a job."""
    return finished(bridge, bridge.call("send_job_input", id=job, text=text))


def test_input_reaches_a_background_command(bridge):
    job = job_in(sh(bridge, "echo ready; tr a-z A-Z", background=True))
    printed(bridge, job, "ready\n")
    assert send(bridge, job, "quiet\n") == "Sent 6 bytes."
    send(bridge, job, "")
    assert bridge.call("get_job", id=job, timeout_sec=60) == "ready\nQUIET\n[exit 0]"


def test_stopping_keeps_the_output_so_far(bridge):
    child = nap()
    job = job_in(sh(bridge, f"echo begun; {child}"))
    printed(bridge, job, "begun\n")
    assert "background: true" in send(bridge, job, "x")
    result = stopped(bridge, job)
    assert result.failed and result.startswith("begun\n") and "[stopped: stop_job was called]" in result
    assert not napping(child)


def test_revoking_a_key_ends_its_commands(bridge):
    key, child = bridge.key(), nap()
    sh(bridge, child, key["key"], background=True)
    wait_until(lambda: napping(child))
    bridge.cli("key", "revoke", key["id"])
    wait_until(lambda: not napping(child))


async def test_the_machine_itself_keeps_a_job_to_its_key(bridge):
    job = job_in(sh(bridge, "echo mine; cat", background=True))
    printed(bridge, job, "mine\n")
    call = job.removeprefix("job_")
    async with bridge.bus() as bus:
        for request in (ReadOutput(call), SendInput(call, "x")):
            with pytest.raises(NotFound):
                await bus.call("machine:local", request, Caller("other", "other", ("shell",)))
    bridge.call("stop_job", id=job)


@pytest.mark.timeout(SECONDS + 180)
def test_a_long_command_runs_once_though_gateway_and_hub_die(bridge):
    counting = f"for n in $(seq {SECONDS}); do seq -f $n.%g 300; sleep 1; done"
    first = sh(bridge, f"echo ran >> runs; {counting}; until [ -e go ]; do sleep 0.1; done; echo end")
    assert "still running" in first
    printed(bridge, job_in(first), "1.1\n")
    bridge.kill("gateway", "shell_hub")
    (bridge.root / "go").touch()
    bridge.wait_healthy()
    assert "end\n[exit 0" in finished(bridge, first)
    lines = [f"{n}.{m}\n" for n in range(1, SECONDS + 1) for m in range(1, 301)]
    assert whole_output(bridge, job_in(first)) == "".join(lines) + "end\n"
    assert (bridge.root / "runs").read_text() == "ran\n"
