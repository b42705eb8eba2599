"""Requests that outlast a restart of the bridge or a drop of the network."""

import http.client
import json
import time
from collections.abc import Callable, Container
from typing import Any

from services.lib.net.gateway_client import GatewayClient, GatewayError
from services.lib.runtime.backoff import Backoff


def fetch_json(client: GatewayClient, method: str, path: str, body: Any, advice: str = "") -> Any:
    with client.open(method, path, body) as response:
        try:
            return json.load(response)
        except OSError, http.client.HTTPException, ValueError:
            raise GatewayError(f"The bridge's answer was cut short.{advice}") from None


def retry[T](attempt: Callable[[], T], statuses: Container[int], patience: float, backoff: Backoff) -> T:
    """Repeats an attempt that fails with one of `statuses`, for `patience` seconds from its first failure."""
    deadline = None
    while True:
        try:
            return attempt()
        except GatewayError as error:
            deadline = deadline or time.monotonic() + patience
            if error.status not in statuses or time.monotonic() >= deadline:
                raise
        time.sleep(backoff.next_delay())
