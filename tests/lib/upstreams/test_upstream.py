"""A fault in the work that one server needs restarts that server."""

import asyncio
from contextlib import asynccontextmanager

import msgspec

from services.lib.config.servers import Server
from services.lib.runtime.tasks import Tasks
from services.lib.upstreams import upstream as module
from services.lib.upstreams.upstream import Upstream
from tests.mcp_proxy.support import fixture


@asynccontextmanager
async def running(folder, on_change):
    upstream = Upstream(msgspec.convert(fixture("s", "unruly"), Server), folder, on_change, None)
    async with asyncio.timeout(60), Tasks() as tasks:
        tasks.supervise(upstream.run())
        yield upstream


async def test_a_crash_while_listing_again_restarts_the_server(tmp_path, monkeypatch):
    def crash(*_):
        monkeypatch.undo()
        raise RuntimeError("a bug")

    async with running(tmp_path, lambda: None) as upstream:
        first = await upstream.connected()
        monkeypatch.setattr(module, "with_tools", crash)
        await upstream.refresh(restart=False)
        assert first.lost.done()
        assert await upstream.connected() is not first
        assert "a bug" in upstream.detail


async def test_a_listener_that_fails_does_not_end_the_restarts(tmp_path):
    def crash():
        raise RuntimeError("a bug")

    async with running(tmp_path, crash) as upstream:
        first = await upstream.connected()
        await upstream.refresh(restart=True)
        assert await upstream.connected() is not first
