"""A home as one file, and back. A backup may be made while the bridge runs."""

import gzip
import io
import json
import os
import shutil
import tarfile
import tempfile
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from services.audit.files import locked
from services.lib.tools import Failed, Invalid, Refused

VERSION = 1
MANIFEST = "hawser-backup.json"
ATTEMPTS = 20
SKIPPED = ("run", "logs", "shell", "servers", "releases", "redis.sock", "journal.db", "journal.db-wal", "undo.running")
"""A bridge makes these again, or needs them only while it runs."""
HELD = "undo-files"
"""These are links to large files of the roots, and whole folders that agents deleted."""


def back_up(home: Path, archive: Path) -> None:
    if archive.exists():
        raise Refused(f"{archive} exists. Name a new file.")
    if archive.resolve().is_relative_to(home):
        raise Invalid("A backup can't be kept in the home that it saves. Name a file elsewhere.")
    (home / "run").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home / "run") as folder:
        staged = Path(folder)
        _stage(home, staged)
        with open(archive, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            try:
                with tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as tar:
                    manifest = json.dumps({"version": VERSION, "made": time.time()})
                    entry = tarfile.TarInfo(MANIFEST)
                    entry.size = len(manifest)
                    tar.addfile(entry, io.BytesIO(manifest.encode()))
                    for path in sorted(staged.iterdir()):
                        tar.add(path, path.name)
                file.flush()
                os.fsync(file.fileno())
            except BaseException:
                archive.unlink()
                raise


def _stage(home: Path, staged: Path) -> None:
    # Redis comes before the audit files, which may be ahead of it but never behind.
    if (log := home / "redis" / "appendonlydir").exists():
        _copy_consistently([log], staged / "redis", lambda: [path.read_bytes() for path in log.glob("*.manifest")])
    if (audit := home / "audit").exists():
        with locked(audit):
            shutil.copytree(audit, staged / "audit")
    if (store := home / "undo.db").exists():
        wal = home / "undo.db-wal"
        _copy_consistently([store, wal], staged, lambda: (store.stat().st_mtime_ns, _head(wal)))
    for path in home.iterdir():
        if path.name not in (*SKIPPED, HELD, "redis", "audit", "undo.db", "undo.db-wal"):
            _copy(path, staged)


def _copy_consistently(paths: list[Path], folder: Path, generation: Callable[[], object]) -> None:
    """These files only grow at their ends, which a reader bears, until their `generation` changes."""
    for _ in range(ATTEMPTS):
        with suppress(FileNotFoundError, shutil.Error):
            before = generation()
            for path in filter(Path.exists, paths):
                _copy(path, folder)
            if generation() == before:
                return
        for copy in (folder / path.name for path in paths):
            if copy.is_dir():
                shutil.rmtree(copy, ignore_errors=True)
            else:
                copy.unlink(missing_ok=True)
    raise Failed(f"{paths[0]} can't be copied, or keeps changing. Check the disk, run `hawser pause`, and try again.")


def _copy(path: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    (shutil.copytree if path.is_dir() else shutil.copy2)(path, folder / path.name)


def _head(path: Path) -> bytes:
    with suppress(FileNotFoundError), path.open("rb") as file:
        return file.read(32)
    return b""


def restore(archive: Path, home: Path) -> Path | None:
    """Returns the folder to which what the home held was moved."""
    (home / "run").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home / "run") as folder:
        _unpack(archive, Path(folder))
        aside = None
        if present := [path for path in home.iterdir() if path.name not in ("run", "logs")]:
            aside = Path(tempfile.mkdtemp(prefix=time.strftime("replaced-%Y-%m-%d-"), dir=home / "run"))
            for path in present:
                path.rename(aside / path.name)
        for path in Path(folder).iterdir():
            path.rename(home / path.name)
    return aside


def _unpack(archive: Path, folder: Path) -> None:
    try:
        with tarfile.open(archive, "r:gz") as tar:
            manifest = tar.extractfile(MANIFEST)
            version = json.load(manifest)["version"] if manifest else 0
            if version > VERSION:
                raise Refused(f"{archive} has format {version}, from a newer Hawser. Update Hawser here.")
            members = [each for each in tar if each.name != MANIFEST and each.name.split("/")[0] not in SKIPPED]
            tar.extractall(folder, members, filter="data")
            while tar.fileobj.read(1 << 20):  # gzip checks its sum only at the end.
                pass
    except FileNotFoundError:
        raise Invalid(f"There is no file {archive}.") from None
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, KeyError, ValueError) as error:
        raise Invalid(f"{archive} is not a whole Hawser backup ({error}). Nothing was changed.") from None
