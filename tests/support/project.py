"""A real open-source project as the root, and a day's work on it."""

import subprocess
import tarfile

import pytest

from tests.support.real_clients import TOOLS
from tests.support.system import need

EDITED = "src/cachetools/keys.py"
OLD, NEW = "Key functions for memoizing decorators.", "Key functions for the memoizing decorators."

WORK = [
    ("list_files", {"depth": 3}),
    ("search_files", {"pattern": "def typedkey"}),
    ("read_file", {"path": EDITED}),
    ("edit_file", {"path": EDITED, "old": OLD, "new": NEW}),
    ("local_shell", {"command": "PYTHONPATH=src python -m pytest -q tests/test_keys.py tests/test_lru.py"}),
    ("local_shell", {"command": "git commit -am 'Mend a docstring'"}),
]


def git(bridge, *words):
    return subprocess.check_output([need("git"), *words], cwd=bridge.root, env=bridge.env, text=True)


def unpack(bridge):
    need("bwrap")
    archive = TOOLS / "projects" / "cachetools-5.5.2.tar.gz"
    if not archive.exists():
        pytest.skip("needs the source of cachetools (run .ci/tools)")
    with tarfile.open(archive) as files:
        for member in files.getmembers()[1:]:
            files.extract(member.replace(name=member.name.partition("/")[2]), bridge.root, filter="data")
    (bridge.user / ".gitconfig").write_text("[user]\nname = Test Owner\nemail = owner@example.test\n")
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Unpack"]):
        git(bridge, *words)
    return bridge


def check_work(bridge, do):
    """`do(steps)` makes the calls and returns their texts."""
    before = (bridge.root / EDITED).read_bytes()
    listed, found, text, _, tested, committed = do(WORK)
    assert "keys.py" in listed and EDITED in found and OLD in text
    assert " passed" in tested and "failed" not in tested, tested
    assert git(bridge, "log", "-1", "--format=%an: %s") == "Test Owner: Mend a docstring\n", committed
    assert NEW in git(bridge, "show", f"HEAD:{EDITED}")
    tools = [tool for tool, _ in WORK]
    assert [each["tool"] for each in bridge.records(kind="result", outcome="ok")][-len(WORK) :] == tools
    shown = bridge.cli("audit", "tail").stdout
    assert all(tool in shown for tool in tools), shown
    bridge.cli("undo")
    assert (bridge.root / EDITED).read_bytes() == before
    bridge.cli("audit", "verify")
