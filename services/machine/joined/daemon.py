"""The daemon of a joined machine, as its supervisor runs it."""

import argparse
import asyncio
import json
import logging
import os
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

from services.lib.config.home import home_dir
from services.lib.config.layers import ConfigError
from services.lib.config.live import LiveSettings
from services.lib.config.roots import check_roots
from services.lib.net.gateway_client import GatewayError
from services.lib.runtime.process import EXIT_SEC, run_until_stopped, start_logging
from services.lib.tools import Failed, Part, Refused
from services.machine.daemon.assembly import VERSION, assembled
from services.machine.joined.instance import DAEMON, EXIT_FATAL, EXIT_TO_UPDATE, SUPERVISOR, lock_of, write_state
from services.machine.joined.login import DEFAULT_ROOT, DEFAULTS, Login, check_address, find_hub, serving_login
from services.machine.joined.updates import await_update
from services.machine.tools.context import Machine

log = logging.getLogger(__name__)


@dataclass
class _Daemon:
    _options: argparse.Namespace
    _login: Login
    _settings: LiveSettings
    _hub: str = ""
    _has_connected: bool = False
    staged: str = ""
    """This release is installed, and should run in place of the present one."""

    async def serve(self) -> None:
        _stop_with_supervisor()
        machine = Machine(self._options.name, home_dir(), self._settings, joined=True, yolo=self._options.yolo)
        self._describe_offers(machine)
        async with assembled(machine) as connection:
            connection.capabilities = self._login.offers
            connection.on_change = lambda: self._report(connection.trouble)
            machine.tasks.supervise(connection.hold(self._locate, self._login.key))
            self.staged = await await_update(self._login, machine, connection)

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

    def _report(self, trouble: str) -> None:
        self._has_connected |= not trouble
        write_state(
            name=self._options.name,
            version=VERSION,
            roots=self._settings.now.files.roots,
            mode=self._settings.now.shell.mode,
            trouble=trouble,
            has_connected=self._has_connected,
        )

    def _describe_offers(self, machine: Machine) -> None:
        offers = " and ".join(self._login.offers)

        async def describe(caller: object) -> str:
            return f"It offers only its {offers}." if len(self._login.offers) == 1 else ""

        machine.toolbox.put("joined", Part(facts={"offers": offers}, describe=describe))


def _stop_with_supervisor() -> None:
    """The supervisor holds the other end of stdin, which closes when it dies or wants this process to stop."""
    task = asyncio.current_task()
    assert task

    def cancel_once() -> None:
        if not task.cancelling():
            task.cancel()

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        if not task.get_loop().is_closed():
            task.get_loop().call_soon_threadsafe(cancel_once)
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


def run(options: argparse.Namespace) -> int:
    """Returns the exit code, which tells the supervisor what to do next."""
    start_logging(SUPERVISOR, home_dir())
    try:
        with lock_of(DAEMON):  # A daemon whose supervisor was killed may still be stopping.
            settings = _settings(options.root)
            daemon = _Daemon(options, serving_login(), settings)
            run_until_stopped(daemon.serve, settings.follow)
    except (Failed, ConfigError, GatewayError) as error:
        log.error("Stopped: %s", error)
        write_state(fatal=str(error))
        return EXIT_FATAL
    if daemon.staged:
        write_state(staged=daemon.staged)
        return EXIT_TO_UPDATE
    return 0
