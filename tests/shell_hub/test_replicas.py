import os
import signal

import pytest

from bus_schema.keys import CreateKey
from bus_schema.streams import GATEWAY
from services.lib.bus import Catalogue
from tests.support.scripted_machine import scripted_machine, second_hub
from tests.support.system import eventually

pytestmark = pytest.mark.serial


async def test_a_hub_that_was_taken_for_dead_lists_its_machines_again(bridge):
    async with bridge.bus() as bus:
        catalogue, key = await Catalogue(bus).open(), await bus.call(GATEWAY, CreateKey("idle", offers=("files",)))

        def online(name):
            return (offer := catalogue.offers.get(f"machine:{name}")) and offer.presence.online

        (first_hub,) = await eventually(lambda: bus.read("KEYS", "hawser:shell_hub:alive:*"))
        frozen = bridge.pid("shell_hub")
        with second_hub(bridge) as port:
            async with scripted_machine(bridge.hub_port, key.secret, "one"), scripted_machine(port, key.secret, "two"):
                await eventually(lambda: online("one") and online("two"))
                os.kill(frozen, signal.SIGSTOP)
                try:
                    await bus.read("DEL", first_hub)  # As it would lapse in a while.
                    await eventually(lambda: not online("one"))
                finally:
                    os.kill(frozen, signal.SIGCONT)
                await eventually(lambda: online("one"))
                assert not bridge.records(target="machine:two", outcome="left")
