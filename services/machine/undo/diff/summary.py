"""Names the files that a command changed, briefly for its result and at more length for its audit record."""

import os
from collections import Counter

from bus_schema.shell import ChangedFiles
from services.lib.runtime.text import visible
from services.machine.fs.path_rules import PathRules
from services.machine.fs.states import Step

MAX_IN_NOTE = 5
MAX_IN_RECORD = 100
MAX_NAME = 100
_GIT = os.fsencode(f"{os.sep}.git{os.sep}")


def is_git_data(path: bytes) -> bool:
    """Says whether it is a repository's own data, which no patch may touch."""
    return _GIT in path.lower() + _GIT[:1]


def changed_files(steps: list[Step], path_rules: PathRules) -> tuple[ChangedFiles | None, str]:
    """Returns what the record lists and what the result says. Neither has any content."""
    remarks = _net_changes([step for step in steps if not is_git_data(step.raw_path)], path_rules)
    # Even `git status` rewrites the index.
    in_git = (step.raw_path for step in steps if is_git_data(step.raw_path) and not step.raw_path.endswith(b"index"))
    remarks |= dict.fromkeys((path[: (path.lower() + _GIT[:1]).index(_GIT) + len(_GIT) - 1] for path in in_git), "")
    if not remarks:
        return None, ""
    listed = [path_rules.show(os.fsdecode(path)) for path in list(remarks)[:MAX_IN_RECORD]]
    return ChangedFiles(listed, len(remarks)), _note(remarks, path_rules) if path_rules.may_read else ""


def _net_changes(steps: list[Step], path_rules: PathRules) -> dict[bytes, str]:
    """Says of each path whether it is new, deleted or moved. One that came and went is left out."""
    first = {step.raw_path: step for step in reversed(steps)}
    last = {step.raw_path: step for step in steps}
    remarks = {}
    for path in sorted(last):
        existed = bool(first[path].before or first[path].tail)
        if last[path].raw_source:
            remarks[path] = f"from {_name(last[path].raw_source, path_rules)}"
        elif last[path].after or last[path].tail:
            remarks[path] = "" if existed else "new"
        elif existed:
            remarks[path] = "deleted"
    return remarks


def _note(remarks: dict[bytes, str], path_rules: PathRules) -> str:
    """A folder that is new or deleted stands for all that is in it."""
    tops: dict[bytes, bytes] = {}
    for path, remark in remarks.items():
        folder = path.rpartition(_GIT[:1])[0]
        tops[path] = tops[folder] if remark and remarks.get(folder) == remark else path
    sizes = Counter(tops.values())
    names = []
    for path, size in list(sizes.items())[:MAX_IN_NOTE]:
        remark = f"{remarks[path]}, with {size - 1} inside" if size > 1 else remarks[path]
        names.append(f"{_name(path, path_rules)} ({remark})" if remark else _name(path, path_rules))
    more = f" and {len(sizes) - len(names)} more" if len(sizes) > len(names) else ""
    return f"changed {', '.join(names)}{more}"


def _name(path: bytes, path_rules: PathRules) -> str:
    name = visible(path_rules.show(os.fsdecode(path))).replace("\n", "\\n")
    return name if len(name) <= MAX_NAME else f"…{name[-MAX_NAME:]}"
