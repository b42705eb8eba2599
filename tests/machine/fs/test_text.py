"""Reading and editing files as people really save them."""

import asyncio
import codecs
import hashlib
import io
import re
import tracemalloc

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from services.lib.tools import Invalid
from services.machine.fs import editing, reading


def wide(text, codec="utf-16-le"):
    return f"\ufeff{text}".encode(codec)


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\nc\r\n", "a\nb", "x\ny", b"x\r\ny\r\nc\r\n"),
        (b"a\r\nb\nc\r\n", "b", "B", b"a\r\nB\nc\r\n"),
        (b"a\r\nb\nc\r\n", "a\nb\nc\n", "a\nB\nc\n", b"a\r\nB\nc\r\n"),
        (b"a\r\nb\nc\r\n", "a\nb\nc", "new\na\nb\nc", b"new\r\na\r\nb\nc\r\n"),
        (b"a\r\nb\r\n", "b", "b\nc", b"a\r\nb\r\nc\r\n"),
        (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
        (b"a\nb\n", "a\r\nb", "x\r\ny", b"x\ny\n"),
        (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
        (b"a\rb\rc", "a\nb", "x\ny", b"x\ry\rc"),
        (codecs.BOM_UTF8 + "k=é\n".encode(), "k=", "j=", codecs.BOM_UTF8 + "j=é\n".encode()),
        (wide("one\r\ntwo\r\n"), "one\ntwo", "1\n😀", wide("1\r\n😀\r\n")),
        (wide("one", "utf-16-be"), "one", "é", wide("é", "utf-16-be")),
        (wide("one", "utf-32-le"), "one", "é", wide("é", "utf-32-le")),
        (b"caf\xe9\nx=1\n", "x=1", "x=2", b"caf\xe9\nx=2\n"),
        (b"caf\xe9\n", "café", "thé €", b"th\xe9 \x80\n"),
        (b"\xc3\xa9 \xff x", "x", "é", b"\xc3\xa9 \xff \xc3\xa9"),
        ("cafe\u0301 1".encode(), "café", "tea", b"tea 1"),
        (b"v=X", "X", "$$ $& $1 \\1", b"v=$$ $& $1 \\1"),
    ],
)
async def test_an_edit_changes_only_what_it_names_and_is_undone(project, before, old, new, after):
    file = project.put("f", before)
    await project.ok("edit_file", path="f", old=old, new=new)
    assert file.read_bytes() == after
    await project.ok("undo_change")
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    ("content", "old", "new", "said"),
    [
        (b"x\ny\nx\n", "x", "z", "2 times (line 1, 3)"),
        (b"aaa", "aa", "b", "not unique"),
        (b"a\r\nb a\nb", "a\nb", "c", "not unique"),
        (b"def f():\n\treturn 1\n", "    return 1", "", "from line 2:\n\treturn 1"),
        (b"x", "", "y", "`old` is empty"),
        (b"x\0", "x", "y", "binary"),
        (b"caf\xe9", "caf", "漢", "not UTF-8"),
        (wide("ab")[:-1], "a", "b", "utf-16-le"),
    ],
)
async def test_an_edit_that_is_unclear_says_why_and_changes_nothing(project, content, old, new, said):
    file = project.put("f", content)
    assert said in await project("edit_file", path="f", old=old, new=new)
    assert file.read_bytes() == content


