"""What a new key may be. A child is never wider or longer-lived than its parent."""

import secrets
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import PurePosixPath, PureWindowsPath

from bus_schema.base import AGENT_GRANTS, GRANTS, OWNER
from bus_schema.keys import CreateKey, Key
from services.lib.runtime.text import visible
from services.lib.tools import Invalid, Refused
from services.lib.tools.coerce_arguments import suggest

DEFAULT_DAYS = 90
MAX_DAYS = 365
MAX_LABEL = 64
MAX_NAMES = 100
MAX_NAMES_TEXT = 4096
OFFERS = ("shell", "files")


def plan_key(asked: CreateKey, parent: Key | None, now: float) -> Key:
    label = asked.label.strip()
    if not 0 < len(label) <= MAX_LABEL or visible(label) != label or not label.isprintable():
        raise Invalid(f"A label is one line of 1 to {MAX_LABEL} characters, such as 'laptop'.")
    if label.lower() == OWNER.label:
        raise Invalid(f"The label {label!r} is the owner's own. Pick another.")
    days = DEFAULT_DAYS if asked.ttl_days is None else asked.ttl_days
    if not 0 < days <= MAX_DAYS:
        raise Invalid(f"A key lasts more than 0 and at most {MAX_DAYS} days, not {days:g}.")
    for names in (asked.machines, asked.roots, asked.tools):
        if len(names) > MAX_NAMES or sum(map(len, names)) > MAX_NAMES_TEXT:
            raise Invalid(f"A key names at most {MAX_NAMES} machines, roots or tools, in {MAX_NAMES_TEXT} characters.")
        if not all(each and visible(each) == each and "\n" not in each for each in names):
            raise Invalid("A machine, root or tool of a key is one line of text, and not empty.")
    for root in asked.roots:
        if not _path(root).is_absolute() or ".." in _path(root).parts:
            raise Invalid(f"The root {root!r} must be an absolute path without '..'.")
    if not set(asked.offers) <= set(OFFERS) or len(asked.offers) > len(OFFERS):
        raise Invalid(f"A machine can offer {' and '.join(OFFERS)}, nothing else.")
    grants = expand_grants(asked.grants)
    id = f"k_{secrets.token_hex(5)}"
    key = Key(id, label, grants, now, now + days * 86400, asked.machines, asked.roots, asked.tools, asked.offers)
    if parent:
        if wider := [grant for grant in grants if grant not in parent.grants]:
            raise Refused(f"The parent key lacks {', '.join(wider)}, so its child can't have that.")
        key.parent = parent.id
        key.expires = min(key.expires, parent.expires)
        key.machines = _narrowed("machine", key.machines, parent.machines, str.__eq__)
        key.roots = _narrowed("root", key.roots, parent.roots, _root_within)
        key.tools = _narrowed("tool", key.tools, parent.tools, _glob_within)
    return key


def expand_grants(names: tuple[str, ...]) -> tuple[str, ...]:
    wanted = {name.strip().lower() for name in names}
    if unknown := wanted - {*GRANTS, "agent"}:
        name = min(unknown)
        raise Invalid(f"There is no grant {name[:40]!r}.{suggest(name, GRANTS)} Grants: agent, {', '.join(GRANTS)}.")
    return tuple(grant for grant in GRANTS if grant in wanted or ("agent" in wanted and grant in AGENT_GRANTS))


def _narrowed(
    what: str, asked: tuple[str, ...], allowed: tuple[str, ...], within: Callable[[str, str], bool]
) -> tuple[str, ...]:
    for each in asked:
        if allowed and not any(within(each, limit) for limit in allowed):
            raise Refused(f"The {what} {each!r} is beyond the parent key, which has only: {', '.join(allowed)}.")
    return asked or allowed


def _root_within(root: str, limit: str) -> bool:
    return _path(limit) in (_path(root), *_path(root).parents)


def _glob_within(glob: str, limit: str) -> bool:
    """Errs towards no: `a?` matches the text `a*`, which is wider."""
    wildcards = set("*?[")
    if wildcards.isdisjoint(glob):
        return fnmatchcase(glob, limit)
    return glob == limit or (limit.endswith("*") and wildcards.isdisjoint(limit[:-1]) and glob.startswith(limit[:-1]))


def _path(root: str) -> PurePosixPath | PureWindowsPath:
    return PurePosixPath(root) if root.startswith("/") else PureWindowsPath(root)
