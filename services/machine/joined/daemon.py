"""The daemon of a joined machine, as its keeper runs it."""

import argparse
import asyncio
import json
import logging
import os
import sys
import threading
from pathlib import Path

from services.lib.config.home import home_dir
from services.lib.config.layers import ConfigError
from services.lib.config.live import LiveSettings
from services.lib.config.roots import check_roots
from services.lib.net.gateway_client import GatewayError
from services.lib.runtime.process import EXIT_SEC, run_until_stopped, start_logging
from services.lib.tools import Failed, Part, Refused
from services.machine.daemon.assembly import VERSION, assembled
from services.machine.daemon.hub_connection import Link
from services.machine.joined.instance import DAEMON, EXIT_FOR_GOOD, EXIT_TO_UPDATE, KEEPER, lock_of, write_state
from services.machine.joined.login import DEFAULT_ROOT, DEFAULTS, Login, check_address, find_hub, serving_login
from services.machine.joined.options import add_daemon_options
from services.machine.joined.updates import await_update
from services.machine.tools.context import Machine

log = logging.getLogger("services.machine.joined.daemon")


class Daemon:
    def __init__(self, options: argparse.Namespace, login: Login, settings: LiveSettings) -> None:
        self._options, self._login, self._settings = options, login, settings
        self._hub, self._has_connected = "", False
        self.staged = ""
        """A release that is installed, and should run in place of this one."""

    async def serve(self) -> None:
        _stop_with_keeper()
        machine = Machine(self._options.name, home_dir(), self._settings, joined=True, yolo=self._options.yolo)
        self._describe_offers(machine)
        async with assembled(machine) as link:
            link.capabilities = self._login.offers
            link.on_change = lambda: self._report(link)
            holding = asyncio.create_task(link.hold(self._locate, self._login.key))
            updating = asyncio.create_task(await_update(self._login, machine, link))
            try:
                done, _ = await asyncio.wait([holding, updating], return_when=asyncio.FIRST_COMPLETED)
            finally:
                holding.cancel()
                updating.cancel()
            self.staged = done.pop().result() or ""

    async def _locate(self) -> str:
        try:
            self._hub = await asyncio.to_thread(find_hub, self._login)
        except GatewayError as error:
            if error.status == 401:  # The hub may be out of reach by now, as its tunnel closes with the last such key.
                raise Refused(str(error)) from None
            if not self._hub:
                raise
        check_address(self._hub, self._login.trusted_network or self._options.trust_network)
        return self._hub

    def _report(self, link: Link) -> None:
        self._has_connected |= not link.trouble
        write_state(
            name=self._options.name,
            version=VERSION,
            roots=self._settings.now.files.roots,
            mode=self._settings.now.shell.mode,
            trouble=link.trouble,
            has_connected=self._has_connected,
        )

    def _describe_offers(self, machine: Machine) -> None:
        offers = " and ".join(self._login.offers)

        async def describe(caller: object) -> str:
            return f"It offers only its {offers}." if len(self._login.offers) == 1 else ""

        machine.toolbox.put("joined", Part(facts={"offers": offers}, describe=describe))


def _stop_with_keeper() -> None:
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        if not loop.is_closed():
            loop.call_soon_threadsafe(lambda: task.cancelling() or task.cancel())
        threading.Event().wait(EXIT_SEC)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()


def _settings(roots: list[str] | None) -> LiveSettings:
    if roots:
        os.environ["HAWSER_FILES__ROOTS"] = json.dumps(roots, ensure_ascii=False)
    settings = LiveSettings(DEFAULTS)
    if DEFAULT_ROOT in settings.now.files.roots:
        Path(DEFAULT_ROOT).expanduser().mkdir(exist_ok=True)
    check_roots(settings.now)
    return settings


def main() -> int:
    parser = argparse.ArgumentParser()
    add_daemon_options(parser)
    options = parser.parse_args()
    start_logging(KEEPER, home_dir())
    try:
        with lock_of(DAEMON):  # One whose keeper was killed may still be stopping.
            settings = _settings(options.root)
            daemon = Daemon(options, serving_login(), settings)
            run_until_stopped(daemon.serve, settings.follow)
    except (Failed, ConfigError, GatewayError) as error:
        log.error("Stopped: %s", error)
        write_state(fatal=str(error))
        return EXIT_FOR_GOOD
    if daemon.staged:
        write_state(staged=daemon.staged)
    return EXIT_TO_UPDATE if daemon.staged else 0


if __name__ == "__main__":
    sys.exit(main())
