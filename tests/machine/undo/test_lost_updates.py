"""What somebody else saves is never lost to a file tool's write."""

import os
import random
import subprocess
import sys
import threading

import pytest

from bus_schema.base import AGENT_GRANTS, Caller
from services.machine.fs import text, updates
from services.machine.undo import last_read
from tests.support.file_fixtures import AGENT

OTHER = Caller("k_two", "two", AGENT_GRANTS)
SAVING = """
import select, sys
count = 0
while not select.select([sys.stdin], [], [], 0.004)[0]:
    with open(sys.argv[1], "a") as file:
        file.write(f"save {count}\\n")
    count += 1
print(count)
"""


async def test_l5_each_save_during_edits_is_kept(project):
    file = project.put("notes", "edit 0;\n")
    done = 0
    command = [sys.executable, "-c", SAVING, file]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        while done < 100 or file.read_text().count("\n") < 50:
            said = await project("edit_file", path="notes", old=f"edit {done};", new=f"edit {done + 1};")
            if "conflict" in said:
                continue
            assert said.outcome == "ok" or "Nothing" in said
            done += said.outcome == "ok"
        saves = int(owner.communicate()[0])
    lines = {line for each in project.root.iterdir() for line in each.read_text().splitlines()}
    assert {f"save {number}" for number in range(saves)} <= lines
    assert file.read_text().startswith(f"edit {done};")


def append(file):
    with file.open("a") as opened:
        opened.write("owner\n")


def overwrite(file):
    times = file.stat().st_atime_ns, file.stat().st_mtime_ns
    file.write_text("one\nown\n")
    os.utime(file, ns=times)


def rename_over(file):
    file.with_name("draft").write_text("one\nowner\n")
    file.with_name("draft").replace(file)


def at_the_rename(monkeypatch, *saves):
    """Each save lands in the last instant before one rename."""
    rename, waiting = updates._rename, list(saves)

    def save_then_rename(*args, **options):
        if waiting:
            waiting.pop(0)()
        return rename(*args, **options)

    monkeypatch.setattr(updates, "_rename", save_then_rename)


@pytest.mark.parametrize("save", [append, overwrite, rename_over])
async def test_l5_a_save_in_the_last_instant_is_kept(project, monkeypatch, save):
    file = project.put("f", "one\ntwo\n")
    at_the_rename(monkeypatch, lambda: save(file))
    await project.ok("edit_file", path="f", old="one", new="1")
    assert file.read_text().startswith("1\n") and "own" in file.read_text()
    assert os.listdir(project.root) == ["f"]
    await project.undo()
    assert file.read_text().startswith("one\n") and "own" in file.read_text()


@pytest.mark.parametrize("exists", [True, False])
async def test_l5_a_write_gives_way_to_a_save(project, monkeypatch, exists):
    file = project.put("f", "one\n") if exists else project.root / "f"
    at_the_rename(monkeypatch, lambda: append(file))
    assert "changed by something else" in await project("write_file", path="f", content="agent")
    assert file.read_text().endswith("owner\n") and os.listdir(project.root) == ["f"]


async def test_l5_saves_on_both_sides_of_the_rename_are_both_kept(project, monkeypatch):
    file = project.put("f", "one\n")
    at_the_rename(monkeypatch, lambda: append(file), lambda: file.write_text("later"))
    said = await project("edit_file", path="f", old="one", new="1")
    (beside,) = project.root.glob("f.conflict-*")
    assert beside.name in said and (file.read_text(), beside.read_text()) == ("one\nowner\n", "later")


