"""What is kept of a command's output."""

import os
import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from services.machine.tools.shell.output import MAX_BYTES, MAX_LINES, Output, prune

chunks = st.lists(st.tuples(st.text("aé✓\n", min_size=1, max_size=9), st.integers(1, 9000)), max_size=5)


@given(chunks)
def test_pages_give_back_all_and_an_excerpt_is_bounded(chunks):
    with tempfile.TemporaryDirectory() as folder:
        output, whole = Output(Path(folder, "log"), 1 << 20), "".join(text * times for text, times in chunks)
        for text, times in chunks:
            output.add(0, (text * times).encode())
        read, offset = "", 0
        while offset < output.size:
            page = output.page(offset)
            read, offset = read + page.text, page.next_offset
    assert read == whole
    excerpt = output.streams[0].excerpt()
    assert excerpt.count("\n") <= MAX_LINES + 1 and len(excerpt.encode()) < MAX_BYTES + 100
    assert (excerpt != whole) == output.streams[0].is_long


def test_output_that_cannot_be_written_is_declared(tmp_path):
    output = Output(Path("/dev/full"), 1 << 20)
    output.add(0, b"x" * 100_000 + b"end")
    assert "bytes were not kept" in output.page(0).text and output.page(-3).text == "end" and not output.save()


def test_the_oldest_output_goes_first(tmp_path):
    for age, name in enumerate(["new", "middle", "old", "running"]):
        (tmp_path / name).write_bytes(bytes(100_000))
        os.utime(tmp_path / name, (1e9 - age,) * 2)
    prune(tmp_path, 1e10, 250_000, {tmp_path / "running"})
    assert sorted(os.listdir(tmp_path)) == ["middle", "new", "running"]
