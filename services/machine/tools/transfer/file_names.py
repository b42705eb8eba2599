"""Chooses the name that an uploaded file gets."""

import itertools
import os
import re
from collections.abc import Iterator

from services.lib.runtime.text import visible

UPLOADS = "uploads"
MAX_NAME_BYTES = 200


def safe_name(given: str) -> str:
    """Makes one plain name, whatever system or sender it came from."""
    last = re.split(r"[/\\]", given[-4096:].rstrip("/\\"))[-1]
    name = "".join(each if visible(each) == each and each not in "\t\n:" else "_" for each in last).strip()
    stem, suffix = os.path.splitext(re.sub("^-", "_", name) if name.strip(".") else "file")
    suffix = _cut(suffix, 40)
    return _cut(stem, MAX_NAME_BYTES - len(suffix.encode())) + suffix


def upload_paths(given: str) -> Iterator[str]:
    """Yields where it would go, and then the names to try if that is taken."""
    name = safe_name(given)
    yield f"{UPLOADS}/{name}"
    stem, suffix = os.path.splitext(name)
    if stem.endswith(".tar"):
        stem, suffix = stem.removesuffix(".tar"), f".tar{suffix}"
    yield from (f"{UPLOADS}/{stem}-{number}{suffix}" for number in itertools.count(2))


def _cut(text: str, size: int) -> str:
    return text.encode()[:size].decode(errors="ignore")
