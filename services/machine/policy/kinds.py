"""What "allow the same kind for a while" allows."""

import re

from services.lib.runtime.text import one_line
from services.lib.tools.call import digest
from services.machine.policy.options import arguments_of
from services.machine.policy.programs import is_listed
from services.machine.policy.syntax import shown
from services.machine.policy.trace import Step, Trace

MAX_KIND = 120

_BELOW_HERE = re.compile(r"(?!.*\.\.)(\./)?\w[\w./@ -]*")


def kind_of(trace: Trace, line: str) -> str:
    """Names every program of the line, with its subcommand. Where that says too little, the kind is this very line."""
    kinds = [_kind(step) for step in trace.steps]
    steers = any(is_listed(name, "steering_variables") for name in trace.assigned)
    text = ", ".join(sorted({*filter(None, kinds), *(f"> {path}" for path in trace.written)}))
    if steers or None in kinds or not 0 < len(text) <= MAX_KIND or "\0" in text:
        return f"exactly `{one_line(line, 60)}` ({digest(line)})"
    return text


def _kind(step: Step) -> str | None:
    arguments = arguments_of(step.words)
    if step.danger == "opaque" or step.runs_code or is_listed(step.program, "allowed_one_by_one"):
        return None
    if step.danger:
        # `rm a` stands for `rm b`, but not for `rm -r b`, `rm *` or `rm ../b`.
        if step.outer or not all(map(_BELOW_HERE.fullmatch, arguments.operands)):
            return None
        return shown(tuple(dict.fromkeys((step.words[0], *step.form[1:], *arguments.spelled))))
    if is_listed(step.program, "with_subcommands"):
        return shown(step.words[:2]) if arguments.operands[:1] == list(step.words[1:2]) else None
    return step.words[0]
