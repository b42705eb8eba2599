"""The socket on which commands in one sandbox ask for a commit's signature."""
# ruff: noqa: E402

import asyncio
import marshal
import os
import secrets
import shlex
import socket
import sys
from collections.abc import Callable
from contextlib import closing, suppress

assert sys.platform == "linux"

from services.machine.fs.platforms import Folder
from services.machine.sandbox.git.settings import GivenSettings
from services.machine.sandbox.git.signing import MAX_COMMIT_BYTES, NotSigned, sign, signing_settings
from services.machine.sandbox.launch import BARE_PYTHON
from services.machine.sandbox.layout import Layout, write_given
from services.machine.sandbox.linux.bubblewrap import GIVEN, RUNNER

PROGRAM = f"{GIVEN}/git-sign"
MAX_WAITING = 16
REQUEST_SEC = 10


class Signer:
    def __init__(self, layout: Layout, settings: GivenSettings, is_owners: Callable[[str], bool]) -> None:
        self._layout = layout
        self._settings = settings
        self._is_owners = is_owners
        self._path = settings.folder / f"signer-{secrets.token_hex(4)}"
        self._server: asyncio.Server | None = None
        self._waiting = 0
        self._turn = asyncio.Lock()
        self.refusal = ""
        """Says why it last refused. Git does not always show that."""

    async def start(self) -> None:
        if self._server:
            return
        given = self._settings.folder
        write_given(
            given / "git-sign",
            f'#!/bin/sh\nexec {shlex.join(BARE_PYTHON)} {os.path.dirname(RUNNER)}/sign.py {GIVEN} "$@"\n',
        )
        (given / "git-sign").chmod(0o700)
        listener = socket.socket(socket.AF_UNIX)
        with Folder(os.path.realpath(given)) as folder:  # The full path may be too long for a socket.
            listener.bind(f"/proc/self/fd/{folder.fd}/{self._path.name}")
        self._server = await asyncio.start_unix_server(self._answer, sock=listener, cleanup_socket=False)

    def close(self) -> None:
        if self._server:
            self._server.close()
            self._path.unlink(missing_ok=True)

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._waiting += 1
        with closing(writer), suppress(OSError, ValueError):
            try:
                if self._waiting <= MAX_WAITING:
                    request = await asyncio.wait_for(_read_request(reader), REQUEST_SEC)
                    async with self._turn:
                        writer.write(marshal.dumps(await asyncio.to_thread(self._sign, request)))
            finally:
                self._waiting -= 1

    def _sign(self, request: bytes) -> tuple[bytes, bytes]:
        named, _, commit = request.partition(b"\0")
        git_dir = os.path.realpath(os.fsdecode(named))
        git_dir = git_dir if self._layout.lets_write(git_dir) else ""
        try:
            settings = signing_settings(self._settings.git, git_dir, self._is_owners(git_dir))
            return sign(commit, settings, self._settings.agents)
        except NotSigned as error:
            self.refusal = str(error)
            return b"", self.refusal.encode(errors="replace")


async def _read_request(reader: asyncio.StreamReader) -> bytes:
    try:
        return await reader.readexactly(2 * MAX_COMMIT_BYTES)
    except asyncio.IncompleteReadError as ended:
        return ended.partial
