"""The size of a key's own folders."""

import os
import shutil

from services.machine.sandbox.private_folders import SizeMeter
from tests.support.system import wait_until


def test_a_keys_folders_are_measured_though_the_disk_gets_no_fuller(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)  # as when others free what a command fills
    (tmp_path / "tmp").mkdir()
    meter = SizeMeter(tmp_path)
    assert meter.excess(1 << 20) == []
    (tmp_path / "tmp" / "big").write_bytes(os.urandom(2 << 20))
    assert wait_until(lambda: meter.excess(1 << 20)) == ["tmp"]
