"""Asks git about a repository's objects. It is shown none of that repository's config, which can name programs."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Collection
from pathlib import Path

from services.machine.fs.paths import is_among, real_path

TIMEOUT_SEC = 20
_SHA256 = "[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n"


def is_ancestor(objects: str, old: bytes, new: bytes, roots: Collection[str]) -> bool:
    return _git(objects, ["merge-base", "--is-ancestor", old.decode(), new.decode()], [old], roots) is not None


def missing_objects(objects: str, ids: Collection[bytes], roots: Collection[str]) -> set[bytes]:
    said = _git(objects, ["cat-file", "--batch-check"], ids, roots) if ids else None
    return {line.split()[0] for line in (said or b"").splitlines() if line.endswith(b" missing")}


def _git(objects: str, words: list[str], ids: Collection[bytes], roots: Collection[str]) -> bytes | None:
    """Returns None if it fails. A git that lies in a root could be an agent's, and is not run."""
    found = (shutil.which("git", path=folder) for folder in os.get_exec_path() if os.path.isabs(folder))
    git = next((real for each in found if each and not is_among(real := real_path(each), roots)), None)
    if not git:
        return None
    with tempfile.TemporaryDirectory(prefix="hawser-") as empty:
        Path(empty, "refs").mkdir()
        Path(empty, "HEAD").write_text("ref: refs/heads/none\n")
        Path(empty, "config").write_text(_SHA256 if any(len(id) == 64 for id in ids) else "")
        environment = {"GIT_DIR": empty, "GIT_OBJECT_DIRECTORY": objects, "GIT_CONFIG_NOSYSTEM": "1", "HOME": empty}
        environment |= {name: os.environ[name] for name in ("SYSTEMROOT",) if name in os.environ}
        try:
            done = subprocess.run(
                [git, *words],
                input=b"\n".join(ids),
                cwd=empty,
                env=environment,
                capture_output=True,
                timeout=TIMEOUT_SEC,
            )
        except OSError, subprocess.TimeoutExpired:
            return None
    return None if done.returncode else done.stdout
