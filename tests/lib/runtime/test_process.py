"""How a long-lived process ends."""

import subprocess
import sys

PROGRAM = """
import asyncio, os, signal
from services.lib.runtime.process import run_until_stopped

async def main_job():
    try:
        await asyncio.Event().wait()
    finally:
        await asyncio.sleep(0.01)
        print("cleaned up")

async def side_job():
    {}

run_until_stopped(main_job, side_job)
"""


def run(side_job):
    return subprocess.run([sys.executable, "-c", PROGRAM.format(side_job)], capture_output=True, text=True, timeout=60)


def test_the_crash_of_a_side_job_ends_the_process_with_its_error():
    ended = run("raise ValueError('broken')")
    assert (ended.returncode, ended.stdout) == (1, "cleaned up\n")
    assert ended.stderr.endswith("ValueError: broken\n")


def test_a_signal_ends_the_process_quietly():
    ended = run("os.kill(os.getpid(), signal.SIGTERM); await asyncio.Event().wait()")
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "cleaned up\n", "")
