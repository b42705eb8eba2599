"""A joined machine hosts its own servers. The bridge's own machine leaves them to the proxy."""

from services.lib.upstreams.host import Host
from services.machine.tools.context import Machine


async def install(machine: Machine) -> None:
    def reserved() -> set[str]:
        return {spec.name for spec in machine.toolbox.offer("").tools if not spec.server}

    if machine.joined:
        host = Host(machine.toolbox, machine.settings, machine.home, machine.name, reserved)
        machine.cleanup.push_async_callback(host.close)
