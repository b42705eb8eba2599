"""Limits of docs/limits.md that a tool's argument meets: taken at the edge, and refused one past it."""

import pytest

KIB, MIB = 1 << 10, 1 << 20


@pytest.fixture(scope="module", autouse=True)
def task(bridge):
    bridge.call("delegate_task", instruction="first")


def x(count):
    return "x" * count


@pytest.mark.parametrize(
    ("tool", "edge", "arguments"),
    [
        ("delegate_task", MIB, lambda n: {"instruction": x(n)}),
        ("delegate_task", MIB, lambda n: {"instruction": "x", "context": x(n)}),
        ("delegate_task", 1000, lambda n: {"instruction": "x", "priority": n}),
        ("delegate_task", 1000, lambda n: {"instruction": "x", "priority": -n}),
        ("delegate_task", 64, lambda n: {"instruction": "x", "to": x(n)}),
        ("update_task", 16 * KIB, lambda n: {"id": "T1", "note": x(n)}),
        ("send_message", 64 * KIB, lambda n: {"to": "owner", "text": x(n)}),
        ("list_files", 32, lambda n: {"depth": n}),
        ("list_files", 4096, lambda n: {"path": "." + "/" * (n - 1)}),
        ("search_files", 8000, lambda n: {"pattern": x(n)}),
        ("search_files", 8, lambda n: {"glob": "*x" * n}),
        ("search_files", 64, lambda n: {"glob": "{" + ",".join(map(str, range(n))) + "}"}),
        ("local_shell", 128_000, lambda n: {"command": "true " + x(n - 5)}),
        ("local_shell", 7 * 86400, lambda n: {"command": "true", "timeout_sec": n}),
        ("local_shell", 2000, lambda n: {"command": "true;" * n}),
    ],
)
def test_an_argument(bridge, tool, edge, arguments):
    within, past = bridge.call(tool, **arguments(edge)), bridge.call(tool, **arguments(edge + 1))
    assert not within.failed, within[:300]
    assert past.failed and "failed inside" not in past, past[:300]


@pytest.mark.parametrize(
    ("tool", "start", "edge", "arguments"),
    [
        ("read_file", b"\x89PNG\r\n\x1a\n", 5 * MIB, {"path": "large.png"}),
        ("read_file", "text\n".encode("utf-16"), 64 * MIB, {"path": "large.txt"}),
        ("edit_file", b"text\n", 64 * MIB, {"path": "large.txt", "old": "text", "new": "word"}),
    ],
)
def test_a_file(bridge, tool, start, edge, arguments):
    with (bridge.root / arguments["path"]).open("wb") as file:
        file.write(start + b"ab" * 100_000)
        file.truncate(edge + 2)
    past = bridge.call(tool, **arguments)
    (bridge.root / arguments["path"]).unlink()
    assert past.failed and f"{edge >> 20} MiB" in past, past[:300]
