"""Listing and searching."""

import os
import re

import pytest


async def all_pages(project, tool, **args):
    lines = []
    while True:
        *page, last = (await project.ok(tool, offset=len(lines), **args)).split("\n")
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
async def test_a_glob_narrows_and_never_brings_ignored_files_back(project, glob, names):
    project.put(".gitignore", "built\nskip.py\n# word\n")
    for name in ["a.py", "skip.py", "built/e.py", "src/b.py", "src/deep/d.ts", ".hidden/c.py", ".git/f.py"]:
        project.put(name, "word\n")
    assert (await project.ok("search_files", glob=glob)).split() == names.split()
    hits = await project.ok("search_files", glob=glob, pattern="word")
    assert [line.split(":")[0] for line in hits.split("\n")] == names.split()


async def test_a_pipe_is_named_and_skipped(project):
    os.mkfifo(project.root / "p.txt")
    project.put("a.txt", "word")
    for tool, args in [("read_file", {}), ("write_file", {"content": ""}), ("search_files", {"pattern": "."})]:
        assert "FIFO" in await project(tool, path="p.txt", **args)
    assert await project.ok("search_files", pattern="word") == "a.txt:1:word"


async def test_odd_files_do_not_disturb_a_search(project):
    project.put("late-binary", b"word\n" + b"x\n" * 200_000 + b"\0")
    project.put("two\nlines", "word")
    project.put("wide", "word".encode("utf-16"))
    project.put(os.fsdecode(b"z\xff"), b"word \xe9")
    found = (await project.ok("search_files", pattern="word")).split("\n")
    assert found[-3:] == ["two\\nlines:1:word", "wide:1:word", "z\\xff:1:word é"]
    assert "z\\xff" in await project.ok("list_files")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("path", [".", "menu"])
async def test_accents_are_found_in_every_encoding(project, encoding, path):
    project.put("menu", "thé\r\nun café à 2 €\r\ncafe\r\n".encode(encoding))
    project.put("other", "caf\u9000")
    for pattern in ("café", "(?i)CAFÉ", "un.*2", r"caf\w ", "€$"):
        assert await project.ok("search_files", pattern=pattern, path=path) == "menu:2:un café à 2 €", pattern
    assert (await project.ok("search_files", pattern="thé|cafe", path=path)).split() == ["menu:1:thé", "menu:3:cafe"]
    for absent in ("Ã©", "^th..$"):
        assert "No matches" in await project.ok("search_files", pattern=absent, path=path)


@pytest.mark.parametrize("before", [0, 67, 68, 69, 133, 5000])
async def test_a_match_in_a_long_line_is_shown(project, before):
    project.put("a", "字" * before + "needle" + "字" * 20_000)
    assert re.fullmatch("a:1:…?字{0,70}needle字{60,140}…", await project.ok("search_files", pattern="needle"))


async def test_a_match_in_a_huge_line_can_be_read(project):
    project.put("a", "字" * 100_000 + "needle")
    column = re.search(r"column (\d+)", await project.ok("search_files", pattern="needle"))[1]
    assert await project.ok("read_file", path="a", offset=1, column=int(column)) == "needle"


async def test_patterns_as_models_send_them(project):
    project.put("a", "print(1)\n--version\n")
    assert (await project.ok("search_files", pattern="print(")).startswith("a:1:print(1)\n[Not a regex")
    assert await project.ok("search_files", pattern="--version", path="a") == "a:2:--version"
    project.put("time", "12:30")
    assert await project.ok("search_files", pattern="$", path="time") == "time:1:12:30"
    assert "unclosed group" in await project("search_files", pattern="absent(")
    assert "No matches" in await project.ok("search_files", pattern="x", glob="*.none")


async def test_long_results_are_paged_without_gaps(project):
    names = [f"folder/{'long-name-' * 8}{number:03}" for number in range(300)]
    for name in names:
        project.put(name, "w")
    assert await all_pages(project, "list_files", path="folder") == [f"{name} (1 B)" for name in names]
    assert await all_pages(project, "search_files", glob="long*") == names


async def test_a_deep_listing_does_not_enter_ignored_folders(project):
    project.put(".gitignore", "built/")
    for name in ("built/a", "src/deep/b", ".git/HEAD"):
        project.put(name)
    listed = (await project.ok("list_files", depth=2)).split("\n")
    assert listed == [".git/", ".gitignore (6 B)", "built/", "src/", "src/deep/"]
