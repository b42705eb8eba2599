"""Every file, board and transfer tool, their routes and commands, and the console: on small inputs and on large ones.

`python -m scripts.benchmark.large [SHARE]` runs it alone, with that share of the large sizes.
"""

import asyncio
import json
import os
import re
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from playwright.sync_api import expect

from bus_schema.board import BOARD, AddTask
from scripts.benchmark.trees import make_tree
from services.lib.net.gateway_client import GatewayClient
from tests.console.support import Tab, chromium, write_history
from tests.support.bridge import Bridge
from tests.support.machines import JoinedMachine
from tests.support.system import wait_until

LINE = b"2027-01-04T12:00:00Z INFO request served in 12 ms from the cache, with nothing to remark".ljust(99) + b"\n"
MANY_TOOLS = """
import json, sys
tools = [{"name": f"tool{n}", "description": f"Does thing {n}.", "inputSchema": {"type": "object"}}
         for n in range(int(sys.argv[1]))]
results = {"tools/list": {"tools": tools}, "tools/call": {"content": [{"type": "text", "text": "done"}]}, "ping": {},
           "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                          "serverInfo": {"name": "many", "version": "1"}}}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        known = request["method"] in results
        answer = {"result": results[request["method"]]} if known else {"error": {"code": -32601, "message": "No"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


class Sizes(NamedTuple):
    log_mb: int
    line_kb: int
    files: int
    transfer_mb: int
    tasks: int
    tools: int
    records: int


SMALL = Sizes(1, 1, 200, 1, 100, 10, 1000)
LARGE = Sizes(1000, 50_000, 200_000, 200, 100_000, 1000, 1_000_000)


class Timer:
    """Times work on a bridge, while another agent keeps reading one small file and writing another."""

    def __init__(self, bridge):
        self.bridge, self.rows = bridge, {}
        self._key = bridge.key(label="bystander")["key"]

    @contextmanager
    def timing(self, work):
        over, longest = threading.Event(), {}

        def keep_calling(tool, arguments):
            while not over.is_set():
                began = time.perf_counter()
                failed = self.bridge.call(tool, self._key, **arguments()).failed
                longest[tool] = float("inf") if failed else max(longest.get(tool, 0), time.perf_counter() - began)
                over.wait(0.05)

        calls = {
            "read_file": lambda: {"path": "small.txt"},
            "write_file": lambda: {"path": "bystander.out", "content": str(time.time())},
        }
        bystanders = [threading.Thread(target=keep_calling, args=each) for each in calls.items()]
        for each in bystanders:
            each.start()
        try:
            began = time.perf_counter()
            yield
            took = time.perf_counter() - began
        finally:
            over.set()
            for each in bystanders:
                each.join()
        self.rows[work] = (took, *(longest.get(tool, 0) for tool in calls))

    def call(self, work, tool, holds, /, **arguments):
        with self.timing(work):
            result = self.bridge.call(tool, **arguments)
            while job := re.match(r"(job_\w+) is still running", result):
                result = self.bridge.call("get_job", id=job[1])
        assert re.search(holds, result), f"{work}: {result[:500]}"
        return result

    def cli(self, work, holds, *words):
        with self.timing(work):
            printed = self.bridge.cli(*words, timeout=600).stdout
        assert holds in printed, f"{work}: {printed[:500]}"

    def rest(self, work, holds, *request):
        with self.timing(work):
            answer = json.dumps(GatewayClient(self.bridge.url, self.bridge.own_key).rest(*request))
        assert holds in answer, f"{work}: {answer[:500]}"


def _log(timer, sizes):
    path, lines, call = timer.bridge.root / "app.log", sizes.log_mb * 10_000, timer.call
    with path.open("wb") as file:
        file.writelines(LINE * 10_000 for _ in range(sizes.log_mb))
        file.write(b"the needle\n")
        os.fsync(file.fileno())
    call("log: head", "read_file", "INFO", path=path.name)
    call("log: tail", "read_file", "needle", path=path.name, offset=-50)
    call("log: middle", "read_file", "INFO", path=path.name, offset=lines // 2)
    call("log: `file_info`", "file_info", "bytes", path=path.name)
    call("log: search, one match", "search_files", f":{lines + 1}:", pattern="needle", path=path.name)
    call("log: search, every line matches", "search_files", "Over", pattern="INFO", path=path.name)
    call(
        "log: edit (refused over 64 MiB)", "edit_file", "Edited|Use a command", path=path.name, old="needle", new="pin"
    )
    call("log: append", "write_file", "Appended", path=path.name, content="more\n", append=True)
    call("log: undo the append", "undo_change", "Undid")
    path.unlink()


def _line(timer, sizes):
    path, half, call = timer.bridge.root / "line.log", "ab," * (sizes.line_kb * 1000 // 6), timer.call
    path.write_text(f"{half}needle{half}")
    call("one line: read its middle", "read_file", "^needle", path=path.name, column=len(half))
    call("one line: search", "search_files", ":1:", pattern="needle", path=path.name)
    call("one line: `file_info`", "file_info", "1 lines", path=path.name)
    call("one line: edit", "edit_file", "Edited", path=path.name, old="needle", new="pin")
    call("one line: edit that does not match", "edit_file", "not found", path=path.name, old="needle", new="pin")
    call("one line: overwrite", "write_file", "Overwrote", path=path.name, content="short")


def _tree(timer, sizes):
    call, last = timer.call, sizes.files - 1
    make_tree(timer.bridge.root / "tree", sizes.files)
    time.sleep(2)  # Younger files are read again at each look.
    call("tree: list", "list_files", "m0.py", path="tree", depth=3)
    call("tree: list from the middle", "list_files", r"\.py", path="tree", depth=3, offset=sizes.files // 2)
    call("tree: search by pattern", "search_files", f"m{last}.py", pattern=rf"function_{last}\(")
    call("tree: search by name", "search_files", f"m{last}.py", glob=f"m{last}.py")
    call("tree: first command, with its checkpoint", "local_shell", "exit 0", command="touch first")
    call("tree: a command that changes a file", "local_shell", "exit 0", command="echo 1 > tree/d0/e0/m0.py")
    call("tree: undo that command", "undo_change", "m0.py")
    call("tree: move", "move_path", "Moved", src="tree", dst="moved")
    call("tree: undo the move", "undo_change", "Undid")
    deleted = call("tree: delete up to 2,500 files", "delete_file", "Undo id", path="tree/d0", recursive=True)
    timer.cli("`hawser undo --list`", "write_file", "undo", "--list")
    timer.cli("tree: `hawser undo` of that deletion", "Undid", "undo", deleted.split()[-1])
    call("tree: delete all of it", "delete_file", "Undo id", path="tree", recursive=True)


def _transfer(timer, sizes):
    bridge = timer.bridge
    (bridge.root / "blob.log").write_bytes(os.urandom(1_000_000) * sizes.transfer_mb)
    with JoinedMachine(bridge, bridge.base / "laptop").join():
        timer.call("transfer: `write_local_file`", "write_local_file", "Wrote", src="blob.log", dst="blob.log")
        timer.call("transfer: `request_upload`", "request_upload", "Wrote", laptop_path="blob.log")
    timer.cli("transfer: `hawser push`", "uploads/", "push", "blob.log")


def _board(timer, sizes):
    bridge, call = timer.bridge, timer.call

    async def fill():
        async def add(bus, count):
            for n in range(count):
                await bus.call(BOARD, AddTask(f"Job {n}", priority=n % 3), timeout=120)

        async with bridge.bus() as bus:
            await asyncio.gather(*(add(bus, sizes.tasks // 100) for _ in range(100)))

    with timer.timing("board: add all tasks, 100 at a time"):
        asyncio.run(fill())
    call("`delegate_task`", "delegate_task", "is open", instruction="One more")
    call("`wait_for_work`", "wait_for_work", "open for you", agent="hand")
    task = call("`take_task`", "take_task", "running", agent="hand").split()[0]
    call("`update_task`", "update_task", "is done", id=task, status="done", result="Fine", agent="hand")
    call("`get_tasks`, verbose, from the middle", "get_tasks", "Job", verbose=True, offset=sizes.tasks // 2)
    call("`send_message`", "send_message", "Sent", to="hand", text="Thanks")
    call("`read_messages`", "read_messages", "Thanks", agent="hand")
    timer.rest("`GET /api/board`", "Job", "GET", "/api/board")
    timer.rest("`POST /api/board/task`", "is open", "POST", "/api/board/task", {"instruction": "By REST"})
    timer.rest("`POST /api/board/message`", "Sent", "POST", "/api/board/message", {"to": "all", "text": "Hello"})
    timer.rest("`POST /agent/chat`", "thread", "POST", "/agent/chat", {"prompt": "Why?", "wait": True})
    timer.cli("`hawser board`", "Job", "board")


def _servers(timer, sizes):
    last = f"tool{sizes.tools - 1}"
    wait_until(lambda: f"mcp__many__{last}" in timer.bridge.tools())
    with timer.timing("upstream tools: `tools/list`"):
        timer.bridge.tools()
    timer.call("upstream tools: search", "agent_list_tools", last, query=last)
    timer.call("upstream tools: call", f"mcp__many__{last}", "done")


def _audit(timer, sizes):
    timer.cli("audit: `hawser audit search` for the oldest", "f0.py", "audit", "search", "f0.py")


def _console(timer, sizes):
    shown = {
        "Approvals": "Nothing waits",
        "Board": "Job",
        "Agents": "bystander",
        "Machines": "many",
        "Tools": "read_file",
        "Settings": "Roots",
        "Activity": "read_file",
    }
    with chromium() as browser, Tab(timer.bridge, browser) as tab:
        for view, text in shown.items():
            with timer.timing(f"console: {view}"):
                tab.open(view)
                expect(tab.page.get_by_role("main").get_by_text(text).first).to_be_visible()
        with timer.timing("console: search for the oldest record"):
            tab.page.get_by_role("searchbox").fill("f0.py")
            expect(tab.rows.filter(has_text="f0.py")).to_be_visible()


def _measure(base, sizes):
    server = {"name": "many", "command": sys.executable, "args": ["-c", MANY_TOOLS, str(sizes.tools)]}
    bridge = Bridge(base, {"servers": [server]})
    (bridge.root / "small.txt").write_text("small\n")
    (bridge.root / ".gitignore").write_text("*.log\n*.out\n*.pyc\n/uploads\nnode_modules/\ndist/\n")
    write_history(bridge, sizes.records // 2)
    try:
        timer = Timer(bridge.start())
        for part in (_log, _line, _tree, _transfer, _servers, _board, _audit, _console):
            part(timer, sizes)
    finally:
        bridge.stop()
    return timer.rows


def _described(sizes):
    return (
        f"a log of {sizes.log_mb:,} MB, a line of {sizes.line_kb:,} kB, {sizes.files:,} files, a transfer of "
        f"{sizes.transfer_mb:,} MB, {sizes.tasks:,} tasks, {sizes.tools:,} upstream tools, {sizes.records:,} records"
    )


def large(base, sizes=LARGE):
    small_rows, large_rows = _measure(base / "small", SMALL), _measure(base / "large", sizes)
    print(f"\nSmall: {_described(SMALL)}.\nLarge: {_described(sizes)}.\nEach figure is one run, in milliseconds.\n")
    print("| work | small | large | longest read meanwhile | longest write meanwhile |\n|---|--:|--:|--:|--:|")
    for work, figures in large_rows.items():
        print(f"| {work} | {' | '.join(f'{each * 1000:,.0f}' for each in (small_rows[work][0], *figures))} |")
    sys.stdout.flush()


if __name__ == "__main__":
    share = float(sys.argv[1]) if sys.argv[1:] else 1
    with tempfile.TemporaryDirectory(prefix="hawser-bench-", dir="/var/tmp") as folder:
        large(Path(folder), Sizes(*(max(int(most * share), least) for most, least in zip(LARGE, SMALL, strict=True))))
