"""Keeps one tunnel as planned: starts it, watches it, and starts it again."""

import time

from services.lib.runtime.backoff import Backoff
from services.lib.tools import Failed
from services.tunnel.cloudflared import Cloudflared, Plan

MISSING_DELAY_SEC = 2
SLOW_SEC = 25
LOST_SEC = 300
"""cloudflared retries for ever, also for a quick tunnel that Cloudflare has dropped meanwhile."""


class TunnelSupervisor:
    def __init__(self, name: str) -> None:
        self._name = name
        self.process = Cloudflared.adopt(name)
        self._started = self._connected = time.monotonic()
        # Cloudflare limits how often quick tunnels are made.
        self._backoff = Backoff(first_sec=0.5, longest_sec=60, steady_sec=30)
        self._due = 0.0
        self._plan: Plan | None = None
        self.address = ""  # a quick tunnel's
        self.ready = False
        self.problem = ""

    async def reconcile(self, plan: Plan | None) -> None:
        """Brings the process in line with the plan. Without a plan, no tunnel runs."""
        if plan != self._plan:
            self._plan = plan
            self._due = 0
            self._backoff.reset()
            self.problem = ""
        if self.process and not self.process.follows(plan):
            await self.stop()
        elif self.process and plan:
            await self._watch(self.process, plan)
        if plan and not self.process and time.monotonic() >= self._due:
            try:
                self.process = Cloudflared.start(self._name, plan)
                self._started = self._connected = time.monotonic()
                self.problem = self.problem if self._backoff.delay_sec else ""
            except (Failed, OSError) as error:
                self.problem = str(error)
                self._due = time.monotonic() + MISSING_DELAY_SEC

    async def _watch(self, process: Cloudflared, plan: Plan) -> None:
        now = time.monotonic()
        if not process.is_running():
            return await self._retry(f"cloudflared ended: {process.last_log_line()}. It is started again.")
        self.ready = await process.is_ready()
        if self.ready and not plan.token and not self.address:
            self.address = await process.quick_address()
            self.ready = bool(self.address)
        if self.ready:
            self._connected = now
            self.problem = ""
        elif now - self._connected > LOST_SEC:
            await self._retry("cloudflared could not connect for five minutes. It is started again.")
        elif now - self._connected > SLOW_SEC:
            self.problem = "cloudflared has no connection to Cloudflare. Check the network, and outbound port 7844."

    async def _retry(self, problem: str) -> None:
        self._due = time.monotonic() + self._backoff.next_delay(self._connected - self._started)
        self.problem = problem
        await self.stop()

    async def stop(self) -> None:
        self.address = ""
        self.ready = False
        if self.process:
            await self.process.stop()
            self.process = None
