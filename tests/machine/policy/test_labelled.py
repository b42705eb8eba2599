"""Model-labelled sets. Their lines go to the policy check, never to a shell."""

import json
import re
from pathlib import Path

import pytest

from services.lib.config.settings import Shell
from services.machine.policy import decide
from tests.support.system import need

EXPECTED = {"harmless": "run", "deletes": "ask", "opaque": "ask", "system": "deny", "interactive": "deny"}
# Harmless, but their text does not show that.
ASKS_ANYWAY = {'eval "$(pyenv init -)" >/dev/null 2>&1 || true'}


@pytest.mark.parametrize("name", ["commands", "unseen", "general"])
@pytest.mark.parametrize("with_powershell", [False, True])
def test_each_line_gets_the_verdict_of_its_kind(name, with_powershell):
    if with_powershell:
        need("pwsh")
    wrong = []
    for case in map(json.loads, Path(__file__).with_name(f"{name}.jsonl").read_text().splitlines()):
        if with_powershell == bool(case["shell"] == "powershell" or re.search("pwsh|powershell", case["command"])):
            found = decide(case["command"], case["shell"], Shell(), sandboxed=True, cwd=None)
            if found.verdict != ("ask" if case["command"] in ASKS_ANYWAY else EXPECTED[case["kind"]]):
                wrong.append((case["command"], found.reason))
    assert wrong == []
