"""The owner and the agent, who each run the same lines on a fresh copy at the same path."""

import asyncio
import os
import re
import shutil
import subprocess
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from bus_schema.approvals import Approval, Approve, ListApprovals
from scripts.real_projects.catalog import FUNCTIONS, Online
from services.machine.sandbox.private_folders import remove
from tests.support.bridge import Bridge
from tests.support.commands import job_in
lazy from bus_schema.streams import GATEWAY

CACHE = Path(os.environ["PROJECTS_CACHE"]).resolve()
PASSED_ON = re.compile(r"(?i)(ssl_cert|pip_|uv_|npm_config_|node_extra_|rustup_|java_home|\w+_proxy$)")
POLL_SEC = 0.5
ONLY_LOOPBACK = ["unshare", *(["--map-root-user"] if os.getuid() else []), "--net"]
GIT_CONFIG = "[user]\nname = Owner\nemail = owner@example.com\n[core]\nexcludesFile = ~/.gitignore\n"
FIRST_COMMIT = """
git init -q -b main && git add -A && git commit -qm Start
git clone -q --bare . ~/origin.git && git remote add origin ~/origin.git && git fetch -q && git branch -qu origin/main
"""


@dataclass
class Step:
    line: str
    succeeded: bool
    output: str
    seconds: float
    questions: list[Approval] = field(default_factory=list)


class Desk:
    """A throw-away home with the project in it."""

    def __init__(self, name, project):
        self.project = project
        self.base = CACHE / "work" / name
        self.user = self.base / "user"
        self.top = self.user / "code" / name
        self.root = self.top / project.root
        recipe = sha256((FUNCTIONS + project.make + FIRST_COMMIT + GIT_CONFIG).encode()).hexdigest()[:12]
        self.saved = CACHE / "made" / f"{name}-{recipe}"
        self.env = {name: value for name, value in os.environ.items() if PASSED_ON.match(name)}
        self.env.setdefault("RUSTUP_HOME", str(Path.home() / ".rustup"))
        path = f"{CACHE}/tools/conda/bin:{CACHE}/tools/npm/bin:{os.environ['PATH']}"
        self.env |= {"HOME": str(self.user), "PATH": path, "LANG": "C.UTF-8"}

    def reset(self):
        if not self.saved.exists():
            self._make()
        remove(self.base)
        self.base.mkdir(parents=True)
        subprocess.run(["cp", "-a", self.saved, self.user], check=True)

    def _make(self):
        remove(self.base)
        self.top.mkdir(parents=True)
        (self.user / ".gitconfig").write_text(GIT_CONFIG)
        (self.user / ".gitignore").write_text(".worktrees/\n")
        env = self.env | {"OTHER_PYTHON": f"{CACHE}/tools/python/bin/python"}
        for lines in (FUNCTIONS + textwrap.dedent(self.project.make), FIRST_COMMIT):
            done = _bash(["bash", "-e", "-c", lines], self.top, env)
            if done.returncode:
                raise SystemExit(f"{self.base.name} could not be made:\n{done.stdout}")
        # Both sides then compile from nothing, since the agent never gets the owner's build cache.
        shutil.rmtree(self.user / ".cache/go-build", ignore_errors=True)
        for outdated in self.saved.parent.glob(f"{self.base.name}-{'?' * 12}"):
            remove(outdated)
        self.saved.parent.mkdir(exist_ok=True)
        self.user.rename(self.saved)

    def as_owner(self, line):
        argv = ["bash", "-c", line]
        if not isinstance(line, Online):
            argv = [*ONLY_LOOPBACK, "sh", "-c", 'ip link set lo up && exec "$@"', "-", *argv]
        began = time.monotonic()
        done = _bash(argv, self.root, self.env)
        return Step(line, done.returncode == 0, done.stdout, time.monotonic() - began)

    @contextmanager
    def agent(self):
        """Gives a function that runs a line through a bridge on default settings."""
        bridge = Bridge(self.base, env=self.env)
        bridge.root = self.root
        try:
            bridge.start()
            yield lambda line: _as_agent(bridge, line)
        finally:
            bridge.stop()


def _bash(argv, folder, env):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.run(argv, cwd=folder, env=env, text=True, errors="replace", timeout=600, **streams)


def _as_agent(bridge, line):
    """The owner says yes to each question. The time until then is not counted."""
    questions = []
    began = time.monotonic()
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(_call_to_the_end, bridge, line)
        while not wait([call], POLL_SEC).done:
            for question in asyncio.run(_approve_all(bridge)):
                questions.append(question)
                began = time.monotonic()
    result = call.result()
    succeeded = not result.failed and bool(re.match(r"\[exit 0[];]", result.rpartition("\n")[2]))
    return Step(line, succeeded, result, time.monotonic() - began, questions)


def _call_to_the_end(bridge, line):
    result = bridge.call("local_shell", command=line, network=isinstance(line, Online))
    while re.search(r"job_\w+ is ", result):
        result = bridge.call("get_job", id=job_in(result), timeout_sec=60)
    return result


async def _approve_all(bridge):
    async with bridge.bus() as bus:
        waiting = (await bus.call(GATEWAY, ListApprovals())).waiting
        for question in waiting:
            await bus.call(GATEWAY, Approve(question.id))
    return waiting
