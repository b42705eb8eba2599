from bus_schema.mcp import PROXY, ServerState, servers_of
from bus_schema.streams import LOCAL, machine_name
from services.lib.bus import Bus, Catalogue, serve_toolbox
from services.lib.bus.locks import take_turns
from services.lib.config.home import home_dir
from services.lib.config.live import LiveSettings
from services.lib.tools import Toolbox
from services.lib.upstreams.host import Host


async def run(settings: LiveSettings) -> None:
    async with Bus.of(settings.now, PROXY) as bus:
        await take_turns(bus, lambda: _serve(bus, settings))


async def _serve(bus: Bus, settings: LiveSettings) -> None:
    toolbox = Toolbox()
    catalogue = await Catalogue(bus).open()
    known = _states(catalogue)
    reserved = _own_names(catalogue)
    host = Host(toolbox, settings, home_dir(), LOCAL, lambda: reserved, catalogue.offers.get(PROXY))

    def follow_catalogue() -> None:
        """Records the servers of joined machines too, which can't write to the bus."""
        nonlocal known, reserved
        if not serving:
            return
        before, known = known, _states(catalogue)
        for target, name in sorted(before.keys() | known.keys()):
            old, new = before.get((target, name)), known.get((target, name))
            if not old or not new or (old.state, old.pid) != (new.state, new.pid):
                outcome, detail = (new.state, new.detail) if new else ("removed", "")
                bus.spawn(bus.record("server", target=target, tool=name, outcome=outcome, detail=detail))
        if (names := _own_names(catalogue)) != reserved:
            reserved = names
            host.publish()

    serving = True
    catalogue.on_change(follow_catalogue)
    try:
        await serve_toolbox(bus, PROXY, toolbox, atomic=False)
    finally:
        serving = False
        await host.close()


def _own_names(catalogue: Catalogue) -> set[str]:
    """A joined machine's names are left out, or it could push a server's tool aside and get its calls."""
    own = (offer for target, offer in catalogue.offers.items() if machine_name(target) in ("", LOCAL))
    return {spec.name for offer in own for spec in offer.tools if not spec.server}


def _states(catalogue: Catalogue) -> dict[tuple[str, str], ServerState]:
    return {(target, state.name): state for target, offer in catalogue.offers.items() for state in servers_of(offer)}
