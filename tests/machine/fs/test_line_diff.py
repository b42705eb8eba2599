"""Which lines differ, and how an approval shows them."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from services.machine.fs.editing import diff
from services.machine.fs.line_diff import edits, marked_lines, without_edits
from tests.support.file_fixtures import AGENT

LINES = st.lists(st.sampled_from("aabbcdefgh"), max_size=30)


@given(LINES, LINES)
def test_the_edits_give_both_texts_back(old, new):
    runs = list(marked_lines(old, new, edits(old, new)))
    assert [*lines for mark, lines in runs if mark != "+"] == old
    assert [*lines for mark, lines in runs if mark != "-"] == new
    assert without_edits(old, new, new) == old


def test_few_edits_among_repeated_lines_stay_few():
    chance = random.Random(1)
    old = chance.choices("ab", k=20_000)
    new = list(old)
    for at in range(19_000, 0, -1000):
        del new[at]
    assert sum(edit.old_end - edit.old_start + edit.new_end - edit.new_start for edit in edits(old, new)) == 19


@pytest.mark.parametrize("letters", [2, 50, 10**9])
def test_comparisons_grow_with_the_size_and_not_its_square(letters):
    compared = 0

    class Line(int):
        __hash__ = int.__hash__

        def __eq__(self, other):
            nonlocal compared
            compared += 1
            return int(self) == int(other)

    chance = random.Random(letters)
    old = [Line(chance.randrange(letters)) for _ in range(3000)]
    assert edits(old, chance.sample(old, len(old)))
    assert compared < 100 * len(old)


@pytest.mark.parametrize(
    ("old", "new", "later", "left"),
    [
        ("abc", "aXc", "aXcd", "abcd"),
        ("abc", "aXc", "0aXYc", "0abYc"),
        ("abc", "aXc", "aYc", ""),
        ("abc", "ac", "abc", "abc"),
    ],
)
def test_an_edit_is_taken_out_unless_its_lines_changed_again(old, new, later, left):
    assert without_edits(old, new, later) == (list(left) or None)


@pytest.mark.parametrize(
    ("before", "after", "hunk"),
    [
        ("a\r\nb\r\n", "a\nb\n", "-a\r\n-b\r\n+a\n+b"),
        ("a\nb\n", "a\r\nb\n", "-a\n+a\r\n b"),
        ("a\rb\r", "a\nb\n", "-a\rb\r\n\\ No newline at end of file\n+a\n+b"),
        ("a", "a\n", "-a\n\\ No newline at end of file\n+a"),
        ("a\r\n", "a", "-a\n+a\n\\ No newline at end of file"),
        ("a\nb\n", "a\fb\n", "-a\n-b\n+a\fb"),
        ("caf\udce9\n", "café\n", "-café\n+café"),
        ("a\r\nb\r\n", "a\r\nc\r\n", " a\n-b\n+c"),
        ("a\rb\r", "a\rc\r", " a\n-b\n+c"),
    ],
)
def test_l14_every_change_of_a_line_end_shows(before, after, hunk):
    assert diff(before, after, "f").split("\n", 3)[3] == hunk


async def test_l14_the_approval_and_the_record_show_it_too(project):
    project.put("f", "a\r\nb")
    asked = await project("write_file", AGENT, ("write",), path="f", content="a\nb\n")
    assert asked.reply.preview.endswith("-a\r\n-b\n\\ No newline at end of file\n+a\n+b")
    assert (await project.approve(asked)).reply.audit_data()["diff"] == asked.reply.preview
