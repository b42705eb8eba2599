"""Keeps one tunnel as planned: starts it, watches it, and starts it again."""

import time

from services.lib.tools import Failed
from services.tunnel.cloudflared import Cloudflared, Plan

FIRST_DELAY_SEC = 0.5
LONGEST_DELAY_SEC = 60  # Cloudflare limits how often quick tunnels are made.
MISSING_DELAY_SEC = 2
STEADY_SEC = 30
SLOW_SEC = 25
LOST_SEC = 300
"""cloudflared retries for ever, also for a quick tunnel that Cloudflare has dropped meanwhile."""


class Keeper:
    def __init__(self, name: str) -> None:
        self._name, self._process = name, Cloudflared.adopt(name)
        self._started = self._connected = time.monotonic()
        self._due = self._delay = 0.0
        self._plan: Plan | None = None
        self.address = ""  # a quick tunnel's
        self.ready = False
        self.problem = ""

    @property
    def has_process(self) -> bool:
        return self._process is not None

    async def tend(self, plan: Plan | None) -> None:
        """One look, and what follows from it. Without a plan, no tunnel runs."""
        if plan != self._plan:
            self._plan, self._due, self._delay, self.problem = plan, 0, 0, ""
        if self._process and not self._process.follows(plan):
            await self.stop()
        elif self._process and plan:
            await self._watch(self._process, plan)
        if plan and not self._process and time.monotonic() >= self._due:
            try:
                self._process = Cloudflared.start(self._name, plan)
                self._started = self._connected = time.monotonic()
                self.problem = self.problem if self._delay else ""
            except (Failed, OSError) as error:
                self.problem, self._due = str(error), time.monotonic() + MISSING_DELAY_SEC

    async def _watch(self, process: Cloudflared, plan: Plan) -> None:
        now = time.monotonic()
        if not process.is_running():
            return await self._retry(f"cloudflared ended: {process.last_words()}. It is started again.")
        self.ready = await process.is_ready()
        if self.ready and not plan.token and not self.address:
            self.address = await process.quick_address()
            self.ready = bool(self.address)
        if self.ready:
            self._connected, self.problem = now, ""
        elif now - self._connected > LOST_SEC:
            await self._retry("cloudflared could not connect for five minutes. It is started again.")
        elif now - self._connected > SLOW_SEC:
            self.problem = "cloudflared has no connection to Cloudflare. Check the network, and outbound port 7844."

    async def _retry(self, problem: str) -> None:
        steady = self._connected - self._started > STEADY_SEC
        self._delay = 0 if steady else min(max(2 * self._delay, FIRST_DELAY_SEC), LONGEST_DELAY_SEC)
        self._due, self.problem = time.monotonic() + self._delay, problem
        await self.stop()

    async def stop(self) -> None:
        self.address, self.ready = "", False
        if self._process:
            await self._process.stop()
            self._process = None
