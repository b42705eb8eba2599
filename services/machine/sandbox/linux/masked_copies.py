"""Lays masked copies over the secrets in one sandbox, and says which of them a command has read."""
# ruff: noqa: E402

import asyncio
import os
import re
import sys
from contextlib import suppress

assert sys.platform == "linux"

from services.machine.fs.inotify import CLOSED_AFTER_READING, Inotify
from services.machine.fs.platforms import open_reader
from services.machine.fs.secrets.packs import copy_without
from services.machine.fs.secrets.rules import MAX_SECRET_BYTES
from services.machine.sandbox.git.settings import MASKED_FILTER, GivenSettings
from services.machine.sandbox.launch import Executor, Launch
from services.machine.sandbox.layout import Layout
from services.machine.sandbox.linux.bubblewrap import GIVEN
from services.machine.sandbox.linux.masked_files import MaskedFile
from services.machine.sandbox.linux.masking_mounts import UNMOUNT, apply_mounts

GIT_SEC = 10
MAX_NAMED = 4


class MaskedCopies:
    def __init__(self, layout: Layout, runner: Executor, pid: int, git: GivenSettings) -> None:
        self._layout = layout
        self._runner = runner
        self._pid = pid
        self._git = git
        self._always_ignored = git.ignored
        self._folder = layout.spec.private / "given/masked"
        self._mounted: dict[str, dict[str, MaskedFile]] = {}  # by tree
        self._reads: Inotify | None = None
        self._read_by: dict[Launch, set[str]] = {}  # the names of the copies that each command may have read
        self.is_stale = False
        """A mount follows its file to a name that needs none, and only a new sandbox is rid of it."""

    def close(self) -> None:
        if self._reads:
            self._reads.close()
        self._reads = None

    async def update(self, tree: str, wanted: dict[str, MaskedFile]) -> bool:
        """Returns False if a secret changed before its copy was in place."""
        mounted = self._mounted.setdefault(tree, {})
        if mounted is wanted:
            return True
        new = {
            path: each for path, each in wanted.items() if mounted.get(path) is not each and self._layout.shows(path)
        }
        gone = {path: each for path, each in mounted.items() if path not in wanted}
        released = {path: each for path, each in gone.items() if each.is_released}
        self._collect_reads()
        missed = await asyncio.to_thread(self._mount, new, released) if new or released else set()
        self.is_stale |= len(gone) > len(released.keys() - missed)
        if missed & new.keys():
            return False
        for path, each in new.items():
            if each.mask.is_tracked:
                committed = await self._committed_version(path)
                await asyncio.to_thread(self._write, each, each.mask.data if committed is None else committed)
        for name in {_name(each) for each in gone.values() if each.mask.blanked} - set(map(_name, wanted.values())):
            for file in (name, f"{name}.source"):
                (self._folder / file).unlink(missing_ok=True)
        self._mounted[tree] = wanted
        self._keep_out_of_commits()
        return True

    def _keep_out_of_commits(self) -> None:
        files = (*found.values() for found in self._mounted.values())
        patterns = sorted({_pattern(each.mask.in_repository) for each in files if _is_untracked(each)})
        # The filter goes by the name alone, since a command can move the folder and then add it.
        names = sorted({"**/" + os.path.basename(pattern) for pattern in patterns})
        quoted = ('"' + re.sub(r'(["\\])', r"\\\1", name) + '"' for name in names)
        self._git.ignored = "\n".join([self._always_ignored, *patterns])
        self._git.attributes = "".join(f"{each} filter={MASKED_FILTER}\n" for each in quoted)

    def begin(self, launch: Launch) -> None:
        self._collect_reads()
        self._read_by[launch] = set()

    def end(self, launch: Launch) -> None:
        self._collect_reads()
        names = self._read_by.pop(launch)
        read = {path: each for found in self._mounted.values() for path, each in found.items() if _name(each) in names}
        read = {path: each for path, each in read.items() if "/.git/" not in path}  # Git opens those unasked.
        for is_tracked, note in (
            (False, "masked, so secret values are placeholders and keys are empty: {}"),
            (True, "shown as committed, since the owner's changes are secret: {}"),
        ):
            if paths := sorted(path for path, each in read.items() if each.mask.is_tracked == is_tracked):
                shown = ", ".join(map(self._layout.spec.path_rules.show, paths[:MAX_NAMED]))
                launch.notes.append(note.format(shown + ", …" * (len(paths) > MAX_NAMED)))

    def _collect_reads(self) -> None:
        if self._reads and (events := self._reads.events()):
            for names in self._read_by.values():
                names.update(name for _, name, _ in events)

    def _mount(self, new: dict[str, MaskedFile], released: dict[str, MaskedFile]) -> set[str]:
        self._folder.mkdir(exist_ok=True)
        with suppress(OSError):  # Without it, only the note is lost.
            self._reads = self._reads or Inotify()
            self._reads.add_for(str(self._folder), CLOSED_AFTER_READING)
        for path, each in new.items():
            if each.mask.blanked:
                self._write_pack(path, each)
            elif not (each.mask.is_tracked and (self._folder / _name(each)).exists()):
                self._write(each, each.mask.data)
        mounts = [(path, UNMOUNT, f"{GIVEN}/masked/{_name(each)}", True) for path, each in released.items()]
        mounts += [(path, each.stat.st_ino, f"{GIVEN}/masked/{_name(each)}", True) for path, each in new.items()]
        return apply_mounts(self._pid, mounts)

    def _write(self, masked: MaskedFile, data: bytes) -> None:
        """Writes in place, since it may be mounted."""
        path = self._folder / _name(masked)
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            if file.read() != data:
                file.seek(0)
                file.write(data)
                file.truncate()
        path.chmod(masked.stat.st_mode & 0o755 | 0o600)
        # With the real file's time in its index, the owner's git could overlook their change.
        os.utime(path, ns=(masked.stat.st_mtime_ns - 2 * 10**9,) * 2)

    def _write_pack(self, real: str, masked: MaskedFile) -> None:
        """Where the copy fails, the pack is empty for commands."""
        path = self._folder / _name(masked)
        made_from = path.with_suffix(".source")  # The key's other sandbox may be reading the copy.
        version = repr((os.path.basename(real), masked.mask.blanked))
        if not made_from.exists() or made_from.read_text() != version:
            with open(path, "wb") as copy, suppress(OSError), open_reader(real) as pack:
                if os.path.samestat(os.fstat(pack.fileno()), masked.stat):
                    copy_without(pack, copy, masked.mask.blanked)
                    made_from.write_text(version)

    async def _committed_version(self, path: str) -> bytes | None:
        """With this in its place, git takes the file as unchanged. It is fetched as the agent could fetch it."""
        folder, name = os.path.split(path)
        output = bytearray()

        def keep(stream: int, chunk: bytes) -> None:
            if stream == 0:
                output.extend(chunk)
            if len(output) > MAX_SECRET_BYTES:
                launch.stop.set()

        launch = Launch(["git", "cat-file", "--filters", f"HEAD:./{name}"], folder, keep)
        timer = asyncio.get_running_loop().call_later(GIT_SEC, launch.stop.set)
        try:
            status = await self._runner.run(launch)
        finally:
            timer.cancel()
        return None if status.code else bytes(output)


def _name(masked: MaskedFile) -> str:
    return f"{masked.stat.st_dev}-{masked.stat.st_ino}"


def _is_untracked(masked: MaskedFile) -> bool:
    return bool(masked.mask.in_repository) and not masked.mask.is_tracked


def _pattern(relative: str) -> str:
    return "/" + re.sub(r"[\r\n]", "?", re.sub(r"([\\*?\[ ])", r"\\\1", relative))
