"""Which of the names that a command makes are renamed."""

import os

from services.machine.sandbox.git.program import Git
from services.machine.sandbox.linux.quarantine import quarantine_if_unsafe


def test_a_worktrees_pointer_is_judged_once_git_has_written_it(tmp_path):
    (pointer := tmp_path / ".git").touch()
    assert quarantine_if_unsafe(str(pointer), Git(os.defpath)) == []
    pointer.write_text("gitdir: elsewhere")
    assert quarantine_if_unsafe(str(pointer), Git(os.defpath)) == [str(pointer)]
