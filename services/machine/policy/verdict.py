"""What the policy answers."""

from typing import Literal

import msgspec

ShellKind = Literal["bash", "powershell"]


class Verdict(msgspec.Struct, frozen=True):
    verdict: Literal["run", "ask", "deny"]
    reason: str
    kind: str = ""
    """What "allow the same kind for a while" would allow."""
    unconfined: bool = False
    """Rules under `shell.unconfined` cover the whole line."""
    ssh_argv: tuple[str, ...] | None = None
    """For a plain `ssh HOST COMMAND` to a listed host: what to run, with no shell and outside the sandbox."""
