import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.system import need

pytestmark = pytest.mark.serial

FIRST, SECOND = ("+".join(f"{kind}-{n}" for kind in ("gateway", "hub", "board", "audit", "proxy")) for n in (1, 2))


@pytest.mark.timeout(400)
def test_replicas_take_over_and_a_rolling_restart_loses_no_call():
    """Over TLS, with an ACL user for each worker. Each half of the fleet is lost at once, with calls in flight."""
    for program in ("caddy", "ip", "nsenter", "openssl", "redis-server"):
        need(program)
    if os.geteuid():
        pytest.skip("needs root, to make network namespaces")
    size = ["--machines", "12", "--agents", "8", "--rate", "40", "--pause", "1"]
    fleet = ["-m", "scripts.faults.fleet", *size, "--kill", FIRST, "--restart", SECOND]
    done = subprocess.run([sys.executable, *fleet], cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
