import asyncio

from bus_schema.audit import AUDIT, AuditCounts, AuditPage, CountAudit, SearchAudit
from services.audit.counts import Counts
from services.audit.files import audit_dir
from services.audit.search import page
from services.audit.writer import Writer
from services.lib.bus import Bus, serve_toolbox
from services.lib.bus.locks import take_turns
from services.lib.config.live import LiveSettings
from services.lib.tools import Call, Toolbox


async def run(settings: LiveSettings) -> None:
    toolbox = Toolbox()
    counts = Counts()
    searching = asyncio.Semaphore(2)  # The other threads are left for the writer.

    async def search(query: SearchAudit, call: Call) -> AuditPage:
        async with searching:
            return await asyncio.to_thread(page, audit_dir(), query)

    async def count(request: CountAudit, call: Call) -> AuditCounts:
        return counts.now()

    async def work() -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(Writer(bus, settings, counts).run())
            group.create_task(serve_toolbox(bus, AUDIT, toolbox))

    toolbox.on(SearchAudit, search)
    toolbox.on(CountAudit, count)
    async with Bus.of(settings.now, AUDIT) as bus:
        await take_turns(bus, work)
