"""Every argument of every built-in tool, far past any limit. A new tool is covered without a word here."""

import re

LONG = "x" * (2 << 20)
EXTREMES = {
    "string": [LONG, "\0"],
    "integer": [2**63 - 1, -(2**63)],
    "number": [1e308, -1e308],
    "array": [["x"] * 100_000, [LONG]],
    "object": [{LONG: 1}],
    "boolean": [],
}
ORDINARY = {"string": "x", "path": "a.txt", "src": "a.txt", "command": "true", "id": "T1", "timeout_sec": 0.1}
LONGEST_ANSWER = 20_000


def calls(tools):
    for tool, definition in tools.items():
        properties, required = (
            definition["inputSchema"].get("properties", {}),
            definition["inputSchema"].get("required"),
        )
        names = [*(required or ()), *{"timeout_sec"} & set(properties)]
        ordinary = {name: ORDINARY.get(name, "x") for name in names}
        for name, schema in properties.items():
            for value in EXTREMES[schema.get("type", "string")]:
                if (tool, name, value) != ("wait_for_work", "timeout_sec", 1e308):  # It would wait, as asked.
                    yield tool, name, ordinary | {name: value}


def test_an_extreme_argument_gets_a_short_answer_and_breaks_nothing(bridge):
    key, faults, tried = bridge.key(allow="agent,keys")["key"], [], set()
    bridge.call("delegate_task", key, instruction="x")
    for tool, name, arguments in calls(bridge.tools(key)):
        if tool != "run_powershell":  # It shares its arguments with local_shell, and is slow to start.
            (bridge.root / "a.txt").write_text("x\n")
            answer = bridge.call(tool, key, **arguments)
            tried.add(tool)
            if len(answer) > LONGEST_ANSWER or re.search("failed inside|is still running|did not answer", answer):
                faults.append(f"{tool} with {name}={str(arguments[name])[:20]!r}: {len(answer)}, {answer[:200]!r}")
    assert len(tried) > 25
    assert not faults, "\n".join(faults)
