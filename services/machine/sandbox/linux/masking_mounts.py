"""Puts mounts over the guarded names inside a sandbox, also while commands run in it."""
# ruff: noqa: E402

import marshal
import os
import stat
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

assert sys.platform == "linux"

from services.lib.tools import NotStarted
from services.machine.sandbox.launch import BARE_PYTHON, INSIDE
from services.machine.sandbox.layout import Layout
from services.machine.sandbox.linux.bubblewrap import GIVEN
from services.machine.sandbox.linux.guarded_index import HIDDEN, Guard, GuardedPath

MOUNT_SEC = 60
UNMOUNT = -1  # in place of an inode, as in `inside/mount_masks.py`

type Mount = tuple[str, int, str, bool]
"""These are a path, the inode expected there, what covers it if anything, and whether it is read-only."""


def fixed_guards(layout: Layout) -> dict[str, GuardedPath]:
    """Returns what is guarded for where it lies. No folder on the way to it may be renamed."""
    path_rules = layout.spec.path_rules
    guards: dict[str, Guard] = {}
    fixed = [path for path in path_rules.read_only if "/.git/worktrees/" not in path]  # A command may remove its own.
    for path in filter(os.path.exists, (*fixed, *path_rules.protected)):
        guards |= {str(parent): "pinned" for parent in Path(path).parents if layout.lets_write(str(parent.parent))}
    guards |= {path: "protected" for path in path_rules.protected if layout.shows(path) and not layout.lets_write(path)}
    return {path: GuardedPath(guard, os.lstat(path), 0) for path, guard in guards.items() if os.path.lexists(path)}


def mount_guards(
    pid: int, layout: Layout, wanted: dict[str, GuardedPath], covers: Mapping[str, str] = frozendict()
) -> set[str]:
    """Returns the paths that changed before their mount was in place. `covers` has files to show in place of some."""
    mounts = []
    for path, found, guard in sorted(_targets(layout, wanted, covers), key=lambda each: each[0].split("/")):
        mask = _mask(layout.spec.private / "given", found) if guard in HIDDEN else covers.get(path, "")
        mounts.append((path, found.st_ino, mask, guard != "pinned"))
    hidden = tuple(f"{path}/" for path, _, mask, _ in mounts if mask)
    return apply_mounts(pid, [each for each in mounts if not each[0].startswith(hidden)])


def apply_mounts(pid: int, mounts: list[Mount]) -> set[str]:
    if not mounts:
        return set()
    argv = [*BARE_PYTHON, str(INSIDE / "mount_masks.py"), str(pid)]
    done = subprocess.run(argv, input=marshal.dumps(mounts), capture_output=True, timeout=MOUNT_SEC)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise NotStarted(f"secrets could not be hidden, which needs Linux 5.12 or later ({cause})")
    return set(os.fsdecode(done.stdout).split("\0")[:-1])


def _targets(
    layout: Layout, wanted: dict[str, GuardedPath], covers: Mapping[str, str]
) -> list[tuple[str, os.stat_result, Guard]]:
    targets: list[tuple[str, os.stat_result, Guard]] = []
    for path, found in wanted.items():
        status = found.stat
        with suppress(OSError):
            if stat.S_ISLNK(status.st_mode):  # What it leads to is guarded in its place.
                path = os.path.realpath(path, strict=True)
                status = os.lstat(path)
                if found.guard in HIDDEN and stat.S_ISDIR(status.st_mode):
                    continue
            if found.guard == "pinned" and path.endswith("/.git") and layout.lets_write(path):
                with suppress(OSError):
                    os.mkdir(f"{path}/hooks")
                    targets.append((f"{path}/hooks", os.lstat(f"{path}/hooks"), "read-only"))
            if layout.shows(path) if found.guard in HIDDEN or path in covers else layout.lets_write(path):
                targets.append((path, status, found.guard))
    return targets


def _mask(given: Path, like: os.stat_result) -> str:
    """A mask is empty and can't be opened. A file has the size and time of the one it hides: see `git/settings.py`."""
    runs = like.st_mode & stat.S_IXUSR
    name = "mask" if stat.S_ISDIR(like.st_mode) else f"mask-{like.st_size}-{like.st_mtime_ns}-{runs}"
    with suppress(FileExistsError):
        if stat.S_ISDIR(like.st_mode):
            (given / name).mkdir(mode=0)
        else:
            with open(os.open(given / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, runs), "wb") as file:
                file.truncate(like.st_size)
            os.utime(given / name, ns=(like.st_mtime_ns, like.st_mtime_ns))
    return f"{GIVEN}/{name}"
