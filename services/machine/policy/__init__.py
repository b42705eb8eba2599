"""Decides whether a command line runs, asks or is refused. Nothing here runs the line."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

from services.lib.config.settings import Shell
from services.lib.runtime.text import one_line
from services.machine.policy.errors import NeedsProcess
from services.machine.policy.table import ShellKind, Verdict, decide

__all__ = ["ShellKind", "Verdict", "decide", "describe_rules", "judge"]

MAX_ON_LOOP = 1000

# Each shell has its own threads, so that a wait for a parser holds up no file tool, and few large trees exist at once.
_THREADS = {shell: ThreadPoolExecutor(4, f"policy-{shell}") for shell in ("bash", "powershell")}


async def judge(command: str, shell: ShellKind, settings: Shell, *, sandboxed: bool, cwd: Path | None) -> Verdict:
    verdict = partial(decide, command, shell, settings, sandboxed=sandboxed, cwd=cwd)
    if len(command) <= MAX_ON_LOOP:
        with suppress(NeedsProcess):
            return verdict(quick=True)
    return await asyncio.get_running_loop().run_in_executor(_THREADS[shell], verdict)


def describe_rules(settings: Shell, *, sandboxed: bool) -> str:
    """Gives the rules in a few lines, so that an agent need not probe."""
    risky = "ask the owner" if settings.mode in ("auto", "ask") else "are refused"
    unchecked = settings.mode == "blocklist" or (settings.mode == "auto" and sandboxed)
    others = "run" if unchecked else f"{risky}, unless a rule allows them"
    spared = "ignored build folders" + (" and your own work" if settings.mode == "auto" and sandboxed else "")
    text = (
        f"Commands ({settings.mode} mode): those that act on the whole system (sudo) or need a terminal (vim) are "
        f"refused. Those that delete (but for {spared}) or hide what they run (curl | sh) {risky}. "
        f"All others {others}."
    )
    lists = {
        "Allowed": settings.allow,
        "Denied": settings.deny,
        "Outside the sandbox": settings.unconfined,
        "Plain `ssh HOST COMMAND` reaches": settings.ssh_hosts,
    }
    named = " ".join(f"{title}: {one_line(', '.join(rules), 600)}." for title, rules in lists.items() if rules)
    return f"{text}\n{named}".strip()
