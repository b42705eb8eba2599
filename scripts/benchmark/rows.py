"""The rows of the table, in groups that share their set-up."""

import asyncio
import filecmp
import os
import re
import shutil
import sys
import time
from contextlib import ExitStack
from functools import partial

from scripts.benchmark.client import STATELESS, Client
from scripts.benchmark.contestants import (
    ECHO_SERVER,
    PEERS,
    Hawser,
    LocalShellMcp,
    echo,
    fill,
    piped,
    process,
    proxied,
    proxy,
    read,
)
from scripts.benchmark.controls import controls
from scripts.benchmark.large import large
from scripts.benchmark.measure import calls_per_second, command_ms, first_answer, median_ms, pss_mib
from scripts.benchmark.table import row
from scripts.benchmark.trees import trees
from tests.support.bridge import HAWSER
from tests.support.machines import UNASKED, JoinedMachine

PEER = "local-shell-mcp"
NODE_WARM_UP_SEC = 8


def rate(url, request, callers=1, **options):
    return partial(calls_per_second, url, request, callers, **options)


def files(base):
    with Hawser(base / "ours").running() as ours, LocalShellMcp(base / "peer").running() as peer:
        mine, theirs = read("read_file"), read("file_read")
        row("read 4 KiB, one caller", "/s", rate(ours.mcp, mine), PEER, rate(peer.mcp, theirs), 2.5)
        row("read 4 KiB, 32 callers", "/s", rate(ours.mcp, mine, 32), PEER, rate(peer.mcp, theirs, 32), 10)
        server = [PEERS / "node_modules" / ".bin" / "mcp-server-filesystem", peer.root]
        theirs = read("read_text_file", f"{peer.root}/")
        with proxy("supergateway", base, server, theirs) as url:
            node = rate(url, theirs, 32, warm_up=NODE_WARM_UP_SEC)
            row("read 4 KiB, 32 callers", "/s", rate(ours.mcp, mine, 32), "supergateway, server-filesystem", node, 1)
        stateless, session = rate(ours.mcp, mine, 32, revision=STATELESS), rate(ours.mcp, mine, 32)
        row("the same on revision 2026-07-28", "/s", stateless, "Hawser on 2025-06-18", session)


def shell(base):
    with Hawser(base / "ours").running() as ours, LocalShellMcp(base / "peer").running() as peer:
        for work, callers, target in (("`echo`, one caller", 1, 2), ("`echo`, 32 callers", 32, 2.5)):
            mine, theirs = rate(ours.mcp, echo("local_shell"), callers), rate(peer.mcp, echo("run_shell"), callers)
            row(work, "/s", mine, f"{PEER}, no sandbox", theirs, target)
        mine, theirs = rate(ours.mcp, piped("local_shell")), rate(peer.mcp, piped("run_shell"))
        row("a pipeline that must be parsed, one caller", "/s", mine, f"{PEER}, no sandbox", theirs)


def servers(base):
    settings = {"servers": [{"name": "echo", "command": ECHO_SERVER[0], "args": ECHO_SERVER[1:]}]}
    with Hawser(base / "ours", settings).running() as ours:
        first_answer(ours.mcp, proxied("mcp__echo__echo")(0))
        for name, target, warm_up in (
            ("fastmcp", 2.5, 1),
            ("mcp-proxy", 1.3, 1),
            ("supergateway", None, NODE_WARM_UP_SEC),
        ):
            with proxy(name, base, ECHO_SERVER, proxied("echo")) as url:
                mine, theirs = (
                    rate(ours.mcp, proxied("mcp__echo__echo"), 32),
                    rate(url, proxied("echo"), 32, warm_up=warm_up),
                )
                row("proxied stdio call, 32 callers", "/s", mine, name, theirs, target)


def latency(url, request, times):
    return partial(median_ms, url, lambda client, n: client.call(*request(n)), times)


def _found(pattern, result):
    return re.search(pattern, str(result))[0]


def machines(base):
    with ExitStack() as stack:
        ours = stack.enter_context(Hawser(base / "ours").running())
        peer = stack.enter_context(LocalShellMcp(base / "peer").running(remote=True))
        far = stack.enter_context(JoinedMachine(ours, base / "laptop", "far", UNASKED).join())
        fill(far.root)
        their_far = fill(base / "far" / "project")

        async def invite():
            async with Client(peer.mcp) as client:
                return _found(r"lsmcp_inv_[\w-]+", await client.call("remote_manage", {"action": "invite"}))

        joining = ["--server", peer.url, "--invite", asyncio.run(invite()), "--name", "far", "--workdir", their_far]
        stack.enter_context(process([peer.program, "worker", "connect", *joining], base / "far"))
        first_answer(peer.mcp, read("file_read", machine="far")(0))
        for work, request, my_tool, their_tool in (
            ("read", read, "read_file", "file_read"),
            ("`echo`", echo, "local_shell", "run_shell"),
        ):
            mine = latency(ours.mcp, request(my_tool, machine="far"), 200)
            row(
                f"{work} on a joined machine",
                " ms",
                mine,
                PEER,
                latency(peer.mcp, request(their_tool, machine="far"), 9),
                20,
            )

        content = os.urandom(50_000_000)
        for folder in (ours.root, peer.root, far.root, their_far):
            (folder / "big").write_bytes(content)

        def transfer(url, send, landed):
            async def act(client, n):
                began = time.perf_counter()
                await send(client)
                took = time.perf_counter() - began
                assert filecmp.cmp(landed, ours.root / "big", shallow=False)
                landed.unlink()
                return took

            return partial(median_ms, url, act, 3)

        async def their_transfer(client, **machine):
            arguments = {"source_path": "big", "destination_path": "copy", **machine}
            job = _found(r"job_[0-9a-f]{6,}", await client.call("remote_transfer", arguments))
            while "succeeded" not in str(await client.call("job_tail", {"job_id": job, "lines": 1})):
                await asyncio.sleep(0.02)

        for work, tool, arguments, my_copy, end, their_copy in (
            ("to", "write_local_file", {"src": "big", "dst": "copy"}, far.root / "copy", "destination", their_far),
            ("from", "request_upload", {"laptop_path": "big"}, ours.root / "uploads" / "big", "source", peer.root),
        ):
            mine = transfer(
                ours.mcp, partial(Client.call, tool=tool, arguments=arguments | {"machine": "far"}), my_copy
            )
            theirs = transfer(peer.mcp, partial(their_transfer, **{f"{end}_machine": "far"}), their_copy / "copy")
            row(f"50 MB {work} a joined machine", " ms", mine, PEER, theirs, 2)


