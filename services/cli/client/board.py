"""What `board`, `chat` and `work` share: requests that outlast a restart of the bridge, and text going in or out."""

import http.client
import os
import sys
import time
from typing import Any

from bus_schema.board import MAX_TEXT_BYTES
from services.lib.net.gateway_client import GatewayClient, GatewayError
from services.lib.runtime.text import visible
from services.lib.tools import Invalid

RETRY_SEC = 0.5


def is_passing(error: GatewayError) -> bool:
    """No answer, too many requests, or a bridge or tunnel that is not ready."""
    return error.status in (0, 429) or error.status > 500


def request(
    agent: GatewayClient, method: str, path: str, body: dict[str, Any] | None = None, patience: float = 0
) -> Any:
    """Repeats the request through an outage of up to `patience` seconds, so it must be safe to repeat."""
    give_up = None
    while True:
        try:
            try:
                return agent.rest(method, path, body)
            except GatewayError:
                raise
            except OSError, http.client.HTTPException, ValueError:
                raise GatewayError("The bridge's answer was cut short.") from None
        except GatewayError as error:
            give_up = give_up or time.monotonic() + patience
            if not is_passing(error) or time.monotonic() >= give_up:
                raise
            time.sleep(RETRY_SEC)


def typed(word: str) -> str:
    """A command-line word as text that can be sent, whatever bytes it had."""
    return os.fsencode(word).decode(errors="replace")


def read_stdin() -> str:
    data = sys.stdin.buffer.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise Invalid(f"The input is over {MAX_TEXT_BYTES >> 20} MiB. Put it in a file, and name the file instead.")
    return data.decode("utf-8-sig", errors="replace")


def say(text: str) -> None:
    print(visible(text), file=sys.stderr, flush=True)
