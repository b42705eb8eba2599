"""Sends one file to the gateway, in requests small enough for a tunnel, and goes on after a drop."""

import hashlib
import os
import secrets
import stat
import sys
import time
from typing import Any, BinaryIO
from urllib.parse import urlencode

from services.cli.client.retry import fetch_json, retry
from services.lib.net.gateway_client import GatewayClient
from services.lib.runtime.backoff import Backoff
from services.lib.runtime.progress import CLEAR_LINE, waiting

FIRST_REQUEST = 1 << 20
LARGEST_REQUEST = 8 << 20
ANSWER_SEC = 120
RETRY_FOR_SEC = 120
_TRANSIENT = (0, 408, 429, 502, 503, 504, *range(520, 531))  # The last are Cloudflare's.
BAR = 30


def push(client: GatewayClient, path: str) -> dict[str, Any]:
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise OSError("it is not a regular file. To send a folder, pack it first.")
    client = GatewayClient(client.url, client.key, ANSWER_SEC)
    with open(path, "rb") as file:
        with waiting("Reading the file"):
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        size = file.tell()
        name = os.fsencode(os.path.basename(path)).decode(errors="replace")
        facts = {"name": name, "size": size, "sha256": sha256}
        query = urlencode(facts)
        _send(client, file, query, size)
    finish = f"/api/upload/finish?{query}&request_id={secrets.token_hex(8)}"
    while "path" not in (answer := _request(client, "POST", finish)):
        print("The bridge has the file, and waits for its owner's approval or for its disk.", file=sys.stderr)
    return facts | {"path": answer["path"]}


def _send(client: GatewayClient, file: BinaryIO, query: str, size: int) -> None:
    offset = _request(client, "PUT", f"/api/upload?{query}", patience=0)["offset"]
    length = FIRST_REQUEST
    try:
        while offset < size:
            _show(offset, size)
            file.seek(offset)
            data = file.read(min(length, size - offset))
            if not data:
                raise OSError("it changed while it was being sent. Push it again once it is at rest.")
            began = time.monotonic()
            offset = _request(client, "PUT", f"/api/upload?{query}&offset={offset}", data)["offset"]
            length = min(length * 2, LARGEST_REQUEST) if time.monotonic() - began < 1 else FIRST_REQUEST
    finally:
        if sys.stderr.isatty():
            print(CLEAR_LINE, end="", file=sys.stderr, flush=True)


def _request(client: GatewayClient, method: str, path: str, body: bytes = b"", patience: float = RETRY_FOR_SEC) -> Any:
    advice = " Push again to go on."
    return retry(lambda: fetch_json(client, method, path, body, advice), _TRANSIENT, patience, Backoff(0.05, 5))


def _show(done: int, size: int) -> None:
    if sys.stderr.isatty():
        bar = ("#" * (BAR * done // size)).ljust(BAR, "-")
        print(f"\r[{bar}] {done / 1e6:.1f} of {size / 1e6:.1f} MB", end="", file=sys.stderr, flush=True)
