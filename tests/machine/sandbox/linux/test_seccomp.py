"""The system call filter, under bubblewrap itself."""

import subprocess
import sys

import pytest

from services.machine.sandbox.linux.seccomp import system_call_filter


@pytest.mark.parametrize(
    ("unix_sockets", "code", "allowed"),
    [
        (True, "socket(AF_UNIX)", True),
        (False, "socket(AF_UNIX)", False),
        (False, "socketpair()", True),
        (False, "socketpair(AF_UNIX, SOCK_DGRAM)", False),
        (True, "import ctypes; exit(ctypes.CDLL(None).unshare(0x10000000))", False),
    ],
)
def test_the_system_call_filter(unix_sockets, code, allowed):
    argv = ["bwrap", "--ro-bind", "/", "/", "--unshare-all", "--seccomp", "0", sys.executable, "-c"]
    done = subprocess.run([*argv, f"from socket import *; {code}"], input=system_call_filter(unix_sockets))
    assert (done.returncode == 0) == allowed