def _add_tasks(url, count):
    async def add():
        async with Client(url, revision=STATELESS, timeout=60) as client:
            for n in range(count // 50):
                await client.call("delegate_task", {"instruction": f"Job {n}", "priority": n % 3}, "T")

    async def run():
        await asyncio.gather(*(add() for _ in range(50)))

    asyncio.run(run())


def board(base):
    with Hawser(base / "small").running() as small, Hawser(base / "large").running() as large:

        async def wake(client, n):
            async with Client(small.mcp, client.headers) as sleeper:
                await sleeper.call("get_tasks", {"agent": "sleeper"})
                waiting = asyncio.create_task(sleeper.call("wait_for_work", {"agent": "sleeper"}, "T"))
                await asyncio.sleep(0.008)
                began = time.perf_counter()
                delegated = asyncio.create_task(client.call("delegate_task", {"instruction": f"Job {n}"}))
                await waiting
                took = time.perf_counter() - began
                task = _found(r"T\d+", await delegated)
            await client.call("update_task", {"id": task, "status": "cancelled"})
            return took

        async def rested_read(client, n):
            await asyncio.sleep(0.008)
            began = time.perf_counter()
            await client.call(*read("read_file")(n))
            return time.perf_counter() - began

        mine, reading = (partial(median_ms, small.mcp, act, 100) for act in (wake, rested_read))
        row("delegate, until a waiting agent wakes", " ms", mine, "Hawser's read", reading, at_most=1.5)
        _add_tasks(small.mcp, 1000)
        _add_tasks(large.mcp, 100_000)

        async def whole_task(client, n):
            await client.call("delegate_task", {"instruction": f"Job {n}"}, "T")
            task = _found(r"T\d+", await client.call("take_task", {"agent": "worker"}))
            await client.call("update_task", {"id": task, "status": "done", "agent": "worker"}, task)

        async def look(client, n):
            await client.call("get_tasks", {"status": "open"}, "Job")

        for work, act in (("delegate, take and finish", whole_task), ("list", look)):
            at_large, at_small = (partial(median_ms, each.mcp, act, 100) for each in (large, small))
            row(f"{work} at 100,000 tasks", " ms", at_large, "the same at 1,000", at_small, at_most=1.2)


def search(base):
    ours = Hawser(base / "ours")
    for n in range(100_000):
        folder = ours.root / "tree" / f"d{n // 2500}" / f"e{n // 50}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"m{n}.py").write_text(f"def function_{n}(value):\n    return value + {n}\n" * 20)
    os.sync()
    with ours.running():

        async def act(client, n):
            await client.call("search_files", {"pattern": f"function_{77_000 + n}\\("}, f"m{77_000 + n}.py")

        direct = partial(command_ms, [shutil.which("rg"), r"function_77000\("], 5, cwd=ours.root)
        row("search 100,000 files", " ms", partial(median_ms, ours.mcp, act, 5), "`rg`", direct, at_most=1.2)


def footprint(base):
    ours, peer = Hawser(base / "ours"), LocalShellMcp(base / "peer")

    def start_ms(contestant):
        began = time.perf_counter()
        with contestant.running():
            return (time.perf_counter() - began) * 1000

    def idle_mib(contestant):
        with contestant.running():
            time.sleep(3)
            return pss_mib(contestant.process.pid)

    row("`up`, until the first answer", " ms", partial(start_ms, ours), PEER, partial(start_ms, peer), at_most=1.5)
    row("idle memory (PSS), all processes", " MiB", partial(idle_mib, ours), PEER, partial(idle_mib, peer), at_most=2.2)
    with ours.running():
        mine = partial(command_ms, [HAWSER, "call", "read_file", '{"path": "f1.txt"}'], 15, env=ours.env)
        floor = partial(command_ms, [sys.executable, "-c", "import asyncio"], 15, env=ours.env)
        row("`hawser call`, start to exit", " ms", mine, '`python -c "import asyncio"`', floor, at_most=3)


GROUPS = (files, shell, servers, machines, board, search, trees, controls, footprint, large)
