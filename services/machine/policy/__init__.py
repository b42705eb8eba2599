"""Decides whether a command line runs, asks or is refused. Nothing here runs the line."""

from pathlib import Path

from services.config.settings import Shell
from services.machine.policy.verdict import ShellKind, Verdict

__all__ = ["ShellKind", "Verdict", "describe_rules", "judge"]


async def judge(command: str, shell: ShellKind, settings: Shell, *, sandboxed: bool, cwd: Path | None) -> Verdict:
    if settings.mode == "auto" and sandboxed:
        return Verdict("run", "It runs in the sandbox.", command)
    return Verdict("ask", "The owner must approve it.", command)


def describe_rules(settings: Shell, *, sandboxed: bool) -> str:
    return f"Policy: {settings.mode}."
