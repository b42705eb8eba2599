"""Short seeded fault runs: the checker is clean as things are, and fails when a guarantee is taken out."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from scripts.faults import checker
from scripts.faults.agent import DONE, NOT_DONE, UNKNOWN, Ledger
from tests.support.system import need

pytestmark = pytest.mark.serial


def chaos(tmp_path, options):
    need("bwrap")
    command = [sys.executable, "-m", "scripts.faults.chaos", "--folder", tmp_path, *options.split()]
    return subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)


def test_nothing_is_lost_or_doubled_under_faults(tmp_path):
    done = chaos(tmp_path, "--seconds 20 --faults 10 --rate 40 --seed 5")
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"'done': (\d+)", done.stdout)[1]) > 20


def test_the_checker_notices_missing_guarantees(tmp_path):
    done = chaos(tmp_path, "--seconds 1 --faults 0 --without journal record")
    assert "'ran twice':" in done.stderr, done.stdout + done.stderr
    assert "'misrecorded':" in done.stderr


def test_the_checker_notices_what_was_lost_or_ran_though_refused():
    ledger = Ledger({"a": DONE, "b": NOT_DONE, "c": UNKNOWN, "d": UNKNOWN, "e": DONE})
    found = list(checker.effects(ledger, Counter("bce")))
    assert found == ["ran though refused: b", "lost: a was acknowledged"]
