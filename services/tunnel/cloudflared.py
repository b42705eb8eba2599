"""One cloudflared process. It outlives a killed worker for a moment, so that the next one keeps its address."""

import asyncio
import os
import re
import shlex
import socket
import subprocess
from contextlib import suppress

import msgspec
import psutil
from httpx2 import AsyncClient, HTTPError

from services.lib.config.home import write_private
from services.lib.config.tunnel_switch import tunnel_folder
from services.lib.runtime.reaper import Reaper
from services.lib.runtime.text import one_line
from services.lib.secrets.redact import redact_text
from services.lib.tools import Failed, digest

ORPHAN_SEC = 10
STOP_SEC = 1
INSTALL = (
    "Install it (macOS: `brew install cloudflared`; Linux: https://github.com/cloudflare/cloudflared/releases), "
    "or name it in tunnel.program. The tunnel then starts by itself."
)
_HOSTNAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}(?::\d{1,5})?")


class Plan(msgspec.Struct, frozen=True):
    program: str
    origin: str  # the address that a quick tunnel leads to
    token: str = ""  # a named tunnel's


class _Record(msgspec.Struct):
    pid: int
    metrics_port: int
    plan: str  # its digest
    worker: int


class _Quick(msgspec.Struct):
    hostname: str


def reserve_port() -> int:
    """Leaves a free port in TIME_WAIT: the system gives it to nobody else, but a server that asks for it gets it."""
    with socket.create_server(("127.0.0.1", 0)) as probe, socket.create_connection(probe.getsockname()):
        probe.accept()[0].close()
        return int(probe.getsockname()[1])


class Cloudflared:
    def __init__(self, name: str, process: psutil.Process, record: _Record) -> None:
        self._process = process
        self._record = msgspec.structs.replace(record, worker=os.getpid())
        self._file = tunnel_folder() / f"{name}.json"
        text = msgspec.json.encode(self._record)
        # A worker that adopts this process rewrites the record.
        adopted = f'[ "$(cat {shlex.quote(str(self._file))})" != {shlex.quote(text.decode())} ]'
        try:
            write_private(self._file, text)
            self._reaper = Reaper(STOP_SEC, process.pid, ORPHAN_SEC, unless=adopted)
        except OSError:
            process.kill()
            raise

    @classmethod
    def adopt(cls, name: str) -> Cloudflared | None:
        """Takes over the one that an earlier worker left running."""
        file = tunnel_folder() / f"{name}.json"
        with suppress(FileNotFoundError, msgspec.DecodeError, psutil.Error):
            record = msgspec.json.decode(file.read_bytes(), type=_Record)
            process = psutil.Process(record.pid)
            if f"127.0.0.1:{record.metrics_port}" in process.cmdline():  # A later process may have that id.
                return cls(name, process, record)
        file.unlink(missing_ok=True)
        return None

    @classmethod
    def start(cls, name: str, plan: Plan) -> Cloudflared:
        port = reserve_port()
        # A file of its own keeps ~/.cloudflared/config.yml, and whatever that exposes, out of this tunnel.
        config = tunnel_folder() / "cloudflared.yml"
        write_private(config, b"no-autoupdate: true\n")
        command = [os.path.expanduser(plan.program), "tunnel", "--config", str(config), "--no-autoupdate"]
        # At any higher level it logs the address of a failed request, which may hold a key.
        command += ["--loglevel", "fatal", "--metrics", f"127.0.0.1:{port}"]
        command += ["run"] if plan.token else ["--url", plan.origin]
        env = {name: value for name, value in os.environ.items() if not name.startswith(("HAWSER_", "TUNNEL_"))}
        env |= {"TUNNEL_TOKEN": plan.token} if plan.token else {}
        with (tunnel_folder() / f"{name}.log").open("wb") as log:
            try:
                process = psutil.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env)
            except OSError as error:
                raise Failed(f"{plan.program} can't be run ({error.strerror}). {INSTALL}") from None
        return cls(name, process, _Record(process.pid, port, digest(plan), 0))

    def follows(self, plan: Plan | None) -> bool:
        return self._record.plan == digest(plan)

    def is_running(self) -> bool:
        with suppress(psutil.Error):
            return self._process.is_running() and self._process.status() != psutil.STATUS_ZOMBIE
        return False

    def last_log_line(self) -> str:
        lines = self._file.with_suffix(".log").read_text(errors="replace").strip().splitlines()
        return one_line(redact_text(lines[-1]), 200) if lines else "it gave no reason"

    async def is_ready(self) -> bool:
        """Tells whether it has a connection to Cloudflare."""
        return await self._metric("/ready") is not None

    async def quick_address(self) -> str:
        with suppress(msgspec.DecodeError):
            hostname = msgspec.json.decode(await self._metric("/quicktunnel") or b"", type=_Quick).hostname
            return f"https://{hostname}" if _HOSTNAME.fullmatch(hostname) else ""
        return ""

    async def _metric(self, path: str) -> bytes | None:
        with suppress(HTTPError):
            # With `verify`, each client would load the system's certificates, which plain HTTP has no use for.
            async with AsyncClient(timeout=3, trust_env=False, verify=False) as http:
                response = await http.get(f"http://127.0.0.1:{self._record.metrics_port}{path}")
                return response.content if response.status_code == 200 else None
        return None

    async def stop(self) -> None:
        for end in (self._process.terminate, self._process.kill):  # By itself it serves open requests for 30 s.
            with suppress(psutil.Error):
                end()
                await asyncio.to_thread(self._process.wait, STOP_SEC)
        self._file.unlink(missing_ok=True)
        self._reaper.dismiss()
