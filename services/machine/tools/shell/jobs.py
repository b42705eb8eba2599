"""One command from its start to its result, with its output and input on the way."""

import asyncio
import errno
import os
import time
from collections.abc import Awaitable
from dataclasses import dataclass, field
from pathlib import Path

from bus_schema.calls import JobOutput, Progress, ReadOutput, SendInput, ToolCall, job_id
from bus_schema.shell import CommandResult
from services.lib.config.live import LiveSettings
from services.lib.runtime.text import span
from services.lib.tools import Call, Invalid, NotFound
from services.lib.tools.call import digest
from services.machine.sandbox.launch import ExitStatus, Launch
from services.machine.tools.shell.output import Output, prune, read_page
from services.machine.tools.shell.stdin import StdinPipe

PROGRESS_SEC = 1
KEPT_AFTER_SEC = 0.3  # The caller of a quicker command has all its output in the result.
OUTPUTS_KEPT = 16  # times the cap of one


class NoFolder(NotFound):
    """The command could not start in its folder."""


@dataclass
class Job:
    call: Call
    output: Output
    input: StdinPipe | None
    _started: float = field(default_factory=time.monotonic)
    _cut_short: str = ""

    async def wait_for(self, launch: Launch, running: Awaitable[ExitStatus], timeout_sec: float) -> ExitStatus:
        """Ends the command at its time-out or when the call is stopped, and still waits for its exit."""
        loop = asyncio.get_running_loop()
        request = self.call.envelope.body

        def cut_short(why: str) -> None:
            self._cut_short = self._cut_short or why
            launch.stop.set()

        def report() -> None:
            self.call.notify(Progress(round(time.monotonic() - self._started, 1), message=self.output.last_line()))
            timers[1] = loop.call_later(PROGRESS_SEC, report)

        late = f"timed out after {span(timeout_sec)}, and all its processes were ended"
        timers = [loop.call_later(timeout_sec, cut_short, late)]
        if isinstance(request, ToolCall) and request.wants_progress:
            timers.append(loop.call_later(PROGRESS_SEC, report))
        task = asyncio.ensure_future(running)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            if not self.call.stop_reason:
                task.cancel()
                raise
            cut_short(f"stopped: {self.call.stop_reason}")
            return await task
        finally:
            for timer in timers:
                timer.cancel()

    def result(self, launch: Launch, status: ExitStatus) -> CommandResult:
        if status.errno < 0:
            cause = "is missing" if status.errno == -errno.ENOENT else f"can't be used ({os.strerror(-status.errno)})"
            raise NoFolder(f"Nothing ran: the folder {launch.folder} {cause}, or is outside the roots. Name another.")
        if status.errno:
            raise NotFound(
                f"Nothing ran: {launch.argv[0]} can't be started ({os.strerror(status.errno)}). "
                f"PATH is {os.environ.get('PATH', '')}"
            )
        out, err = self.output.streams
        notes = list(dict.fromkeys(launch.notes))
        shortened = out.is_long or err.is_long
        saved = (shortened or time.monotonic() - self._started > KEPT_AFTER_SEC) and self.output.save()
        if shortened and saved:
            but = f", but for {self.output.dropped} bytes that were not kept" if self.output.dropped else ""
            notes.append(f"get_job id={job_id(self.call.id)} offset=0 reads all output{but}")
        elif shortened:
            notes.append("the rest of the output was not kept, since the disk is full")
        if status.left_behind and not self._cut_short:
            count = status.left_behind
            were = "processes that it left running were" if count > 1 else "process that it left running was"
            notes.append(f"{count} {were} ended. To keep one running, start it with background: true and no &")
        texts = out.excerpt(), err.excerpt()
        return CommandResult(status.code, *texts, out.size, err.size, self._cut_short, notes, shortened)


@dataclass
class Jobs:
    """A job's file is named after its key as well, so no other key can name it."""

    _folder: Path
    _settings: LiveSettings
    _running: dict[Path, Job] = field(default_factory=dict)
    _unpruned: int = 0

    def begin(self, call: Call, takes_input: bool) -> Job:
        output = Output(self._path(call.caller.key, call.id), self._settings.now.shell.output_max_mb << 20)
        self._running[output.path] = Job(call, output, StdinPipe() if takes_input else None)
        return self._running[output.path]

    def end(self, job: Job) -> bool:
        """Returns whether so much was written that it is time to prune."""
        del self._running[job.output.path]
        if job.input:
            job.input.close()
        self._unpruned += job.output.size
        return self._unpruned > self._settings.now.shell.output_max_mb << 20

    async def prune(self) -> None:
        self._unpruned = 0
        shell = self._settings.now.shell
        limits = shell.output_keep_hours * 3600, OUTPUTS_KEPT * shell.output_max_mb << 20
        await asyncio.to_thread(prune, self._folder, *limits, set(self._running))

    async def read_output(self, request: ReadOutput, call: Call) -> JobOutput:
        path = self._path(call.caller.key, request.call)
        try:
            if job := self._running.get(path):
                return job.output.page(request.offset)
            return read_page(path, request.offset, path.stat().st_size)
        except FileNotFoundError:
            raise NotFound("No output of that job is kept on this machine.") from None

    async def send_input(self, request: SendInput, call: Call) -> str:
        job = self._running.get(self._path(call.caller.key, request.call))
        if not job:
            raise NotFound("That job has no running command. get_job tells whether it has yet to start or has ended.")
        if not job.input:
            raise Invalid("This command's input is closed. Start it with background: true to send it input.")
        data = request.text.encode(errors="replace")
        job.input.send(data)
        return f"Sent {len(data)} bytes." if data else "Closed its input."

    def _path(self, key: str, call: str) -> Path:
        return self._folder / f"{digest(key, call)}.log"
