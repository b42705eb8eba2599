"""Names the files that a command changed, briefly for its result and at more length for its audit record."""

import os
from collections import Counter

from bus_schema.shell import ChangedFiles
from services.lib.runtime.text import visible
from services.machine.fs.ignores import is_in_git
from services.machine.fs.path_rules import PathRules
from services.machine.fs.states import FileStep

MAX_IN_NOTE = 5
MAX_IN_RECORD = 100
MAX_NAME = 100


def changed_files(steps: list[FileStep], path_rules: PathRules) -> tuple[ChangedFiles | None, str]:
    """Returns what the record lists and what the result says. Neither has any content."""
    remarks = _net_changes(steps, path_rules)
    if not remarks:
        return None, ""
    listed = [path_rules.show(path) for path in list(remarks)[:MAX_IN_RECORD]]
    return ChangedFiles(listed, len(remarks)), _note(remarks, path_rules) if path_rules.may_read else ""


def _net_changes(steps: list[FileStep], path_rules: PathRules) -> dict[str, str]:
    """Says of each path whether it is new, deleted or moved. One that came and went is left out."""
    existed: dict[str, bool] = {}
    remarks: dict[str, str | None] = {}
    for step in steps:
        path = step.path
        if is_in_git(os.path.dirname(path)):
            remarks.setdefault(_git_folder(path), "")
        elif step.source:
            remarks[path] = f"from {_name(step.source, path_rules)}"
            existed[path] = True
        elif not existed.setdefault(path, bool(step.before)):
            remarks[path] = "new" if step.after else None
        elif not step.after:
            remarks[path] = "deleted"
        elif not step.before or path not in remarks:
            remarks[path] = ""
    return {path: remark for path in sorted(remarks) if (remark := remarks[path]) is not None}


def _git_folder(path: str) -> str:
    """A repository's own data counts as one entry."""
    while is_in_git(folder := os.path.dirname(path)):
        path = folder
    return path


def _note(remarks: dict[str, str], path_rules: PathRules) -> str:
    """A folder that is new or deleted stands for all that is in it."""
    tops: dict[str, str] = {}
    for path, remark in remarks.items():
        folder = os.path.dirname(path)
        tops[path] = tops[folder] if remark and remarks.get(folder) == remark else path
    sizes = Counter(tops.values())
    names = []
    for path, size in sizes.most_common(MAX_IN_NOTE):
        remark = f"{remarks[path]}, with {size - 1} inside" if size > 1 else remarks[path]
        names.append(f"{_name(path, path_rules)} ({remark})" if remark else _name(path, path_rules))
    more = f" and {len(sizes) - len(names)} more" if len(sizes) > len(names) else ""
    return f"changed {', '.join(names)}{more}"


def _name(path: str, path_rules: PathRules) -> str:
    name = visible(path_rules.show(path)).replace("\n", "\\n")
    return name if len(name) <= MAX_NAME else f"…{name[-MAX_NAME:]}"
