"""`hawser work`: claims tasks, runs a command for each, and reports."""

import math
import shlex
import signal
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from bus_schema.board import Assignment
from services.cli.client.board import TRANSIENT, request, say
from services.cli.work.command import STOP_SEC, Command
from services.lib.net.gateway_client import GatewayClient, GatewayError
from services.lib.runtime.text import one_line

WAIT_SEC = 50
"""This is below the silence after which a tunnel cuts a response."""
RETRY_SEC = 1
BATCH_SEC = 0.05
"""Output that comes within this time is sent in one report."""
OUTAGE_SEC = 900
"""A result is kept this long for a bridge that is away."""


@dataclass
class Worker:
    client: GatewayClient
    name: str
    senders: list[str]
    words: list[str]
    _ending: threading.Event = field(default_factory=threading.Event)
    _runs: set[_Run] = field(default_factory=set)
    _fatal: BaseException | None = None
    _trouble: str = ""

    def call(self, action: str, patience: float = 0, **args: object) -> Any:
        return request(self.client, "POST", f"/api/board/work/{action}", {"agent": self.name, **args}, patience)

    def run(self, concurrency: int) -> None:
        """Works until a signal comes or the key ends. Tasks in hand are then given back."""
        try:
            self.call("take", senders=self.senders, claim=False, timeout_sec=0)
        except GatewayError as error:
            raise GatewayError(str(error).replace("`agent`", "--name"), error.status) from None
        signal.signal(signal.SIGTERM, _exit_on_signal)
        if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it.
            signal.signal(signal.SIGHUP, _exit_on_signal)
        whose = f"the owner and from {', '.join(self.senders)}" if self.senders else "the owner only"
        try:
            say(f"{self.name} takes tasks and chats from {whose}, and runs this unconfined: {shlex.join(self.words)}")
            for _ in range(concurrency):
                threading.Thread(target=self._work, daemon=True).start()
            while not self._ending.wait(1):  # Windows delivers Ctrl-C only between waits.
                pass
        finally:
            self._ending.set()
            runs = list(self._runs)
            for run in runs:
                run.interrupt("`hawser work` was stopped")
            for run in runs:
                run.finished.wait(3 * STOP_SEC)
        if self._fatal:
            raise self._fatal

    def _work(self) -> None:
        try:
            while not self._ending.is_set():
                assignment = self._take()
                if not assignment.id:
                    continue
                run = _Run(self, assignment)
                self._runs.add(run)
                if self._ending.is_set():
                    run.interrupt("`hawser work` was stopped")
                try:
                    run.execute()
                finally:
                    run.finished.set()
                    self._runs.discard(run)
        except Exception as error:
            self._fatal = error
            self._ending.set()

    def _take(self) -> Assignment:
        try:
            # After trouble it asks without waiting, to say at once that the bridge is back.
            found = self.call("take", senders=self.senders, timeout_sec=0 if self._trouble else WAIT_SEC)
        except GatewayError as error:
            if error.status not in (*TRANSIENT, 403, 409):  # A pause passes too.
                raise
            if str(error) != self._trouble:
                self._trouble = str(error)
                say(f"{error} Waiting for that to pass.")
            time.sleep(RETRY_SEC)
            return Assignment()
        if self._trouble:
            self._trouble = ""
            say("Taking tasks again.")
        return msgspec.convert(found, Assignment)


@dataclass(eq=False)
class _Run:
    """One task, from its claim to its report."""

    _worker: Worker
    _task: Assignment
    finished: threading.Event = field(default_factory=threading.Event)
    _updated: threading.Event = field(default_factory=threading.Event)
    _command: Command | None = None
    _interruption: str = ""
    _sent_parts: int = 0
    _sent_bytes: int = 0

    def interrupt(self, why: str) -> None:
        self._interruption = self._interruption or why
        self._updated.set()
        if self._command and self._command.exit_code is None:  # `execute` may be stuck in an outage.
            self._command.stop()

    def execute(self) -> None:
        task = self._task
        say(f"{task.id} from {task.sender}: {one_line(task.prompt, 70)}")
        env = {"BOARD_TASK_ID": task.id, "BOARD_TASK_FROM": task.sender, "BOARD_THREAD": task.thread}
        try:
            command = self._command = Command(self._worker.words, task.prompt, env, self._updated.set)
        except OSError as error:  # It would fail every other task too.
            self._release(f"the command can't be started ({error.strerror})")
            raise
        threading.Thread(target=self._watch, daemon=True).start()
        try:
            while self._updated.wait():
                self._updated.clear()
                code = command.exit_code
                if self._interruption:
                    break
                if code is not None:
                    ending = f"It was ended by signal {-code}." if code < 0 else f"It exited with {code}."
                    note = f"{ending} {command.last_errors.strip()}".strip() if code else ""
                    return say(self._report(command, status="failed" if code else "done", note=note))
                self._report(command)
                time.sleep(BATCH_SEC)
        except GatewayError as error:
            self._interruption = self._interruption or str(error)
        if command.exit_code is None:
            command.stop()
        self._release(self._interruption)

    def _report(self, command: Command, **ending: str) -> str:
        parts = command.output[self._sent_parts :]
        output = "".join(parts)
        if not output and not ending:
            return ""
        args = {"id": self._task.id, "claim": self._task.claim, "offset": self._sent_bytes, "output": output}
        answer = self._worker.call("report", OUTAGE_SEC, **args, **ending)
        self._sent_parts += len(parts)
        self._sent_bytes += len(output.encode())
        return str(answer["text"])

    def _release(self, why: str) -> None:
        with suppress(GatewayError):  # The claim may have ended already; if not, it lapses.
            self._worker.call("report", id=self._task.id, claim=self._task.claim, status="open", note=f"Stopped: {why}")
        with suppress(OSError):  # The terminal may be gone.
            say(f"{self._task.id} stopped: {why}")

    def _watch(self) -> None:
        claim = {"id": self._task.id, "claim": self._task.claim}
        try:
            while not self.finished.is_set():
                self._worker.call("watch", math.inf, **claim, senders=self._worker.senders, timeout_sec=WAIT_SEC)
        except GatewayError as error:
            self.interrupt(str(error))


def _exit_on_signal(number: int, frame: object) -> None:
    raise SystemExit(128 + number)
