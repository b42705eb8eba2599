"""Ways to measure. Every reply is checked: a wrong one ends the run."""

import asyncio
import itertools
import statistics
import subprocess
import time
from contextlib import AsyncExitStack, suppress

import psutil

from scripts.benchmark.client import FAILURES, SESSION, Client

WARM_UP_SEC = 0.5
MEASURE_SEC = 2.5


def calls_per_second(url, request, callers=1, warm_up=WARM_UP_SEC, revision=SESSION):
    """`request(n)` gives the tool, its arguments and text that the reply must hold."""
    numbers = itertools.count()

    async def drive(client, until):
        done = 0
        while time.perf_counter() < until:
            await client.call(*request(next(numbers)))
            done += 1
        return done

    async def run():
        async with Client(url, revision=revision, timeout=30) as first, AsyncExitStack() as stack:
            others = [Client(url, first.headers, revision, timeout=30) for _ in range(callers - 1)]
            clients = [first, *[await stack.enter_async_context(other) for other in others]]
            for seconds in (warm_up, MEASURE_SEC):
                began = time.perf_counter()
                done = sum(await asyncio.gather(*(drive(client, began + seconds) for client in clients)))
            return done / (time.perf_counter() - began)

    return asyncio.run(run())


def median_ms(url, act, times):
    """Of `await act(client, n)`, which may return the seconds that count."""

    async def run():
        async with Client(url, timeout=120) as client:
            samples = []
            for n in range(times):
                began = time.perf_counter()
                counted = await act(client, n)
                samples.append(counted if isinstance(counted, float) else time.perf_counter() - began)
            return statistics.median(samples) * 1000

    return asyncio.run(run())


def command_ms(command, times, **options):
    samples = []
    for _ in range(times):
        began = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stdin=subprocess.DEVNULL, **options)
        samples.append(time.perf_counter() - began)
    return statistics.median(samples) * 1000


def first_answer(url, request):
    async def run():
        async with asyncio.timeout(60):
            while True:
                with suppress(*FAILURES):
                    async with Client(url) as client:
                        return await client.call(*request)
                await asyncio.sleep(0.01)

    asyncio.run(run())


def pss_mib(pid):
    root = psutil.Process(pid)
    return sum(process.memory_full_info().pss for process in (root, *root.children(recursive=True))) / 2**20
