"""Sends one file to the gateway, in requests small enough for a tunnel, and goes on after a drop."""

import hashlib
import http.client
import json
import os
import secrets
import stat
import sys
import time
from typing import Any, BinaryIO
from urllib.parse import urlencode

from services.lib.net.gateway_client import GatewayClient, GatewayError
from services.lib.runtime.progress import CLEAR_LINE, waiting

FIRST_REQUEST, LARGEST_REQUEST = 1 << 20, 8 << 20
ANSWER_SEC = 120
RETRY_FOR_SEC = 120
_PASSING = (0, 408, 429, 502, 503, 504, *range(520, 531))  # the last are Cloudflare's
BAR = 30


def push(agent: GatewayClient, path: str) -> dict[str, Any]:
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError("it is not a regular file. To send a folder, pack it first.")
    agent = GatewayClient(agent.url, agent.key, ANSWER_SEC)
    with open(path, "rb") as file:
        with waiting("Reading the file"):
            sha256, size = hashlib.file_digest(file, "sha256").hexdigest(), file.tell()
        name = os.fsencode(os.path.basename(path)).decode(errors="replace")
        facts = {"name": name, "size": size, "sha256": sha256}
        query = urlencode(facts)
        _send(agent, file, query, size)
    finish = f"/api/upload/finish?{query}&request_id={secrets.token_hex(8)}"
    while "path" not in (answer := _persist(agent, "POST", finish, b"")):
        print("The bridge has the file, and waits for its owner's approval or for its disk.", file=sys.stderr)
    return facts | {"path": answer["path"]}


def _send(agent: GatewayClient, file: BinaryIO, query: str, size: int) -> None:
    offset, length = _ask(agent, "PUT", f"/api/upload?{query}", b"")["offset"], FIRST_REQUEST
    try:
        while offset < size:
            _show(offset, size)
            file.seek(offset)
            if not (data := file.read(min(length, size - offset))):
                raise OSError("it changed while it was being sent. Push it again once it is at rest.")
            began = time.monotonic()
            offset = _persist(agent, "PUT", f"/api/upload?{query}&offset={offset}", data)["offset"]
            length = min(length * 2, LARGEST_REQUEST) if time.monotonic() - began < 1 else FIRST_REQUEST
    finally:
        if sys.stderr.isatty():
            print(CLEAR_LINE, end="", file=sys.stderr, flush=True)


def _persist(agent: GatewayClient, method: str, path: str, body: bytes) -> dict[str, Any]:
    give_up, pause = 0.0, 0.05
    while True:
        try:
            return _ask(agent, method, path, body)
        except GatewayError as error:
            give_up = give_up or time.monotonic() + RETRY_FOR_SEC
            if error.status not in _PASSING or time.monotonic() > give_up:
                raise
        time.sleep(pause)
        pause = min(pause * 2, 5)


def _ask(agent: GatewayClient, method: str, path: str, body: bytes) -> dict[str, Any]:
    with agent.open(method, path, body) as response:
        try:
            return dict(json.load(response))
        except OSError, http.client.HTTPException, ValueError:
            raise GatewayError("The bridge's answer was cut short. Push again to go on.") from None


def _show(done: int, size: int) -> None:
    if sys.stderr.isatty():
        bar = ("#" * (BAR * done // size)).ljust(BAR, "-")
        print(f"\r[{bar}] {done / 1e6:.1f} of {size / 1e6:.1f} MB", end="", file=sys.stderr, flush=True)
