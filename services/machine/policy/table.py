"""The verdict table: the first row that fits decides."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import msgspec

from services.lib.config.settings import Shell
from services.lib.runtime.text import one_line
from services.machine.policy import ssh
from services.machine.policy.errors import TooBig
from services.machine.policy.kinds import kind_of
from services.machine.policy.programs import is_listed
from services.machine.policy.readers import only_reads
from services.machine.policy.rebuilt import exempt_rebuilt
from services.machine.policy.rules import BadRule, Rule, fold, read_rules
from services.machine.policy.syntax import HOLE, shown
from services.machine.policy.trace import Step, Trace

ShellKind = Literal["bash", "powershell"]

MAX_LINE = 256 << 10

_EFFECTS = {
    "system": "acts on the whole system",
    "interactive": "needs a terminal",
    "deletes": "deletes",
    "opaque": "hides what it runs",
}
_ADVICE = {
    "system": "No setting or approval allows that: ask the owner to run it by hand.",
    "interactive": "Use a form that asks nothing (git commit -m, python -c, top -bn1, cat), or edit_file to edit.",
    "deletes": "For files in the roots, delete_file does that in a way that can be undone.",
    "opaque": "Write the command out in full, so that it can be checked.",
}


class Verdict(msgspec.Struct, frozen=True):
    verdict: Literal["run", "ask", "deny"]
    reason: str
    kind: str = ""
    """This is what "allow the same kind for a while" would allow."""
    unconfined: bool = False
    """Rules under `shell.unconfined` cover the whole line."""
    ssh_argv: tuple[str, ...] | None = None
    """A plain `ssh HOST COMMAND` to a listed host runs as this, with no shell and outside the sandbox."""
    only_reads: bool = False
    """The line is known to change no file."""


def decide(
    line: str, shell: ShellKind, settings: Shell, *, sandboxed: bool, cwd: Path | None, quick: bool = False
) -> Verdict:
    """With `quick`, raises NeedsProcess rather than start a process."""
    if HOLE in line:
        return Verdict("deny", "The line holds a NUL character, which no shell can be given. Take it out.")
    trace = Trace(quick)
    try:
        if len(line) > MAX_LINE or len(line.encode(errors="replace")) > MAX_LINE:
            raise TooBig(f"it is over {MAX_LINE >> 10} KiB")
        trace.follow(line, shell)
        if cwd:
            exempt_rebuilt(trace, cwd)
        verdict = _look_up(trace, line, shell, settings, sandboxed)
        return msgspec.structs.replace(verdict, only_reads=shell == "bash" and only_reads(trace))
    except (TooBig, RecursionError) as error:
        why = error if isinstance(error, TooBig) else "it is nested too deeply"
        return Verdict("deny", f"The line is too large to check: {why}. Split it up, or write files with write_file.")
    except BadRule as error:
        return Verdict("deny", f"No command runs until the owner mends the `shell` settings: {error}.")
    except ssh.BadOption as option:
        return Verdict(
            "deny",
            f"ssh to a listed host may not be given `{one_line(str(option))}`: options that could run a local command, "
            "forward anything or change the host are refused. Leave it out.",
        )


def _look_up(trace: Trace, line: str, shell: ShellKind, settings: Shell, sandboxed: bool) -> Verdict:
    allow, deny, unconfined = (read_rules(each, shell) for each in (settings.allow, settings.deny, settings.unconfined))
    steps = trace.steps
    if shell == "powershell":
        steps = [step if step.outer else replace(step, words=fold(step.words)) for step in steps]
    for step in steps:
        if rule := next((rule for rule in deny if rule.catches(step.words)), None):
            why = f"matches the rule `{rule.text}` under shell.deny. No approval lifts that: find another way."
            return Verdict("deny", f"{_quoted(step)} {why}")
        if step.danger in ("system", "interactive"):
            return Verdict("deny", f"{_describe_danger(step)} {_ADVICE[step.danger]}")

    own = [step for step in steps if not step.outer]
    argv = ssh.vetted(own[0].words, settings.ssh_hosts) if trace.plain and len(own) == 1 else None
    if argv:
        steps = [replace(step, transparent=True) if step is own[0] else step for step in steps]
    leaves = bool(steps) and trace.plain and not trace.assigned and all(_is_covered(each, unconfined) for each in steps)
    kind = kind_of(trace, line)

    def ask(why: str) -> Verdict:
        return Verdict("ask", f"{why} The owner must approve it.", kind, leaves, argv)

    for step in steps:
        if step.danger and not _is_covered(step, allow):
            if settings.mode in ("auto", "ask"):
                return ask(_describe_danger(step))
            why = f"In {settings.mode} mode that needs a rule under shell.allow for this very form."
            return Verdict("deny", f"{_describe_danger(step)} {why} {_ADVICE[step.danger]}")

    gap = _allow_gap(trace, steps, allow, sandboxed)
    if not gap:
        return Verdict("run", "Rules under shell.allow cover the whole line.", kind, leaves, argv)
    if settings.mode == "allowlist":
        return Verdict("deny", f"{gap} In allowlist mode nothing else runs: get_status shows the rules.")
    if settings.mode == "ask":
        return ask(gap)
    if settings.mode == "auto" and not sandboxed:
        return ask(f"No sandbox is in force on this machine. {gap}")
    return Verdict("run", "No rule stands against it.", kind, leaves, argv)


def _is_covered(step: Step, rules: list[Rule]) -> bool:
    return any(rule.covers(step) for rule in rules)


def _allow_gap(trace: Trace, steps: list[Step], allow: list[Rule], sandboxed: bool) -> str:
    """Says why the `allow` rules don't cover the whole line, or returns "" if they do."""
    for step in steps:
        if not step.transparent and not _is_covered(step, allow):
            return f"No rule under shell.allow covers {_quoted(step)}."
    for name in trace.assigned:
        if is_listed(name, "steering_variables"):
            return f"The line sets {name}, which can change what an allowed program runs."
    if trace.written and not sandboxed:
        return f"The line writes to `{one_line(shown(tuple(trace.written)))}`, which shell.allow does not cover."
    return "" if steps else "The line holds no command that a rule under shell.allow covers."


def _quoted(step: Step) -> str:
    return f"`{one_line(shown(step.words), 80)}`"


def _describe_danger(step: Step) -> str:
    within = f" (run by `{one_line(shown(step.outer[0][:1]), 30)}`)" if step.outer else ""
    note = f": {one_line(step.note, 200)}" if step.note else ""
    return f"{_quoted(step)}{within} {_EFFECTS[step.danger or '']}{note}."
