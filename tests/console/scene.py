"""A bridge in the middle of a day's work, so that no view is empty. Every record in it comes from a real call."""

import asyncio
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import uvloop

from tests.mcp_proxy.support import fixture
from tests.support.system import wait_until

SETTINGS = {
    "shell": {"deny": ["git push --force"], "allow": ["npm test"]},
    "servers": [fixture("notes", "conformance"), {"name": "blender", "command": "blender-mcp"}],
}
CLIENT = """\
import time

RETRIES = 3


def fetch(session, url):
    for attempt in range(RETRIES):
        response = session.get(url)
        if response.status_code < 500:
            return response
        time.sleep(1)
    raise TimeoutError(url)
"""


def set_scene(bridge, seconds=0):
    """Agents read and search for so many seconds first, which fills the chart."""
    (bridge.root / "src/legacy").mkdir(parents=True)
    files = {"src/client.py": CLIENT, "src/cache.py": "SIZE = 128\n", "README.md": "# Tides\n", ".env": "A=1\n"}
    files |= {"src/legacy/soap.py": "import xml\n", "TODO": "Back off.\n"}
    for name, text in files.items():
        (bridge.root / name).write_text(text)
    subprocess.run(["git", "init", "-q"], cwd=bridge.root, check=True)
    claude, codex = (bridge.key(label=label)["key"] for label in ("claude-code", "codex"))
    reviewer = bridge.key("--ttl-days", "7", label="reviewer", allow="read,board")["key"]
    with ThreadPoolExecutor(1) as pool:  # Playwright has a loop of its own in this thread.
        pool.submit(uvloop.run, _browse(bridge, claude, seconds)).result()
    _plan(bridge, claude, codex, reviewer)
    watch = 'for n in $(seq 900); do echo "build $n ok"; sleep 1; done'
    bridge.call("local_shell", codex, command=watch, background=True)
    bridge.call("local_shell", codex, command="pip install httpx", network=True, background=True)
    bridge.call("local_shell", claude, command="rm -r src/legacy && git commit -am 'Drop legacy'", background=True)
    bridge.call("search_files", claude, pattern="time.sleep", path="src")
    bridge.call("read_file", claude, path="src/client.py")
    bridge.call("read_file", codex, path=".env")
    bridge.call("edit_file", claude, path="src/client.py", old="time.sleep(1)", new="time.sleep(2**attempt)")
    bridge.call("local_shell", claude, command="python3 -m py_compile src/client.py")
    bridge.call("list_files", reviewer, path="src")
    bridge.call("write_file", codex, path="CHANGELOG.md", content="- Retries back off.\n")
    bridge.call("local_shell", codex, command="sed -i s/128/256/ src/cache.py && mv TODO TODO.md")
    bridge.call("local_shell", claude, command="git status --short")
    wait_until(lambda: len(bridge.json("approvals")) == 2)


async def _browse(bridge, key, seconds):
    async with bridge.client(key) as client:
        end, round = time.monotonic() + seconds, 0
        while (round := round + 1) == 1 or time.monotonic() < end:
            for _ in range(1 + round * round % 11):
                await client.call_tool("read_file", {"path": "README.md" if round % 9 else "missing.md"})
            await asyncio.sleep(1 if seconds else 0)


def _plan(bridge, claude, codex, reviewer):
    for instruction, more in (
        ("Make retries back off exponentially", {}),
        ("Add tests for the cache's eviction order", {"priority": 2}),
        ("Upgrade the HTTP client", {}),
        ("Review the retry change", {"to": "reviewer", "after": ["T2"]}),
        ("Write the release notes for 0.4", {}),
    ):
        bridge.call("delegate_task", claude, instruction=instruction, **more)
    for key, task in ((claude, "T1"), (codex, "T2"), (reviewer, "T3")):
        bridge.call("take_task", key, id=task)
    bridge.call("update_task", claude, id="T1", status="done", result="Waits 1, 2 and 4 s. Tests pass.")
    bridge.call("update_task", codex, id="T2", note="Two of five cases are written.")
    bridge.call("update_task", reviewer, id="T3", status="blocked", note="Which major version should we move to?")
    bridge.call("send_message", codex, to="all", text="I am editing tests/test_cache.py; please leave it to me.")
