"""The owner reviews an agent's mixed work on a real project, through a real bridge."""

import json
import os
import pty
import subprocess

import pytest

from tests.support.bridge import HAWSER, Bridge
from tests.support.diffs import files_in, git_apply
from tests.support.project import EDITED, NEW, OLD, unpack

SECRET = "tide-table-7f3a9c"
WORK = [
    ("edit_file", {"path": EDITED, "old": OLD, "new": NEW}),
    ("local_shell", {"command": "git checkout -qb work && git commit -qam 'Mend a docstring'"}),
    ("local_shell", {"command": "sed -i 's/maxsize/limit/g' src/cachetools/*.py && chmod +x setup.py"}),
    ("move_path", {"src": "tests", "dst": "checks"}),
    ("write_file", {"path": "checks/test_lru.py", "content": "# More to come.", "append": True}),
    ("local_shell", {"command": "git mv README.rst README.txt && ln -s README.txt README && gzip -k CHANGELOG.rst"}),
    ("local_shell", {"command": r"sed -i 's/$/\r/' LICENSE; echo 1 > 'notes ü.log'; touch empty"}),
    ("delete_file", {"path": "docs", "recursive": True}),
    ("local_shell", {"command": "git add -A && git commit -qm More"}),
]


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    bridge = unpack(Bridge(tmp_path_factory.mktemp("review")))
    with (bridge.root / ".git/info/exclude").open("a") as exclude:
        exclude.write("*.log\n")
    yield bridge.start()
    bridge.stop()


def piped(bridge, *words):
    return subprocess.check_output([HAWSER, "diff", *words], cwd=bridge.root, env=bridge.env)


def test_git_takes_back_one_agents_work_and_leaves_the_owners(bridge):
    key = bridge.key(label="claude-code")["key"]
    before = files_in(bridge.root)
    for number, (tool, arguments) in enumerate(WORK):
        result = bridge.call(tool, key, **arguments)
        assert "[exit 0; changed " in result or "Undo id" in result, result
        with (bridge.root / "src/cachetools/func.py").open("a") as file:
            file.write(f"# The owner's note {number}\n")
    notes = b"".join(b"# The owner's note %d\n" % number for number in range(len(WORK)))
    before["src/cachetools/func.py"] = (before["src/cachetools/func.py"][0] + notes, False)
    after = files_in(bridge.root)
    patch = piped(bridge, "--key", "claude-code")
    whole = json.loads(piped(bridge, "--key", "claude-code", "--since", "1h", "--json"))
    assert whole["diff"].encode(errors="surrogateescape") == patch and len(whole["calls"]) == len(WORK)
    assert b"renamed   +1 -0         tests/test_lru.py => checks/test_lru.py\n" in piped(
        bridge, "--since", "1h", "--stat"
    )
    assert [each["name"] for each in whole["files"] if each["mode"] == "executable"] == ["setup.py"]
    git_apply(patch, bridge.root, "-R")
    assert files_in(bridge.root) == before
    git_apply(patch, bridge.root)
    assert files_in(bridge.root) == after


def test_a_result_and_its_record_name_the_files(bridge):
    result = bridge.call("local_shell", command="mkdir made; touch made/{1..3} {a..f}.txt; echo >> setup.cfg")
    assert (
        result == "[exit 0; changed made (new, with 3 inside), "
        "a.txt (new), b.txt (new), c.txt (new), d.txt (new) and 3 more]"
    )
    data = bridge.records(kind="result")[-1]["data"]
    assert data["undo"] and data["paths"][-3:] == ["made/2", "made/3", "setup.cfg"]
    result = bridge.call("local_shell", command="mv a.txt z.txt; mkdir more; touch more/{1..3}")
    assert result == "[exit 0; changed more (new, with 3 inside), z.txt (from a.txt)]"
    assert bridge.call("local_shell", command="git status >/dev/null") == "[exit 0]"
    assert "undo" not in bridge.records(kind="result")[-1]["data"]


def test_a_terminal_obeys_nothing_in_a_diff_and_redis_keeps_none_of_it(bridge):
    (bridge.root / "plain\x1b]0;x\a").write_text(f"{SECRET}\n")
    bridge.call("local_shell", command=r"printf '\e[2J\r\n' | tee -a plain* >/dev/null")
    ours, theirs = pty.openpty()
    subprocess.run([HAWSER, "diff"], env=bridge.env | {"NO_COLOR": "1"}, stdout=theirs, stderr=theirs, check=True)
    os.close(theirs)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    assert f" {SECRET}\r\n+\\x1b[2J\\r\r\n" in shown and "\x1b" not in shown and "\a" not in shown
    assert piped(bridge).endswith(b"+\x1b[2J\r\n")
    kept = [path for folder in ("redis", "audit") for path in (bridge.home / folder).rglob("*") if path.is_file()]
    assert kept and not any(SECRET.encode() in path.read_bytes() for path in kept)


def test_a_joined_machine_serves_its_own_diff(bridge, new_machine):
    laptop = new_machine(bridge, {"files": {"access": "read-write"}}).join()
    assert not bridge.call("write_file", machine=laptop.name, path="far.txt", content="far\n").failed
    git_apply(piped(bridge, "--machine", laptop.name), laptop.root, "-R")
    assert files_in(laptop.root) == {}
