"""Keeps git's settings up to date for a sandbox that has neither mounts nor a signer, as on macOS."""

import asyncio
from dataclasses import dataclass

from services.machine.sandbox.git.settings import GivenSettings
from services.machine.sandbox.launch import Executor, ExitStatus, Launch
from services.machine.sandbox.layout import Layout


@dataclass
class WithGitSettings:
    inner: Executor
    layout: Layout
    settings: GivenSettings

    @property
    def is_usable(self) -> bool:
        return self.inner.is_usable

    async def run(self, launch: Launch) -> ExitStatus:
        if self.settings.is_stale:
            await asyncio.to_thread(self.settings.write)
        launch.notes += self.settings.notes(launch.text, self.layout.shows)
        return await self.inner.run(launch)

    def close(self) -> None:
        self.inner.close()
