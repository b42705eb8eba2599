"""Parses PowerShell with its own parser, in a process that starts on first use and ends with this one."""

import atexit
import base64
import os
import re
import shutil
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import msgspec

from services.machine.policy.errors import Unparsable
from services.machine.policy.programs import cmdlets_by_alias
from services.machine.policy.syntax import HOLE, Command, Input, Script, Words, program_name

ANSWER_SEC = 30
OFFLINE_POWERSHELL = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}

# The parser itself loads what these name.
_LOADS_CODE = re.compile(r"\busing\s+(module|assembly|<#)|import-dscresource", re.IGNORECASE)


class _ParsedCommand(msgspec.Struct):
    words: Words = ()
    writes: Words = ()
    piped: bool = False
    captured: bool = False
    empties: bool = False

    def as_command(self) -> Command:
        stdin = Input(HOLE, "pipe") if self.piped else None
        return Command(_without_alias(self.words), stdin, self.captured, self.writes, self.empties)


class _Answer(msgspec.Struct):
    error: str = ""
    commands: list[_ParsedCommand] = []
    plain: bool = False


class Parser:
    def __init__(self) -> None:
        # It is found now, before an agent can have put a program of that name on the path.
        self.program = shutil.which("pwsh") or shutil.which("powershell")
        self.process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def parse(self, line: str) -> Script:
        if _LOADS_CODE.search(line.replace("`", "")):
            raise Unparsable("it loads code while it is parsed")
        with self._lock:
            answer = self._ask(line.replace(HOLE, "${_}"))
        if answer.error:
            raise Unparsable(answer.error)
        # `{}` is a block that is called. Its commands are listed by themselves.
        return Script([each.as_command() for each in answer.commands if each.words[:1] != ("{}",)], plain=answer.plain)

    def close(self) -> None:
        if process := self.process:
            self.process = None
            with suppress(OSError), process:
                process.kill()

    def _ask(self, line: str) -> _Answer:
        if not self.process or self.process.poll() is not None:
            self.close()
            self.process = self._start()
        process = self.process
        assert process.stdin and process.stdout
        watchdog = threading.Timer(ANSWER_SEC, process.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            process.stdin.write(base64.b64encode(line.encode(errors="replace")) + b"\n")
            process.stdin.flush()
            return msgspec.json.decode(base64.b64decode(process.stdout.readline()), type=_Answer)
        except OSError, ValueError:
            self.close()
            raise Unparsable("PowerShell's parser gave no answer") from None
        finally:
            watchdog.cancel()

    def _start(self) -> subprocess.Popen[bytes]:
        if not self.program:
            raise Unparsable("PowerShell is not installed here")
        script = base64.b64encode(Path(__file__).with_name("parser.ps1").read_text().encode("utf-16-le")).decode()
        return subprocess.Popen(
            [self.program, "-NoLogo", "-NoProfile", "-NonInteractive", "-EncodedCommand", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=Path(__file__).parent,
            env=os.environ | OFFLINE_POWERSHELL,
        )


def _without_alias(words: Words) -> Words:
    meant = words and cmdlets_by_alias().get(program_name(words[0]))
    return (meant, *words[1:]) if meant and "/" not in words[0] and "\\" not in words[0] else words


PARSER = Parser()
atexit.register(PARSER.close)