async def test_a_disk_that_can_not_exchange_names_is_still_written(project, monkeypatch):
    monkeypatch.setattr(updates, "_rename", lambda *args, **options: False)
    monkeypatch.setattr(updates, "has_writers", lambda descriptor: True)
    await project.ok("write_file", path="f", content="one")
    await project.ok("edit_file", path="f", old="one", new="two")
    assert (project.root / "f").read_text() == "two" and os.listdir(project.root) == ["f"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("lines", [1, 300_000])
async def test_l6_a_logger_and_an_append_both_go_on(project, encoding, lines):
    log = project.put("app.log", ("old\r\n" * lines).encode(encoding))
    with log.open("a", encoding=encoding, newline="") as logger:
        await project.ok("write_file", path="app.log", content="agént\n", append=True)
        logger.write("logger\r\n")
    assert log.read_bytes() == ("old\r\n" * lines + "agént\r\nlogger\r\n").encode(encoding)


async def test_l6_appends_beside_a_busy_logger_are_never_refused(project):
    log, stop = project.put("app.log", "start\n"), threading.Event()

    def write_lines():
        with log.open("ab", buffering=0) as file:
            while not stop.wait(0.0002):
                file.write(b"logger\n")

    logger = threading.Thread(target=write_lines)
    logger.start()
    try:
        for _ in range(20):
            await project.ok("write_file", path="app.log", content="agent\n", append=True)
    finally:
        stop.set()
        logger.join()
    assert log.read_text().count("agent\n") == 20


async def test_l6_a_file_that_is_open_for_writing_is_not_swapped(project):
    log = project.put("app.log", "old\n")
    with log.open("a") as logger:
        assert f"(process {os.getpid()})" in await project("edit_file", path="app.log", old="old", new="new")
        assert "open for writing" in await project("write_file", path="app.log", content="")
        logger.write("logger\n")
    assert log.read_text() == "old\nlogger\n"
    with log.open():
        await project.ok("edit_file", path="app.log", old="old", new="new")


async def test_l9_a_write_over_an_unseen_change_is_refused_once(project):
    file = project.put("f", "one\ntwo\n")
    await project.ok("read_file", path="f")
    await project.ok("edit_file", OTHER, path="f", old="two", new="2")
    said = await project("write_file", path="./f", content="mine\n")
    assert said.outcome != "ok" and "-two\n+2" in said and file.read_text() == "one\n2\n"
    await project.ok("write_file", path="f", content="mine\n")
    append(file)
    await project.ok("edit_file", path="f", old="mine", new="my own")
    await project.ok("write_file", path="f", content="more\n", append=True)
    assert "+owner" in await project("write_file", path="f", content="again\n")


async def test_l9_a_write_over_what_the_key_knows_is_not_refused(project):
    file = project.put("f", "one\n")
    await project.ok("write_file", path="f", content="two\n")
    await project.ok("edit_file", path="f", old="two", new="three")
    await project.ok("write_file", path="f", content="more\n", append=True)
    file.write_bytes(file.read_bytes())
    await project.ok("write_file", path="f", content="four\n")
    await project.ok("undo_change")
    await project.ok("write_file", path="f", content="five\n")
    append(file)
    await project.ok("read_file", path="f")
    await project.ok("write_file", path="f", content="six\n")


async def test_l9_holds_for_files_whose_content_is_not_remembered(project, monkeypatch):
    monkeypatch.setattr(last_read, "MAX_CONTENTS", 10)
    for name, lines in {"small": 10, "large": 400_000}.items():
        file = project.put(name, "line\n" * lines)
        await project.ok("read_file", path=name)
        append(file)
        assert "Read it again" in await project("write_file", path=name, content="")
        await project.ok("write_file", path=name, content="")


async def test_l9_shows_no_secret_and_nothing_to_a_key_that_may_not_read(project):
    await project.start(allow_sensitive=True)
    for name, caller in {".env": OTHER, "f": Caller("k_blind", "blind", ("write",))}.items():
        await project.ok("write_file", caller, path=name, content="A=1\n")
        project.put(name, "A=hunter2\n")
        said = await project("write_file", caller, path=name, content="A=2\n")
        assert said.outcome != "ok" and "hunter2" not in said


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("write_file", {"path": "f", "content": "text"}),
        ("delete_file", {"path": "f"}),
        ("move_path", {"src": "g", "dst": "f", "overwrite": True}),
    ],
)
async def test_an_approval_holds_only_for_the_content_that_it_would_discard(project, tool, args):
    file = project.put("f", b"\0one")
    project.put("g")
    asked = await project(tool, AGENT, ("write", "delete"), **args)
    file.write_bytes(b"\0two")
    os.utime(file, (1, 1))
    again = await project.approve(asked)
    assert again.outcome == "asks" and file.read_bytes() == b"\0two"
    assert (await project.approve(again)).outcome == "ok"


async def test_l10_the_reply_says_that_other_hard_links_keep_the_old_content(project):
    os.link(project.put("a", "one"), project.root / "b")
    assert "1 other hard link keeps the old" in await project.ok("edit_file", path="a", old="one", new="two")
    assert (project.root / "b").read_text() == "one"
    assert "hard link" not in await project.ok("edit_file", path="a", old="two", new="three")


async def test_l13_no_write_makes_a_missing_root_anew(project):
    await project.ok("write_file", path="f", content="one")
    project.root.rename(project.base / "away")
    assert "is missing" in await project("write_file", path="sub/g", content="two")
    assert not project.root.exists()
    (project.base / "away").rename(project.root)
    await project.ok("write_file", path="sub/g", content="two")


@pytest.mark.parametrize(
    ("true", "typed"),
    [("say(“it’s”)", 'say("it\'s")'), ("“a”", '"a"'), ("1–2…", "1-2..."), ("a\xa0b", "a b")],  # noqa: RUF001
)
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
async def test_g21_an_edit_with_plain_marks_shows_the_real_text(project, true, typed, encoding):
    project.put("f", ("filler\r\n" * 30_000 + f"{'words ' * 400}{true} and more words\r\n").encode(encoding))
    said = await project("edit_file", path="f", old=typed, new="x")
    assert true in said and "line 30001" in said and "U+" in said


def test_g21_finds_the_span_among_any_marks():
    chance = random.Random(21)
    marks = {"“": '"', "…": "...", "\u200b": "", "—": "-", "a": "a", ".": "."}
    for _ in range(500):
        before, inside, after = ("".join(chance.choices([*marks], k=chance.randrange(8))) for _ in range(3))
        start, end = text.find_lookalike(f"{before}<{inside}>{after}", f"<{''.join(map(marks.get, inside))}>")
        assert (start, end) == (len(before), len(before) + len(inside) + 2)
