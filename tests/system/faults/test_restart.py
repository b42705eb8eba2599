import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.system import wait_until

pytestmark = pytest.mark.serial


def test_a_gateway_that_leaves_hands_over_the_jobs_of_long_calls(bridge):
    with ThreadPoolExecutor() as pool:
        calls = [
            pool.submit(
                bridge.call, "local_shell", command=f"touch {name}; until [ -e go ]; do sleep 0.1; done", **more
            )
            for name, more in (("plain", {}), ("kept", {"request_id": "once"}))
        ]
        wait_until(lambda: (bridge.root / "plain").exists() and (bridge.root / "kept").exists())
        # A gateway that leaves has no time to wait for a slow Redis, so both jobs must be stored by then.
        wait_until(lambda: bridge.call("get_job").count("is still running") == 2)
        waiting = pool.submit(bridge.call, "wait_for_work")
        wait_until(lambda: bridge.records(kind="call", tool="wait_for_work"))
        os.kill(gateway := bridge.pid("gateway"), signal.SIGTERM)
        jobs = [re.match(r"job_\w+", call.result())[0] for call in calls]
        assert "Call wait_for_work again" in waiting.result() and not waiting.result().failed
    wait_until(lambda: bridge.pid("gateway") != gateway)
    bridge.wait_healthy()
    (bridge.root / "go").touch()
    assert all("exit 0" in bridge.call("get_job", id=job) for job in jobs)
