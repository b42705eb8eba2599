from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.real_clients import ClaudeCode, Codex
from tests.support.system import wait_until

pytestmark = pytest.mark.serial


def test_claude_code_delegates_to_codex_and_wakes_with_the_result(bridge, member):
    claude = ClaudeCode(bridge).connect(member("claude").key)
    codex = Codex(bridge).connect(member("codex").key)
    delegating = [("delegate_task", {"instruction": "Add 2 and 3"}), ("wait_for_work", {"timeout_sec": 150})]
    working = [
        ("wait_for_work", {}),
        ("take_task", {}),
        ("update_task", {"id": "T1", "status": "done", "result": "It is 5"}),
    ]
    with ThreadPoolExecutor(1) as pool:
        delegator = pool.submit(claude.run, delegating)
        wait_until(lambda: delegator.done() or bridge.records(tool="wait_for_work", label="claude"), 120)
        assert "| Add 2 and 3" in codex.run(working)[1]
        assert "T1 is done, says codex:\n| It is 5" in delegator.result()[1]