@given(st.lists(st.sampled_from(["a", "b", "é", "\n", "\r\n"]), max_size=12).map("".join), st.data())
def test_line_ends_never_change_what_an_edit_means(text, data):
    old, new = data.draw(st.text("ab\n", min_size=1, max_size=3)), data.draw(st.text("abc\n", max_size=4))
    assume(old != new)
    plain = text.replace("\r\n", "\n")
    if old not in plain:
        with pytest.raises(Invalid):
            editing.replace(text, old, new, True, "f")
        return
    edited, count = editing.replace(text, old, new, True, "f")
    assert (edited.replace("\r\n", "\n"), count) == (plain.replace(old, new), plain.count(old))
    untouched = plain[: plain.index(old)]
    assert edited.startswith(re.match("".join("\r?\n" if each == "\n" else each for each in untouched), text)[0])


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (codecs.BOM_UTF8 + "k=é\n".encode(), "k=é\n"),
        (wide("one\r\ntwo\r\n"), "one\r\ntwo\r\n"),
        (b"caf\xe9\n", "café\n"),
        (b"", ""),
    ],
)
async def test_text_is_read_whatever_its_encoding(project, content, text):
    project.put("f", content)
    assert (await project.ok("read_file", path="f")).reply.text == text


@pytest.mark.parametrize(
    ("offset", "limit", "text"),
    [(2, 1, "2\n"), (1, 2, "1\n2\n"), (3, None, "3\n"), (-1, None, "3\n"), (-2, 1, "2\n"), (-9, None, "1\n2\n3\n")],
)
async def test_lines_are_chosen_from_either_end(project, offset, limit, text):
    project.put("f", "1\n2\n3\n")
    assert (await project.ok("read_file", path="f", offset=offset, limit=limit)).reply.text == text
    assert "ends with line 3" in await project.ok("read_file", path="f", offset=4)


@given(st.text("aé😀\n", min_size=1, max_size=60), st.sampled_from([0, -1000, -3]), st.none() | st.integers(1, 3))
def test_following_the_pages_gives_every_character_once(text, offset, limit):
    wanted, pages, column = "".join(text.splitlines(True)[offset:]), [], 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reading, "PAGE_BYTES", 9)
        patch.setattr(reading, "BLOCK", 5)
        while True:
            page = reading.read_page(io.BytesIO(text.encode()), "f", offset, limit, column)
            pages.append(page.text)
            if not (found := re.search(r"offset (-?\d+)(?: and column (\d+))?", page.note)):
                break
            offset, column = int(found[1]), int(found[2] or 0)
    assert "".join(pages) == wanted


async def test_a_huge_file_is_read_in_little_memory(project):
    with project.put("big", "first\n" + "x\n" * 9000).open("r+b") as file:
        file.seek(1 << 30)
        file.write(b"\nlast\n")
    tracemalloc.start()
    try:
        assert (await project.ok("read_file", path="big", limit=1)).reply.text == "first\n"
        assert await project.ok("read_file", path="big", offset=-1) == "last\n"
        assert "Use a command" in await project("edit_file", path="big", old="first", new="1")
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


async def test_an_image_comes_as_one_and_other_binaries_are_named(project):
    project.put("picture", b"\x89PNG\r\n\x1a\n\0\0")
    project.put("program", b"\x7fELF\0")
    assert (await project.ok("read_file", path="picture")).reply.media_type == "image/png"
    assert "binary" in await project("read_file", path="program")


async def test_writing_keeps_the_byte_order_mark_and_appending_the_line_ends(project):
    file = project.put("f", wide("old\r\n"))
    await project.ok("write_file", path="f", content="new\r\n")
    await project.ok("write_file", path="f", content="more\n", append=True)
    assert file.read_bytes() == wide("new\r\nmore\r\n")


async def test_if_match_stops_a_write_over_a_newer_file(project):
    file, version = project.put("f", "1"), hashlib.sha256(b"1").hexdigest()
    assert version in await project.ok("file_info", path="f")
    await project.ok("write_file", path="f", content="2", if_match=version)
    assert "has changed" in await project("write_file", path="f", content="3", if_match=version)
    assert file.read_text() == "2"


async def test_simultaneous_edits_all_land(project):
    file = project.put("f", "".join(f"line {number} of ten\n" for number in range(10)))
    await asyncio.gather(*(project.ok("edit_file", path="f", old=f"line {n} of ten", new=str(n)) for n in range(10)))
    assert file.read_text() == "".join(f"{number}\n" for number in range(10))
