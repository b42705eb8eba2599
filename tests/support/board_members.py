"""Agents on the board, as tests drive them."""

from concurrent.futures import ThreadPoolExecutor

import uvloop

from services.lib.net.gateway_client import GatewayClient
from tests.support.system import wait_until


def ask(bridge, target, request):
    async def once():
        async with bridge.bus() as bus:
            return await bus.call(target, request, timeout=60)

    return uvloop.run(once())


class Member:
    def __init__(self, bridge, name, key, id):
        self.bridge, self.name, self.key, self.id = bridge, name, key, id
        self.rest = GatewayClient(bridge.url, key).rest

    def __call__(self, tool, **arguments):
        result = self.bridge.call(tool, self.key, **arguments)
        assert not result.failed, result
        return result

    def refused(self, tool, **arguments):
        result = self.bridge.call(tool, self.key, **arguments)
        assert result.failed, result
        return result

    def delegate(self, instruction="Do it", **arguments):
        return self("delegate_task", instruction=instruction, **arguments).split()[0]

    def task(self, id):
        found = self.rest("GET", f"/api/board?id={id}")
        return found["task"] | found["texts"]

    def until(self, id, status):
        return wait_until(lambda: (task := self.task(id))["status"] == status and task, explain=lambda: self.task(id))

    def waiting(self, **arguments):
        """The future result of a `wait_for_work` that has reached the bridge."""

        def waits():
            return len(self.bridge.records(kind="call", tool="wait_for_work", label=self.name))

        before, pool = waits(), ThreadPoolExecutor(1)
        future = pool.submit(self, "wait_for_work", **{"timeout_sec": 100} | arguments)
        pool.shutdown(wait=False)
        wait_until(lambda: waits() > before)
        return future
