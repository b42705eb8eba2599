"""Ids, names and texts as people and models write them."""

import re

from bus_schema.board import EVERYONE, MAX_TEXT_BYTES
from services.lib.tools import Invalid

MAX_NAME = 64
MAX_NOTE_BYTES = 16 << 10
MAX_MESSAGE_BYTES = 64 << 10
_ID = re.compile(r"[Tt#]?0*([1-9][0-9]{0,11})")
# Names are ASCII, so that no name looks like another.
_NAME = re.compile(rf"[a-z0-9][a-z0-9._-]{{0,{MAX_NAME - 1}}}")
EVERYONE_WORDS = (EVERYONE, "*", "any", "anyone", "everyone")


def task_id(text: str) -> str:
    if not (found := _ID.fullmatch(text.strip())):
        raise Invalid(f"{text[:40]!r} is not a task id. Ids read T1, T2 and so on; get_tasks lists them.")
    return f"T{found[1]}"


def agent_name(text: str) -> str:
    name = "-".join(text.strip().removeprefix("@").lower().split())
    if not _NAME.fullmatch(name):
        raise Invalid(f"{text[:80]!r} is not a name. Use up to {MAX_NAME} of a-z, 0-9, '.', '_' and '-'.")
    return name


def name_from_label(label: str) -> str:
    return re.sub(r"[^a-z0-9._-]+", "-", label.lower()).strip("._-")[:MAX_NAME] or "agent"


def addressee(text: str) -> str:
    """Returns a name, or "" for everyone."""
    return "" if text.strip().removeprefix("@").lower() in ("", *EVERYONE_WORDS) else agent_name(text)


def checked(what: str, text: str, most: int = MAX_TEXT_BYTES, *, required: bool = False) -> str:
    if required and not text.strip():
        raise Invalid(f"The {what} is empty. Say what you want in it.")
    if (size := len(text.encode())) > most:
        raise Invalid(f"The {what} has {size} bytes; the limit is {most}. Put it in a file, and name the file instead.")
    return text
