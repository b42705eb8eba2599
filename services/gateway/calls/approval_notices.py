"""Tells the owner that a request waits, through their own command or webhook."""

import asyncio
import logging
import subprocess

import httpx2
import msgspec

from bus_schema.approvals import Approval
from services.lib.config.settings import Approvals
from services.lib.runtime.text import one_line
from services.lib.secrets.redact import redact

log = logging.getLogger(__name__)

TIMEOUT_SEC = 10


async def announce_request(approval: Approval, settings: Approvals) -> None:
    notice = redact(msgspec.to_builtins(approval))
    # `text` is the field that chat services' webhooks show.
    notice["text"] = one_line(f"Hawser: {approval.label} asks on {approval.machine}: {notice['preview']}", 300)
    if settings.notify_command:
        try:
            await asyncio.to_thread(
                subprocess.run,
                settings.notify_command,
                input=msgspec.json.encode(notice),
                stdout=subprocess.DEVNULL,
                timeout=TIMEOUT_SEC,
                check=True,
            )
        except (OSError, subprocess.SubprocessError) as error:
            log.warning("approvals.notify_command failed: %s", error)
    if settings.notify_url:
        try:
            async with httpx2.AsyncClient(timeout=TIMEOUT_SEC) as http:
                status = (await http.post(settings.notify_url, json=notice)).status_code
            if status >= 300:
                log.warning("approvals.notify_url answered %s", status)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:  # The address is a secret, so it is not logged.
            log.warning("approvals.notify_url failed: %s", type(error).__name__)
