import errno
import os

import pytest

from services.machine.undo import held


@pytest.fixture
def home_on_another_disk(monkeypatch):
    """No link and no reflink reaches the store."""

    def refuse(*args, **options):
        raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))

    monkeypatch.setattr(held.HeldFiles, "_link", refuse)
    monkeypatch.setattr(held, "reflink", refuse)
