"""What `board`, `chat` and `work` share: requests that outlast a restart of the bridge, and text going in or out."""

import os
import sys
from typing import Any

from bus_schema.board import MAX_TEXT_BYTES
from services.cli.client.retry import fetch_json, retry
from services.lib.net.gateway_client import GatewayClient
from services.lib.runtime.backoff import Backoff
from services.lib.runtime.text import visible
from services.lib.tools import Invalid

TRANSIENT = (0, 429, *range(501, 1000))
"""These statuses mean no answer, too many requests, or a bridge or tunnel that is not ready."""


def request(client: GatewayClient, method: str, path: str, body: Any = None, patience: float = 0) -> Any:
    """Repeats the request through an outage of up to `patience` seconds, so it must be safe to repeat."""
    return retry(lambda: fetch_json(client, method, path, body), TRANSIENT, patience, Backoff(0.5, 0.5))


def as_text(word: str) -> str:
    """Returns a command-line word as text that can be sent, whatever bytes it had."""
    return os.fsencode(word).decode(errors="replace")


def read_stdin() -> str:
    data = sys.stdin.buffer.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise Invalid(f"The input is over {MAX_TEXT_BYTES >> 20} MiB. Put it in a file, and name the file instead.")
    return data.decode("utf-8-sig", errors="replace")


def say(text: str) -> None:
    print(visible(text), file=sys.stderr, flush=True)
