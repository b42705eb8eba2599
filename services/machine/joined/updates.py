"""Looks for a newer signed release, and installs it beside the running one."""

import asyncio
import logging
import random
from http.client import HTTPException

from services.lib.net.gateway_client import GatewayError
from services.lib.releases.installed import Shelf, is_newer
from services.lib.tools import Failed, Part
from services.machine.daemon.assembly import VERSION
from services.machine.daemon.hub_connection import Link
from services.machine.joined.login import Login
from services.machine.tools.context import Machine

log = logging.getLogger(__name__)

CHECK_SEC = 3600
POLL_SEC = 0.2
QUIET_POLLS = 5


async def await_update(login: Login, machine: Machine, link: Link) -> str:
    """The version to run next, once it is installed and no call is running. With no pinned key, never."""
    if not login.release_key:
        await asyncio.Event().wait()
    updater = _Updater(login, Shelf(machine.home))
    while True:
        while link.trouble:
            await asyncio.sleep(POLL_SEC)
        try:
            if staged := await asyncio.to_thread(updater.stage):
                break
        except (Failed, OSError, HTTPException) as error:
            log.warning("No update: %s", error)
            machine.toolbox.put("updates", Part(warnings=[f"No update: {error}"]))
        await asyncio.sleep(CHECK_SEC * random.uniform(0.5, 1))
    machine.toolbox.put("updates", Part(warnings=[f"Release {staged} starts when no call or job is running."]))
    quiet = 0
    while quiet < QUIET_POLLS:
        await asyncio.sleep(POLL_SEC)
        quiet = 0 if link.busy or link.trouble else quiet + 1
    log.info("release %s takes over", staged)
    return staged


class _Updater:
    def __init__(self, login: Login, shelf: Shelf) -> None:
        self._login, self._shelf, self._seen = login, shelf, ""

    def stage(self) -> str:
        from services.lib.releases.signed import MAX_RELEASE, verify

        try:
            with self._login.agent().open("GET", "/api/release", None, {"If-None-Match": self._seen}) as response:
                data, tag = response.read(MAX_RELEASE + 1), response.headers.get("etag", "")
        except GatewayError as error:
            if error.status in (304, 404):
                return ""
            raise
        release = verify(data, self._login.release_key)
        if release.version == VERSION:
            self._seen = tag
            return ""
        if not is_newer(release.version, VERSION):
            raise Failed(f"Release {release.version} is older than {VERSION}, which runs here.")
        if self._shelf.is_rejected(release.version):
            raise Failed(f"Release {release.version} did not connect when it was tried here.")
        self._shelf.install_pinned(release.version, release.wheel, release.requirements)
        return release.version
