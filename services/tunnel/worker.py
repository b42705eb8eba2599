import asyncio
import logging
from contextlib import suppress
from pathlib import Path

from bus_schema.calls import Resync
from bus_schema.keys import KeyList, KeysChanged, KeysUsed, ListKeys
from bus_schema.streams import GATEWAY
from bus_schema.tunnel import TUNNEL, GetTunnel, SetTunnel, TunnelState
from services.lib.bus import Bus, Catalogue, Delivery, serve_toolbox
from services.lib.bus.catalogue import announce, withdraw
from services.lib.bus.locks import take_turns
from services.lib.config.home import write_private
from services.lib.config.live import LiveSettings
from services.lib.config.settings import Settings
from services.lib.config.tunnel_switch import TunnelSwitch, switch_tunnel, tunnel_folder
from services.lib.tools import Failed, Toolbox
from services.tunnel.report import part_of, plans, reconnect_notice, state_of
from services.tunnel.supervisor import TunnelSupervisor

log = logging.getLogger(__name__)

POLL_SEC = 1
FAST_POLL_SEC = 0.1
WITHDRAW_SEC = 1

# The launcher reads the switch first, so every worker that it forks agrees on which position is left from before.
_switch = TunnelSwitch()


def _announced_mark() -> Path:
    return tunnel_folder() / "announced"


def wanted(settings: Settings) -> bool:
    """The worker also runs after a bridge was killed with its tunnel up, to withdraw the address."""
    return _switch.position() is not None or settings.tunnel.enabled or _announced_mark().exists()


async def run(settings: LiveSettings) -> None:
    _switch.position()
    async with Bus.of(settings.now, TUNNEL) as bus:
        await take_turns(bus, lambda: _Tunnels(bus, settings).run())


class _Tunnels:
    def __init__(self, bus: Bus, settings: LiveSettings) -> None:
        self._bus = bus
        self._settings = settings
        self._toolbox = Toolbox()
        self._gateway = TunnelSupervisor("gateway")
        self._hub = TunnelSupervisor("hub")
        self._keys: KeyList | None = None
        self._state = TunnelState("starting")
        self._reconciling = asyncio.Lock()
        self._wake = asyncio.Event()
        self._keys_stale = asyncio.Event()
        self._toolbox.on(GetTunnel, self._get)
        self._toolbox.on(SetTunnel, self._set)

    @property
    def _on(self) -> bool:
        position = _switch.position()
        return self._settings.now.tunnel.enabled if position is None else position

    async def run(self) -> None:
        bus = self._bus
        listening = [bus.on(kind, lambda _: self._keys_stale.set()) for kind in (KeysChanged, Resync)]
        listening.append(bus.on(KeysUsed, self._on_keys_used))
        try:
            await self._reconcile()  # An adopted tunnel's address is never announced as missing.
            catalogue = await Catalogue(bus).open()
            # A gateway that took this worker for dead has withdrawn its offer.
            catalogue.on_change(lambda: None if TUNNEL in catalogue.offers else self._toolbox.changed.set())
            async with asyncio.TaskGroup() as group:
                group.create_task(serve_toolbox(bus, TUNNEL, self._toolbox))
                group.create_task(self._follow_keys())
                while True:
                    with suppress(TimeoutError):
                        async with asyncio.timeout(FAST_POLL_SEC if self._state.state == "starting" else POLL_SEC):
                            await self._wake.wait()
                    self._wake.clear()
                    await self._reconcile()
                    if not self._on and not self._toolbox.changed.is_set():
                        _announced_mark().unlink(missing_ok=True)
        finally:
            for subscription in listening:
                subscription.close()
            await asyncio.gather(self._gateway.stop(), self._hub.stop(), self._withdraw())

    async def _reconcile(self) -> None:
        async with self._reconciling:
            settings = self._settings.now
            on = self._on
            if on and not _announced_mark().exists():
                with suppress(OSError):
                    write_private(_announced_mark(), b"")
            # Until the gateway says which keys there are, a hub's tunnel stays as it was.
            has_machines = any(key.offers for key in self._keys.keys) if self._keys else bool(self._hub.process)
            to_gateway, to_hub = plans(settings, has_machines) if on else (None, None)
            await asyncio.gather(self._gateway.reconcile(to_gateway), self._hub.reconcile(to_hub))
            state = state_of(settings, self._gateway, self._hub, self._keys or KeyList()) if on else TunnelState("off")
            if state != self._state or not self._toolbox.offer(TUNNEL).extras:
                self._log_change(self._state, state)
                self._state = state
                self._toolbox.put(TUNNEL, part_of(state))

    def _log_change(self, before: TunnelState, state: TunnelState) -> None:
        if state.problem and state.problem != before.problem:
            log.warning("%s", state.problem)
        if (state.gateway, state.hub) != (before.gateway, before.hub):
            self._keys_stale.set()
            addresses = {"gateway": state.gateway, "hub": state.hub}
            self._bus.spawn(self._bus.record("tunnel", outcome=state.state, detail=state.gateway, data=addresses))
        if set(state.stranded) - set(before.stranded):
            log.warning("%s It is now %s/mcp", reconnect_notice(state), state.gateway)

    def _on_keys_used(self, used: KeysUsed) -> None:
        if any(id in name for name in self._state.stranded for id in used.ids):
            self._keys_stale.set()

    async def _follow_keys(self) -> None:
        while True:
            self._keys_stale.clear()
            try:
                self._keys = await self._bus.call(GATEWAY, ListKeys())
            except Failed:
                await asyncio.sleep(POLL_SEC)
            else:
                self._wake.set()
                await self._keys_stale.wait()

    async def _get(self, request: GetTunnel | SetTunnel, call: Delivery) -> TunnelState:
        await self._reconcile()
        with suppress(TimeoutError):
            async with asyncio.timeout(request.wait_sec):
                while self._state.state == "starting" or (self._on and not self._keys):
                    await asyncio.sleep(FAST_POLL_SEC / 2)
        await self._reconcile()
        announce(self._bus, call.step, self._toolbox.offer(TUNNEL))  # Whoever gets the answer finds it announced.
        return self._state

    async def _set(self, request: SetTunnel, call: Delivery) -> TunnelState:
        switch_tunnel(request.running)
        return await self._get(request, call)

    async def _withdraw(self) -> None:
        step = self._bus.step()
        withdraw(self._bus, step, TUNNEL)
        with suppress(Failed):
            await self._bus.commit(step, WITHDRAW_SEC)
            _announced_mark().unlink(missing_ok=True)
