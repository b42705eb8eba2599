"""Works out what one git command would discard. A form or an option that is not known here can't be told."""

import io
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from services.machine.fs.loss import Content, Loss
from services.machine.fs.paths import real_path
from services.machine.fs.states import chunk_name, chunks_of
from services.machine.fs.view import View
from services.machine.policy.git_query import query_git
from services.machine.policy.options import split
from services.machine.policy.syntax import Words
from services.machine.policy.targets import Unknown, entries_named, entry_named, is_cache, losses_below

MAX_BLOBS_BYTES = 64 << 20

_OPTIONS = {
    "branch": "-d -D --delete -f --force",
    "checkout": "--ours --theirs",
    "clean": "-f --force -d -x",
    "reset": "--hard",
    "restore": "--ours --theirs -W --worktree -S --staged",
    "rm": "-r -f --force",
    "worktree": "-f --force",
}
_HARMLESS = {"-q", "--quiet", "-v", "--verbose"}
_FORCED = "-D -f --force"
_SUBMODULE = b"160000"
_INDEX_ENTRY = re.compile(rb"(\d+) (\w+) (\d)\t([^\0]*)\0  ctime: (\d+):(\d+)\n  mtime: (\d+):(\d+)\n.*\n.*\n.*\n")


def losses_of(words: Words, view: View, folder: str, is_rearranged: bool) -> Iterator[Loss]:
    """With `is_rearranged`, the line changes files first, so only the forms that git itself guards can be told."""
    command = words[1]
    arguments = split(words[2:], ())
    if command not in _OPTIONS or {name for name, _ in arguments.options} - {*_OPTIONS[command].split(), *_HARMLESS}:
        raise Unknown
    here = entry_named(view, folder, "./")
    is_forced = bool(arguments.values(_FORCED))
    match command, *arguments.operands:
        case "branch", *_ if not is_forced:  # Git refuses to delete a branch that is not merged.
            return
        case "worktree", "prune":
            _require_worktrees_in_sight(view, here)
        case "worktree", "remove", name if not is_forced:
            yield from _clean_worktree(view, entry_named(view, folder, f"{name}/"))
        case _ if is_rearranged:
            raise Unknown
        case "branch", *names:
            for name in names:
                _git(here, "merge-base", "--is-ancestor", f"refs/heads/{name}", "HEAD")
        case "worktree", "remove", name:
            yield from losses_below(view, _worktree(entry_named(view, folder, f"{name}/")))
        case "rm", *paths:
            for name in _names(here, "--cached", "--", *_pathspecs(view, folder, paths)):
                yield from losses_below(view, entry_named(view, folder, name))
        case "clean", *paths:
            ignored = [] if arguments.values("-x") else ["--exclude-per-directory=.gitignore"]
            yield from _untracked(view, here, *ignored, "--", *_pathspecs(view, folder, paths or ["."]))
        case ("reset",) | ("reset", "HEAD"):
            yield from _restored(view, here, [":/"], from_head=True)
        case "checkout", "HEAD", *paths if paths and words[words.index("HEAD") - 1] != "--":
            yield from _restored(view, here, _pathspecs(view, folder, paths), from_head=True)
        case "checkout", *paths if paths and _names_no_commit(here, words, paths[0]):
            yield from _restored(view, here, _pathspecs(view, folder, paths), from_head=False)
        case "restore", *paths if paths:
            from_head = bool(arguments.values("-S --staged"))
            yield from _restored(view, here, _pathspecs(view, folder, paths), from_head)
        case _:
            raise Unknown


def _git(folder: str, *arguments: str, given: bytes = b"") -> bytes:
    output = query_git(folder, *arguments, given=given)
    if output is None:
        raise Unknown
    return output


def _names(folder: str, *arguments: str) -> list[str]:
    return os.fsdecode(_git(folder, "ls-files", "-z", *arguments)).split("\0")[:-1]


def _names_no_commit(here: str, words: Words, first: str) -> bool:
    if "--" in words:
        return words.index("--") < words.index(first, 2)
    return query_git(here, "rev-parse", "--verify", "--quiet", "--end-of-options", first) is None


def _pathspecs(view: View, folder: str, words: list[str]) -> list[str]:
    """Git's reading of a pattern takes in all that the shell's does."""
    for word in words:
        if word.startswith(":"):  # It may exclude paths, or start at a top that the key does not see.
            raise Unknown
        entries_named(view, folder, word)
    return words


def _require_worktrees_in_sight(view: View, here: str) -> None:
    """To git in a sandbox, a worktree outside the roots looks deleted."""
    common = os.fsdecode(_git(here, "rev-parse", "--git-common-dir")).removesuffix("\n")
    for record in Path(here, common, "worktrees").glob("*/gitdir"):
        if not record.is_file() or record.is_symlink():
            raise Unknown
        named = os.path.join(record.parent, os.fsdecode(record.read_bytes()).rstrip("\r\n"))
        if os.path.lexists(named) and not view.includes(real_path(named), write=True):
            raise Unknown


