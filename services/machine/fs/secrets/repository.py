"""Asks git which contents a repository holds. No command used here runs a program that a config names."""

import hashlib
import os
import re
import shutil
import subprocess
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache

from services.machine.fs.ignores import git_folder
from services.machine.fs.paths import ancestors, is_within, real_path
from services.machine.fs.platforms import open_reader

GIT_SEC = 20
MAX_STASH_COMMIT_BYTES = 2000

_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "none",  # An older git would fetch a missing object by the config's own programs.
}
_STASH_COMMIT = re.compile(
    rb"commit \d+\0tree \w+\n(?:parent (\w+)\n)?.*?\n\n(?:untracked files on|index on|WIP on|On) \S[^:\n]*: ", re.DOTALL
)


def blob_id(data: bytes, algorithm: str = "sha1") -> str:
    return hashlib.new(algorithm, b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest()


def blob_ids(data: bytes) -> frozenset[str]:
    """Returns every id that git may store it under, whatever its hash and line ends."""
    return frozenset(
        blob_id(each, algorithm) for each in {data, data.replace(b"\r\n", b"\n")} for algorithm in ("sha1", "sha256")
    )


@dataclass(frozen=True)
class Repository:
    top: str
    git_dir: str
    roots: tuple[str, ...]  # No program in these is run.
    stamp: tuple[int, ...]  # It changes with each commit, checkout, `add` and stash, which ends what is cached.

    @classmethod
    def holding(cls, folder: str, roots: tuple[str, ...]) -> Repository | None:
        top = next((each for each in ancestors(folder) if os.path.lexists(os.path.join(each, ".git"))), "")
        if not top:
            return None
        git_dir = git_folder(top)
        return cls(top, git_dir, roots, _state_of(git_dir))

    @property
    def is_current(self) -> bool:
        return self.stamp == _state_of(self.git_dir)

    @cached_property
    def shared_folder(self) -> str:
        """All its worktrees keep their objects and refs here."""
        common = os.fsdecode(_head_of(os.path.join(self.git_dir, "commondir"))).strip().replace("\0", "")
        return real_path(os.path.join(self.git_dir, common))

    @property
    def pack_folder(self) -> str:
        return os.path.join(self.shared_folder, "objects", "pack")

    def id_at_head(self, path: str) -> str:
        folder, name = os.path.split(path)
        return _folder_at_head(self, folder).get(name, "")

    def stored(self, blobs: frozenset[str]) -> frozenset[str]:
        """Returns those that it holds, committed or not."""
        return _stored(self, blobs)

    def committed(self, blobs: Collection[str]) -> set[str]:
        """Returns those that some branch or tag has, now or in its history."""
        found: set[str] = set()
        for commits in (["--no-walk", "HEAD"], ["HEAD", "--branches", "--remotes", "--tags"]):
            if len(found) < len(blobs):
                listed = self.git("rev-list", "--objects", "--no-object-names", "--ignore-missing", *commits)
                found |= {blob for blob in blobs if f"{blob}\n".encode() in listed}
        return found

    def loose_path(self, blob: str) -> str:
        return os.path.join(self.shared_folder, "objects", blob[:2], blob[2:])

    def stashed(self) -> Iterator[tuple[str, str]]:
        """Yields the path and blob id of each file in a stash, also in one that was dropped since."""
        pairs = {*_stash_commits(os.path.join(self.shared_folder, "objects")), *self._listed_stash_commits()}
        commits = "".join(f"{each}\n" for each in pairs)
        options = ["--stdin", "--root", "-r", "-z", "--no-commit-id", "--no-renames", "--diff-filter=AM"]
        fields = os.fsdecode(self.git("diff-tree", *options, stdin=commits) if commits else b"").split("\0")
        for change, path in zip(fields[::2], fields[1::2], strict=False):
            yield os.path.join(self.top, os.path.normpath(path)), change.split()[3]

    def _listed_stash_commits(self) -> Iterator[str]:
        """These may be packed. A stash's parents are its base, its index and its untracked files."""
        if os.path.lexists(os.path.join(self.shared_folder, "logs", "refs", "stash")):
            listed = self.git("rev-list", "--walk-reflogs", "--parents", "refs/stash").decode(errors="replace")
            for stash, base, index, *untracked in (ids for line in listed.splitlines() if len(ids := line.split()) > 2):
                yield from (f"{stash} {base}", f"{index} {base}", *untracked)

    def git(self, *words: str, stdin: str = "") -> bytes:
        """Returns nothing where git fails, so that no content then counts as committed."""
        folders = (each for each in os.get_exec_path() if os.path.isabs(each))
        safe = [each for each in folders if not any(is_within(os.path.realpath(each), root) for root in self.roots)]
        with suppress(OSError, subprocess.TimeoutExpired):
            if git := shutil.which("git", path=os.pathsep.join(safe)):
                argv = [git, f"--git-dir={self.git_dir}", "-c", "core.fsmonitor=", *words]
                environment = _ENVIRONMENT | {"PATH": os.pathsep.join(safe)}
                root = os.path.abspath(os.sep)
                return subprocess.run(
                    argv, input=stdin.encode(), env=environment, cwd=root, capture_output=True, timeout=GIT_SEC
                ).stdout
        return b""


@lru_cache(maxsize=256)
def _folder_at_head(repository: Repository, folder: str) -> dict[str, str]:
    inside = folder[len(repository.top) :].strip(os.sep).replace(os.sep, "/")
    listed = os.fsdecode(repository.git("ls-tree", "-z", "--full-tree", f"HEAD:{inside}")).split("\0")[:-1]
    return {name: facts.split()[2] for facts, _, name in (entry.partition("\t") for entry in listed)}


@lru_cache(maxsize=1024)
def _stored(repository: Repository, blobs: frozenset[str]) -> frozenset[str]:
    listed = repository.git("cat-file", "--batch-check", stdin="".join(f"{blob}\n" for blob in blobs))
    return frozenset(blob for blob in blobs if f"{blob} blob".encode() in listed)


def _stash_commits(objects: str) -> Iterator[str]:
    """Yields each one's id with its first parent's. Git has no quick way to list those that were dropped."""
    for prefix in (f"{number:02x}" for number in range(256)):
        with suppress(OSError), os.scandir(os.path.join(objects, prefix)) as entries:
            for entry in entries:
                with suppress(OSError, zlib.error):
                    if entry.stat().st_size <= MAX_STASH_COMMIT_BYTES:
                        text = zlib.decompressobj().decompress(_head_of(entry.path), 2 * MAX_STASH_COMMIT_BYTES)
                        if commit := _STASH_COMMIT.match(text):
                            yield f"{prefix}{entry.name} {(commit[1] or b'').decode()}".strip()


def _head_of(path: str) -> bytes:
    with suppress(OSError), open_reader(path, buffering=0) as file:
        return file.read(4096) or b""
    return b""


def _state_of(git_dir: str) -> tuple[int, ...]:
    return tuple(stamp_at(os.path.join(git_dir, name)) for name in ("index", "HEAD", "logs/HEAD"))


def stamp_at(path: str) -> int:
    try:
        found = os.stat(path)
    except OSError:
        return 0
    return hash((found.st_ino, found.st_size, found.st_ctime_ns))
