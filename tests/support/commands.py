"""What the tests of commands share."""

import re
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil

from tests.support.system import wait_until


def sh(bridge, command, key=None, **arguments):
    return bridge.call("local_shell", key, command=command, **arguments)


def script(bridge, text, key=None, **arguments):
    """Runs lines from a file, so that the sandbox meets them and the policy does not."""
    path = bridge.root / f"script-{secrets.token_hex(4)}.sh"
    path.write_text(text)
    try:
        return sh(bridge, f"bash {path}", key, **{"cwd": "."} | arguments)
    finally:
        path.unlink(missing_ok=True)


def git(bridge, *words):
    return subprocess.run(
        ["git", *words], cwd=bridge.root, env=bridge.env, check=True, capture_output=True, text=True
    ).stdout


def job_in(result):
    return re.search(r"job_\w+", result)[0]


def printed(bridge, job, text, key=None):
    wait_until(lambda: text in bridge.call("get_job", key, id=job, offset=0), 60)


def whole_output(bridge, job):
    pages, offset = [], 0
    while offset is not None:
        answer = bridge.call("get_job", id=job, offset=offset)
        if answer.failed and "did not answer in" in answer:  # The machine has only a moment for a page.
            continue
        page, _, last = answer.rpartition("\n")
        pages.append(page)
        offset = (more := re.search(r"offset=(\d+)", last)) and int(more[1])
    return "".join(pages)


def nap():
    """A `sleep` that no other process on the machine has."""
    return f"sleep 600.{secrets.randbelow(10**9):09}"


def napping(command):
    return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == command.split()]


@contextmanager
def waiting(bridge, tool, key=None, /, **arguments):
    """Sends a call that must ask, and gives the owner's request and the future result."""
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(bridge.call, tool, key, **arguments)
        requests = wait_until(lambda: result.done() or bridge.json("approvals"), 60)
        assert requests is not True, f"it did not ask: {result.result()}"
        yield requests[0], result


def approved(bridge, tool, /, **arguments):
    with waiting(bridge, tool, **arguments) as (request, result):
        bridge.cli("approve", request["id"])
        return finished(bridge, result.result())


def finished(bridge, result):
    while re.search(r"job_\w+ is ", result):
        result = bridge.call("get_job", id=job_in(result), timeout_sec=60)
    return result


def stopped(bridge, job):
    """`stop_job` waits only a moment for the result."""
    bridge.call("stop_job", id=job)
    return bridge.call("get_job", id=job, timeout_sec=60)


def without_changes(result):
    """A result without the note that names the changed files."""
    return re.sub(r"; changed [^;\n]*(?=[];][^\n]*\Z)", "", result)
