"""Random sequences of changes, saves and undos lose nothing, and a full undo gives the start with the owner's saves.

`UNDO_SEQUENCES=5000@10000` runs 5,000 of them from the seed 10,000.
"""

import os
import shutil
import tempfile
from itertools import batched
from pathlib import Path

import psutil
import pytest

from services.machine.undo import file_changes, moves
from tests.support.file_fixtures import Project
from tests.support.undo_sequences import APPENDED_WHOLE_BYTES, Sequence, make_template, refs

COUNT, _, FIRST = os.environ.get("UNDO_SEQUENCES", "48").partition("@")
SEEDS = range(int(FIRST or 0), int(FIRST or 0) + int(COUNT))
ONCE_FAILED = (162, 2519, 3235, 3758, 5003, 6627, 8236, 8838)
BATCH = 100
"""A batch is one test, so that several processes can share a long run."""


@pytest.fixture
def base():
    """It lies in memory where the system has such a disk, since every change waits for a sync."""
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None) as folder:
        yield Path(folder).resolve()


@pytest.mark.parametrize("seeds", [*batched(SEEDS, BATCH, strict=False), ONCE_FAILED], ids=lambda seeds: seeds[0])
async def test_any_sequence_loses_nothing_and_can_be_undone(base, monkeypatch, seeds):
    monkeypatch.setattr(file_changes, "MAX_APPENDED_WHOLE", APPENDED_WHOLE_BYTES)
    make_template(base / "template")
    starting_refs = refs(base / "template")
    descriptors = psutil.Process().num_fds()
    for seed in seeds:
        (own := base / "own").mkdir()
        monkeypatch.setenv("HAWSER_HOME", str(own / "hawser"))
        monkeypatch.setattr(moves, "MAX_COPIED", 1 if seed % 4 >= 2 else 1000)  # Half delete folders as large ones.
        project = Project(own)
        shutil.copytree(base / "template", project.root, symlinks=True, dirs_exist_ok=True)
        sequence = Sequence(await project.start(), seed, starting_refs)
        try:
            await sequence.run()
        except Exception as error:
            error.add_note("\n".join([f"UNDO_SEQUENCES=1@{seed} repeats this:", *sequence.story]))
            raise
        finally:
            await project.stop()
        shutil.rmtree(own)
    assert psutil.Process().num_fds() < descriptors + len(seeds), "Descriptors leak."
