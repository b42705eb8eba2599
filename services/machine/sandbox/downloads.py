"""Copies what a lock file names, such as Go modules and crates, from the owner's caches to a key's own.

So a project that the owner has built needs no network, and no command can write to the owner's caches.
"""

import io
import json
import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal

from services.machine.fs.platforms import Folder, open_reader
from services.machine.sandbox.environment import go_settings

type Download = tuple[Literal["go", "crate", "crate-index", "pnpm-check"], str]
"""The kind of cache, and a file's path in it. pnpm's check goes by the lock file's own path."""

MAX_FILE_BYTES = 16 << 20
PNPM_CHECKS = Path("pnpm/lockfile-verified.jsonl")
_GO_WORD = r"\w[\w.~+-]*+"
_GO_SUM = re.compile(rf"(?ma)^({_GO_WORD}(?:/{_GO_WORD})*+) (v[\w.+-]++)(/go\.mod)? h1:")
_CRATE = re.compile(r'(?ma)^name = "([\w-]++)"\r?\nversion = "(\d[\w.+-]*+)"\r?\nsource = "(?:registry|sparse)\+')


def go_modules_in(go_sum: str) -> Iterator[Download]:
    for module, version, only_go_mod in _GO_SUM.findall(go_sum):
        path = re.sub("[A-Z]", lambda capital: f"!{capital[0].lower()}", f"{module}/@v/{version}")
        for ending in ("mod", "info") if only_go_mod else ("zip", "ziphash"):
            yield "go", f"{path}.{ending}"


def crates_in(cargo_lock: str) -> Iterator[Download]:
    for name, version in _CRATE.findall(cargo_lock):
        lower = name.lower()
        shelf = {1: "1", 2: "2", 3: f"3/{lower[0]}"}.get(len(lower), f"{lower[:2]}/{lower[2:4]}")
        yield "crate", f"{name}-{version}.crate"
        yield "crate-index", f".cache/{shelf}/{lower}"
        yield "crate-index", "config.json"


def copy_downloads(downloads: Iterable[Download], cache: Path) -> None:
    """What can't be copied is left for the command to fetch."""
    places = _places(Path.home())
    for kind, name in downloads:
        with suppress(OSError):
            if kind == "pnpm-check":
                _copy_pnpm_checks(name, cache)
        for owners, keys in places.get(kind, ()):
            with suppress(OSError):
                _copy_if_newer(owners / name, cache, Path(keys, name))


def _copy_pnpm_checks(lock_file: str, cache: Path) -> None:
    """pnpm asks the registry about each package, unless it has a record of checking that very lock file."""
    owners = (cache_home() / PNPM_CHECKS).read_text(errors="replace").splitlines()
    keys = read_untrusted(str(cache / PNPM_CHECKS)).splitlines()
    new = [line for line in owners if json.dumps(lock_file, ensure_ascii=False) in line and line not in keys]
    if new:
        put_in_cache(io.BytesIO(os.fsencode("\n".join([*keys, *new, ""]))), cache, PNPM_CHECKS)


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def _places(user: Path) -> dict[str, list[tuple[Path, str]]]:
    """Returns the owner's folders of each kind, each with its place in a key's cache."""
    go = go_settings(user)
    go_path = go.get("GOPATH", "").split(os.pathsep)[0] or user / "go"
    modules = Path(go.get("GOMODCACHE") or Path(go_path, "pkg/mod"))
    cargo = Path(os.environ.get("CARGO_HOME") or user / ".cargo")

    def registries(part: str) -> list[tuple[Path, str]]:
        return [(each, f"cargo/registry/{part}/{each.name}") for each in cargo.glob(f"registry/{part}/*/")]

    return {
        "go": [(modules / "cache/download", "go/pkg/mod/cache/download")],
        "crate": registries("cache"),
        "crate-index": registries("index"),
    }


def _copy_if_newer(source: Path, cache: Path, name: Path) -> None:
    changed = source.stat().st_mtime_ns
    with suppress(FileNotFoundError):
        if (cache / name).lstat().st_mtime_ns >= changed:
            return
    with source.open("rb") as content:
        put_in_cache(content, cache, name)


def read_untrusted(path: str) -> str:
    """Returns "" for a link, a pipe or anything else that is no plain file."""
    try:
        with open_reader(path) as file:
            regular = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
            data = file.read(MAX_FILE_BYTES) if regular else b""
    except OSError:
        return ""
    return os.fsdecode(data).removeprefix("\ufeff").replace("\0", "")


def make_in_cache(cache: Path, name: Path) -> None:
    """Makes a folder. A command may have left links in its cache, so none is followed."""
    for part in name.parts:
        with Folder(str(cache)) as folder, suppress(FileExistsError):
            os.mkdir(folder.at(part), dir_fd=folder.fd)
        cache /= part


def put_in_cache(content: BinaryIO, cache: Path, name: Path) -> None:
    make_in_cache(cache, name.parent)
    with Folder(str(cache / name.parent)) as folder:
        draft = f".{secrets.token_hex(8)}"
        try:
            with open(folder.open_to_write(draft, os.O_CREAT | os.O_EXCL), "wb") as file:
                shutil.copyfileobj(content, file)
            os.replace(folder.at(draft), folder.at(name.name), src_dir_fd=folder.fd, dst_dir_fd=folder.fd)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(folder.at(draft), dir_fd=folder.fd)
