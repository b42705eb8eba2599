"""One command from its start to its result, with its output and input on the way."""

import asyncio
import errno
import os
import time
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from bus_schema.calls import JobOutput, Progress, ReadOutput, SendInput, ToolCall, job_id
from bus_schema.shell import CommandResult
from services.lib.config.live import LiveSettings
from services.lib.runtime.text import span
from services.lib.tools import Call, Invalid, NotFound
from services.lib.tools.call import digest
from services.machine.sandbox.launch import Ending, Launch
from services.machine.tools.shell.output import Output, prune, read_page
from services.machine.tools.shell.stdin import Input

PROGRESS_SEC = 1
KEPT_AFTER_SEC = 0.3  # The caller of a quicker command has all its output in the result.
OUTPUTS_KEPT = 16  # times the cap of one


class NoFolder(NotFound):
    """The command could not start in its folder."""


class Job:
    def __init__(self, call: Call, path: Path, cap: int, takes_input: bool) -> None:
        self.call, self.path, self.output = call, path, Output(path, cap)
        self.input = Input() if takes_input else None
        self._began, self._cut_short = time.monotonic(), ""

    async def see_through(self, launch: Launch, running: Coroutine[Any, Any, Ending], timeout_sec: float) -> Ending:
        """Ends the command at its time-out or when the call is stopped, and still waits for its ending."""
        loop, request = asyncio.get_running_loop(), self.call.envelope.body

        def cut_short(why: str) -> None:
            self._cut_short = self._cut_short or why
            launch.stop.set()

        def report() -> None:
            self.call.notify(Progress(round(time.monotonic() - self._began, 1), message=self.output.last_line()))
            timers[1] = loop.call_later(PROGRESS_SEC, report)

        late = f"timed out after {span(timeout_sec)}, and all its processes were ended"
        timers = [loop.call_later(timeout_sec, cut_short, late)]
        if isinstance(request, ToolCall) and request.wants_progress:
            timers.append(loop.call_later(PROGRESS_SEC, report))
        task = loop.create_task(running)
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

    def result(self, launch: Launch, ending: Ending) -> CommandResult:
        if ending.errno < 0:
            cause = "is missing" if ending.errno == -errno.ENOENT else f"can't be used ({os.strerror(-ending.errno)})"
            raise NoFolder(f"Nothing ran: the folder {launch.folder} {cause}, or is outside the roots. Name another.")
        if ending.errno:
            raise NotFound(
                f"Nothing ran: {launch.argv[0]} can't be started ({os.strerror(ending.errno)}). "
                f"PATH is {os.environ.get('PATH', '')}"
            )
        (out, err), notes = self.output.streams, list(dict.fromkeys(launch.notes))
        shortened = out.is_long or err.is_long
        saved = (shortened or time.monotonic() - self._began > KEPT_AFTER_SEC) and self.output.save()
        if shortened and saved:
            but = f", but for {self.output.dropped} bytes that were not kept" if self.output.dropped else ""
            notes.append(f"get_job id={job_id(self.call.id)} offset=0 reads all output{but}")
        elif shortened:
            notes.append("the rest of the output was not kept, since the disk is full")
        if ending.left_behind and not self._cut_short:
            count = ending.left_behind
            notes.append(
                f"{count} process{'es' * (count > 1)} that it left running {'were' if count > 1 else 'was'} ended. "
                "To keep one running, start it with background: true and no &"
            )
        texts = out.excerpt(), err.excerpt()
        return CommandResult(ending.code, *texts, out.size, err.size, self._cut_short, notes, shortened)


class Jobs:
    """A job's file is named after its key as well, so no other key can name it."""

    def __init__(self, folder: Path, settings: LiveSettings) -> None:
        self._folder, self._settings = folder, settings
        self._running: dict[Path, Job] = {}
        self._unpruned = 0

    def begin(self, call: Call, takes_input: bool) -> Job:
        path = self._path(call.caller.key, call.id)
        job = self._running[path] = Job(call, path, self._settings.now.shell.output_max_mb << 20, takes_input)
        return job

    def end(self, job: Job) -> bool:
        """Returns whether so much was written that it is time to prune."""
        del self._running[job.path]
        if job.input:
            job.input.close()
        self._unpruned += job.output.size
        return self._unpruned > self._settings.now.shell.output_max_mb << 20

    async def prune(self) -> None:
        shell, self._unpruned = self._settings.now.shell, 0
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
        if not (job := self._running.get(self._path(call.caller.key, request.call))):
            raise NotFound("That job has no running command. get_job tells whether it has yet to start or has ended.")
        if not job.input:
            raise Invalid("This command's input is closed. Start it with background: true to send it input.")
        job.input.send(data := request.text.encode(errors="replace"))
        return f"Sent {len(data)} bytes." if data else "Closed its input."

    def _path(self, key: str, call: str) -> Path:
        return self._folder / f"{digest(key, call)}.log"
