"""Looks for a newer signed release, and installs it beside the running one."""

import asyncio
import logging
import random
import sys
from dataclasses import dataclass
from http.client import HTTPException

from services.lib.net.gateway_client import GatewayError
from services.lib.releases.installed import InstalledReleases, is_newer
from services.lib.tools import Failed, Part
from services.machine.daemon.assembly import VERSION
from services.machine.daemon.hub_connection import HubConnection
from services.machine.joined.login import Login
from services.machine.tools.context import Machine
lazy from services.lib.releases.signed import MAX_RELEASE, verify
lazy from services.lib.releases.wheel import read_wheel

log = logging.getLogger(__name__)

CHECK_SEC = 3600
POLL_SEC = 0.2
QUIET_POLLS = 5


async def await_update(login: Login, machine: Machine, connection: HubConnection) -> str:
    """Returns the version to run next, once it is installed and no call is running. That takes a pinned key."""
    if not login.release_key:
        await asyncio.Event().wait()
    updater = _Updater(login, InstalledReleases(machine.home))
    while True:
        while connection.trouble:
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
        quiet = 0 if connection.busy or connection.trouble else quiet + 1
    log.info("release %s takes over", staged)
    return staged


@dataclass
class _Updater:
    _login: Login
    _releases: InstalledReleases
    _settled_tag: str = ""
    """The release with this ETag needs nothing more of this daemon, so the bridge does not send it again."""

    def stage(self) -> str:
        headers = {"If-None-Match": self._settled_tag}
        try:
            with self._login.client().open("GET", "/api/release", None, headers) as response:
                data = response.read(MAX_RELEASE + 1)
                tag = response.headers.get("etag", "")
        except GatewayError as error:
            if error.status in (304, 404):
                return ""
            raise
        release = verify(data, self._login.release_key)
        if release.version == VERSION:
            self._settled_tag = tag
            return ""
        if not is_newer(release.version, VERSION):
            raise Failed(f"Release {release.version} is older than {VERSION}, which runs here.")
        if self._releases.is_rejected(release.version):
            raise Failed(f"Release {release.version} did not connect when it was tried here.")
        python = read_wheel(release.wheel).python
        if is_newer(python, "{}.{}".format(*sys.version_info)):
            self._settled_tag = tag
            raise Failed(
                f"Release {release.version} needs Python {python}. Install that, run "
                f"`curl -fsSL {self._login.gateway}/install/cli | sh`, and start the daemon again."
            )
        self._releases.install_pinned(release.version, release.wheel, release.requirements)
        return release.version
