"""Keeps each key's own home, `/tmp` and cache within their size and age."""

import os
import shutil
import stat
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

PARTS = {"cache": "cache", "tmp": "/tmp", "home": "home", "store": "pnpm store"}
TMP_NAMES = ("/tmp", "/var/tmp") if sys.platform == "linux" else ()
"""Commands see their `tmp` under these names. Only Linux can mount it elsewhere."""
KEPT_SEC = 14 * 86400
MEASURE_SEC = 300
MEASURING_SHARE = 0.01  # of one core


@dataclass
class SizeMeter:
    """Measuring takes a walk, so a long one waits until the disk has filled by enough to matter.

    What is freed elsewhere hides that, so it is also repeated as often as it is cheap.
    """

    folder: Path
    at_most: int = 0
    free: int = 0
    due: float = 0

    def excess(self, limit: int) -> list[str]:
        """Returns the parts to empty, largest first, to free half of the limit. While it holds, there are none."""
        free = shutil.disk_usage(self.folder).free
        self.at_most += max(self.free - free, 0)
        self.free = free
        if self.at_most <= limit and time.monotonic() < self.due:
            return []
        began = time.thread_time()
        sizes = {part: _size(self.folder / part) for part in PARTS}
        self.due = time.monotonic() + min(MEASURE_SEC, (time.thread_time() - began) / MEASURING_SHARE)
        self.at_most = sum(sizes.values())
        parts: list[str] = []
        while self.at_most > (limit // 2 if parts else limit):
            parts.append(max(sizes, key=sizes.__getitem__))
            self.at_most -= sizes.pop(parts[-1])
        return parts


def _size(folder: Path) -> int:
    total = 0
    linked: dict[int, int] = {}
    for parent, folders, files in os.walk(folder):
        for name in folders + files:
            with suppress(OSError):
                status = os.lstat(os.path.join(parent, name))
                size = getattr(status, "st_blocks", 0) * 512
                if status.st_nlink > 1:
                    linked[status.st_ino] = size
                else:
                    total += size
    return total + sum(linked.values())


def move_to_trash(folder: Path, parts: list[str]) -> Path:
    """Renames the parts, so that the next command need not wait for their removal."""
    trash = Path(tempfile.mkdtemp(dir=folder.parent))
    for part in parts:
        (folder / part).rename(trash / part)
    return trash


def remove(folder: Path) -> None:
    for parent, children, _ in os.walk(folder):  # Go makes its cache read-only.
        for child in (Path(parent, name) for name in children):
            if not child.is_symlink():
                child.chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


def remove_unused(private: Path, in_use: set[Path]) -> None:
    for folder in filter(Path.is_dir, private.glob("*")):
        if folder in in_use:
            os.utime(folder)
        elif folder.stat().st_mtime < time.time() - KEPT_SEC:
            remove(folder)
