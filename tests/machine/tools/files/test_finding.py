"""Listing and searching."""

import os
import re

import pytest


async def all_pages(desk, tool, **args):
    lines = []
    while True:
        *page, last = (await desk.ok(tool, offset=len(lines), **args)).split("\n")
        lines += page
        if not re.search(f"offset {len(lines)}", last):
            return [*lines, last]


@pytest.mark.parametrize(
    ("glob", "names"),
    [
        (None, ".gitignore .hidden/c.py a.py src/b.py src/deep/d.ts"),
        ("*", ".gitignore .hidden/c.py a.py src/b.py src/deep/d.ts"),
        ("*.py", ".hidden/c.py a.py src/b.py"),
        ("src/*.py", "src/b.py"),
        ("src/**", "src/b.py src/deep/d.ts"),
        ("./src/**/*.{py,ts}", "src/b.py src/deep/d.ts"),
        ("!*.py", ".gitignore src/deep/d.ts"),
    ],
)
async def test_a_glob_narrows_and_never_brings_ignored_files_back(desk, glob, names):
    desk.put(".gitignore", "built\nskip.py\n# word\n")
    for name in ["a.py", "skip.py", "built/e.py", "src/b.py", "src/deep/d.ts", ".hidden/c.py", ".git/f.py"]:
        desk.put(name, "word\n")
    assert (await desk.ok("search_files", glob=glob)).split() == names.split()
    hits = await desk.ok("search_files", glob=glob, pattern="word")
    assert [line.split(":")[0] for line in hits.split("\n")] == names.split()


async def test_a_pipe_is_named_and_skipped(desk):
    os.mkfifo(desk.root / "p.txt")
    desk.put("a.txt", "word")
    for tool, args in [("read_file", {}), ("write_file", {"content": ""}), ("search_files", {"pattern": "."})]:
        assert "FIFO" in await desk(tool, path="p.txt", **args)
    assert await desk.ok("search_files", pattern="word") == "a.txt:1:word"


async def test_odd_files_do_not_disturb_a_search(desk):
    desk.put("late-binary", b"word\n" + b"x\n" * 200_000 + b"\0")
    desk.put("two\nlines", "word")
    desk.put("wide", "word".encode("utf-16"))
    desk.put(os.fsdecode(b"z\xff"), b"word \xe9")
    found = (await desk.ok("search_files", pattern="word")).split("\n")
    assert found[-3:] == ["two\\nlines:1:word", "wide:1:word", "z\\xff:1:word é"]
    assert "z\\xff" in await desk.ok("list_files")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("path", [".", "menu"])
async def test_accents_are_found_in_every_encoding(desk, encoding, path):
    desk.put("menu", "thé\r\nun café à 2 €\r\ncafe\r\n".encode(encoding))
    desk.put("other", "caf\u9000")
    for pattern in ("café", "(?i)CAFÉ", "un.*2", r"caf\w ", "€$"):
        assert await desk.ok("search_files", pattern=pattern, path=path) == "menu:2:un café à 2 €", pattern
    assert (await desk.ok("search_files", pattern="thé|cafe", path=path)).split() == ["menu:1:thé", "menu:3:cafe"]
    for absent in ("Ã©", "^th..$"):
        assert "No matches" in await desk.ok("search_files", pattern=absent, path=path)


@pytest.mark.parametrize("before", [0, 67, 68, 69, 133, 5000])
async def test_a_match_in_a_long_line_is_shown(desk, before):
    desk.put("a", "字" * before + "needle" + "字" * 20_000)
    assert re.fullmatch("a:1:…?字{0,70}needle字{60,140}…", await desk.ok("search_files", pattern="needle"))


async def test_a_match_in_a_huge_line_can_be_read(desk):
    desk.put("a", "字" * 100_000 + "needle")
    column = re.search(r"column (\d+)", await desk.ok("search_files", pattern="needle"))[1]
    assert await desk.ok("read_file", path="a", offset=1, column=int(column)) == "needle"


async def test_patterns_as_models_send_them(desk):
    desk.put("a", "print(1)\n--version\n")
    assert (await desk.ok("search_files", pattern="print(")).startswith("a:1:print(1)\n[Not a regex")
    assert await desk.ok("search_files", pattern="--version", path="a") == "a:2:--version"
    desk.put("time", "12:30")
    assert await desk.ok("search_files", pattern="$", path="time") == "time:1:12:30"
    assert "unclosed group" in await desk("search_files", pattern="absent(")
    assert "No matches" in await desk.ok("search_files", pattern="x", glob="*.none")


async def test_long_results_are_paged_without_gaps(desk):
    names = [f"folder/{'long-name-' * 8}{number:03}" for number in range(300)]
    for name in names:
        desk.put(name, "w")
    assert await all_pages(desk, "list_files", path="folder") == [f"{name} (1 B)" for name in names]
    assert await all_pages(desk, "search_files", glob="long*") == names


async def test_a_deep_listing_does_not_enter_ignored_folders(desk):
    desk.put(".gitignore", "built/")
    for name in ("built/a", "src/deep/b", ".git/HEAD"):
        desk.put(name)
    listed = (await desk.ok("list_files", depth=2)).split("\n")
    assert listed == [".git/", ".gitignore (6 B)", "built/", "src/", "src/deep/"]
