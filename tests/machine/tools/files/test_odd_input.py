"""Requests and files that are a little off, where a plausible answer would be a wrong one."""

import os

import pytest


@pytest.mark.parametrize(("text", "codec"), [("表示 a\\b", "shift_jis"), ("功能表 a\\b", "big5")])
async def test_an_edit_never_splits_a_two_byte_letter(project, text, codec):
    path = project.put("a", text.encode(codec))
    assert "two-byte letter" in await project("edit_file", path="a", old="\\", new="/", all=True)
    await project.ok("edit_file", path="a", old="a\\b", new="a/b")
    assert path.read_bytes() == text.replace("\\", "/").encode(codec)


async def test_bytes_that_are_utf8_by_chance_do_not_let_utf8_in(project):
    path = project.put("a", before := "联通中文测试 x".encode("gbk"))
    assert "not UTF-8" in await project("edit_file", path="a", old="x", new="文")
    assert path.read_bytes() == before


async def test_a_lookalike_is_named(project):
    project.put("a", "one\xa0two\n")
    assert "U+00A0 (no-break space)" in await project("edit_file", path="a", old="one two", new="x")


async def test_text_that_begins_like_an_image(project):
    project.put("a", "GIF89a is a format")
    assert await project.ok("read_file", path="a") == "GIF89a is a format"


@pytest.mark.parametrize("path", ["file:///srv/a.txt", "C:\\Users\\a.txt", "C:/a.txt", "new/" + "n" * 256])
async def test_a_path_that_cannot_be_meant_makes_nothing(project, path):
    assert (await project("write_file", path=path, content="x")).outcome != "ok"
    assert not project.snapshot()


@pytest.mark.parametrize("name", [os.fsdecode(b"caf\xe9"), "a\nb", "a\u200bb"])
async def test_a_name_is_found_as_it_is_listed(project, name):
    project.put(name, "x")
    assert await project.ok("read_file", path=(await project.ok("list_files")).split()[0]) == "x"


async def test_a_link_is_not_moved_over_its_target(project):
    path = project.put("a", "x")
    (project.root / "link").symlink_to("a")
    assert "is a link to" in await project("move_path", src="link", dst="a", overwrite=True)
    assert path.read_text() == "x"


async def test_a_broken_link_is_described(project):
    (project.root / "link").symlink_to("gone")
    assert await project.ok("file_info", path="link") == "link to: gone\ntype: broken link"


@pytest.mark.parametrize("glob", ["app/*/*.ts", "{root}/app/**/*.ts", "[id]/*.ts", "app/[id]/p.ts"])
async def test_a_glob_written_like_a_result(project, glob):
    project.put("app/[id]/p.ts")
    assert await project.ok("search_files", path="app", glob=glob.format(root=project.root)) == "app/[id]/p.ts"


async def test_what_the_user_may_not_touch(project, monkeypatch):
    """Root may do anything, so a stand-in gives the system's answer."""
    for name in ("d/a", "d/shut/b", "d/z"):
        project.put(name)
    before = project.snapshot()
    monkeypatch.setattr(os, "access", lambda path, mode: not str(path).endswith(("/shut", "/d/z")))
    assert "folder d/shut is read-only" in await project("delete_file", path="d", recursive=True)
    assert "folder d/shut is read-only" in await project("write_file", path="d/shut/b", content="x")
    assert {"writable: no", "readable: no"} <= set((await project.ok("file_info", path="d/z")).splitlines())
    assert project.snapshot() == before