def _worktree(real: str) -> str:
    """Git also finds a worktree by the end of its path."""
    if not os.path.isfile(os.path.join(real, ".git")):
        raise Unknown
    return real


def _clean_worktree(view: View, real: str) -> Iterator[Loss]:
    """Git refuses one with changes, but removes its ignored files."""
    yield from losses_below(view, os.path.join(_worktree(real), ".git"))
    if not view.is_in_own_tmp(real):
        yield from _untracked(view, real)


def _untracked(view: View, folder: str, *arguments: str) -> Iterator[Loss]:
    for name in _names(folder, "--others", "--directory", *arguments):
        path = os.path.normpath(os.path.join(folder, name))
        if not (name.endswith("/") and is_cache(path)):
            yield from losses_below(view, path)


def _restored(view: View, here: str, pathspecs: list[str], from_head: bool) -> Iterator[Loss]:
    """Yields the files that may differ from what would replace them: the index's version, or the last commit's."""
    staged: defaultdict[str, list[bytes]] = defaultdict(list)
    changed = set()
    conflicts = set()
    for path, blob, in_conflict, is_touched in _index(here, pathspecs):
        staged[path].append(blob)
        if in_conflict:
            conflicts.add(path)
        if in_conflict or is_touched:
            changed.add(path)
    for path in conflicts:  # A rebase starts from the file of the branch's old tip.
        old_tip = query_git(here, "rev-parse", "--verify", "--quiet", f"ORIG_HEAD:./{os.path.relpath(path, here)}")
        staged[path] += (old_tip or b"").split()
    committed = dict(_staged_changes(here, pathspecs)) if from_head else {}
    paths = [path for path in changed | set(committed) if not view.is_in_own_tmp(path)]
    contents = _contents(here, {blob for path in paths for blob in staged[path] + committed.get(path, [])})

    def versions(blobs: list[bytes]) -> frozenset[Content]:
        return frozenset(content for blob in blobs for content in contents[blob])

    for path in paths:
        if not view.includes(path, write=True) or (os.path.isdir(path) and not os.path.islink(path)):
            raise Unknown
        if path in committed and path not in conflicts:
            yield Loss(path, versions(committed[path]), versions(staged[path]))
        else:
            yield Loss(path, versions(staged[path]), in_conflict=path in conflicts)


def _index(here: str, pathspecs: list[str]) -> Iterator[tuple[str, bytes, bool, bool]]:
    """Yields each entry's path and blob, whether it is in conflict, and whether its file was touched since."""
    listing = _git(here, "ls-files", "-z", "--stage", "--debug", "--", *pathspecs)
    entries = _INDEX_ENTRY.findall(listing)
    if len(entries) != listing.count(b"\0"):
        raise Unknown
    for mode, blob, stage, name, *times in entries:
        path = os.path.normpath(os.path.join(here, os.fsdecode(name)))
        if mode != _SUBMODULE:
            yield path, blob, stage != b"0", _was_touched(path, times)
        elif query_git(here, "config", "--type=bool", "submodule.recurse") == b"true\n":
            raise Unknown


def _staged_changes(here: str, pathspecs: list[str]) -> Iterator[tuple[str, list[bytes]]]:
    """Yields each path that the index has otherwise than the last commit, with that commit's blob if it has one."""
    top = os.fsdecode(_git(here, "rev-parse", "--show-toplevel")).removesuffix("\n")
    fields = _git(here, "diff-index", "--cached", "--raw", "-z", "--no-renames", "HEAD", "--", *pathspecs).split(b"\0")
    for facts, name in zip(fields[::2], fields[1::2], strict=False):
        blob = facts.split()[2]
        yield os.path.join(top, os.fsdecode(name)), [blob] if blob.strip(b"0") else []


def _was_touched(path: str, times: list[bytes]) -> bool:
    try:
        found = os.lstat(path)
    except FileNotFoundError:
        return False
    return (*divmod(found.st_ctime_ns, 10**9), *divmod(found.st_mtime_ns, 10**9)) != tuple(map(int, times))


def _contents(here: str, blobs: set[bytes]) -> dict[bytes, list[Content]]:
    """Returns each blob as it is, and with the line ends that a checkout may have given it."""
    asked = b"".join(blob + b"\n" for blob in blobs)
    sizes = _git(here, "cat-file", "--batch-check=%(objectsize)", given=asked).splitlines()
    if not all(map(bytes.isdigit, sizes)) or sum(map(int, sizes)) > MAX_BLOBS_BYTES:
        raise Unknown
    output = io.BytesIO(_git(here, "cat-file", "--batch=%(objectsize)", given=asked))
    contents = {}
    for blob in blobs:
        data = output.read(int(output.readline()) + 1)[:-1]
        contents[blob] = [chunks_of(each, chunk_name) for each in (data, data.replace(b"\n", b"\r\n"))]
    return contents
