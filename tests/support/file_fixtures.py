"""A machine in this process, on the real disk, with the file tools and checkpoints."""

import asyncio
import math
import os
import secrets
import stat
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import yaml

from bus_schema.base import AGENT_GRANTS, OWNER, Caller, Envelope
from bus_schema.calls import ToolCall
from bus_schema.codec import encode
from bus_schema.files import Undo
from services.lib.config.home import home_dir
from services.lib.config.live import LiveSettings
from services.lib.tools import Call
from services.machine.fs import write_log
from services.machine.tools.checkpoints import part as checkpoints
from services.machine.tools.context import Machine
from services.machine.tools.files import part as files
from tests.support.system import need

AGENT = Caller("k_one", "one", AGENT_GRANTS)
EVERYTHING = object()


class _Often(dict):
    """However often a file was saved, the command did it."""

    def __missing__(self, path):
        return math.inf


class Result(str):
    """A reply's text, with its `outcome`, the `reply` itself and the `call`'s id."""


class Project:
    def __init__(self, base):
        self.base, self.root = base, base / "project"
        self.root.mkdir()
        self.machine = None

    async def start(self, yolo=False, **files_settings):
        await self.stop()
        settings = {"files": {"roots": [str(self.root)]} | files_settings}
        (home_dir() / "config.yaml").write_text(yaml.safe_dump(settings))
        self.machine = Machine("local", home_dir(), LiveSettings(), yolo=yolo)
        await checkpoints.install(self.machine)
        await files.install(self.machine)
        return self

    async def stop(self):
        if machine := self.machine:
            self.machine = None
            await machine.tasks.close()
            await machine.cleanup.aclose()

    def put(self, name, data="", mode=None):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
        if mode:
            path.chmod(mode)
        return path

    def new_call(self, request, caller=AGENT, id="", approved=()):
        return Call(Envelope(request, id or secrets.token_hex(8), caller=caller, approved=approved))

    async def send(self, request, caller=AGENT, id="", approved=()):
        call = self.new_call(request, caller, id, approved)
        reply = await self.machine.toolbox.handle(call)
        encode(reply)
        said = Result(reply.render())
        said.reply, said.call, said.request = reply, call.id, request
        said.outcome = "asks" if hasattr(reply, "digest") else reply.outcome
        return said

    async def __call__(self, tool, caller=AGENT, ask_for=(), /, **args):
        return await self.send(ToolCall(tool, args, ask_for=ask_for), caller)

    async def ok(self, tool, caller=AGENT, /, **args):
        said = await self(tool, caller, **args)
        assert said.outcome == "ok", said
        return said

    async def approve(self, asked):
        assert asked.outcome == "asks", asked
        return await self.send(asked.request, id=asked.call, approved=(asked.reply.digest,))

    async def undo(self, *args, **options):
        return await self.send(Undo(*args, **options), OWNER)

    def running(self, text="", caller=AGENT, wrote=EVERYTHING):
        """A command's id, and the context that it runs in. `wrote` is what its sandbox reports; None is no sandbox."""
        call = self.new_call(ToolCall("local_shell", {"command": text}), caller)

        @asynccontextmanager
        async def around():
            async with self.machine.checkpoints.around(call, path_rules := self.machine.path_rules(caller)) as run:
                if wrote is not None:
                    run.writes.add(write_log.STARTED)
                    run.writes.saves = _Often()
                    for name in path_rules.roots if wrote is EVERYTHING else wrote:
                        run.writes.add(write_log.MOVED, str(self.root / name))
                yield run

        return call.id, around()

    async def command(self, work, wrote=EVERYTHING):
        """`work` changes the root as a command would."""
        id, around = self.running(wrote=wrote)
        async with around:
            await asyncio.to_thread(work)
        return id

    def git(self, *words):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        done = subprocess.run([need("git"), *who, *words], cwd=self.root, check=True, capture_output=True, text=True)
        return done.stdout

    def snapshot(self, top=None):
        """Every entry's mode and content."""
        entries = {}
        for path in Path(top or self.root).rglob("*"):
            mode = path.lstat().st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else path.read_bytes() if stat.S_ISREG(mode) else None
            entries[str(path.relative_to(top or self.root))] = (oct(mode), content)
        return entries


@pytest.fixture
async def project(tmp_path):
    project = Project(tmp_path.resolve())
    yield await project.start()
    await project.stop()
