"""What a run left, and how two runs differ."""

import hashlib
import os
import re
import subprocess
from pathlib import Path

from scripts.real_projects.catalog import Online

ALWAYS_VARIES = ("**/__pycache__/**",)
GIT_VIEWS = (
    "log --all --topo-order --format=%T%x20%an%x20%s%d",
    "status --porcelain --branch",
    "ls-files -v",
    "config --local --list",
    "stash list",
    "worktree prune --dry-run --verbose",
    "fsck --no-dangling",
)
MAX_SHOWN = 8


def state(desk):
    """Returns a line for each file, and git's own account of the repository."""
    lines = set()
    varies = (*ALWAYS_VARIES, *desk.project.varies)
    for parent, folders, files in desk.top.walk():
        folders[:] = [name for name in folders if name != ".git"]
        for path in (parent / name for name in files):
            name = path.relative_to(desk.top)
            if not any(map(name.full_match, varies)):
                lines.add(f"{name}: {_content(path)}")
    for view in GIT_VIEWS:
        done = subprocess.run(["git", *view.split()], cwd=desk.top, env=desk.env, capture_output=True, text=True)
        printed = (done.stdout + done.stderr).splitlines()
        if view.startswith("log"):  # Only there does the order matter.
            printed = [f"{number} {line}" for number, line in enumerate(reversed(printed), 1)]
        lines |= {f"git {view.split()[0]}: {line}" for line in printed}
    return lines


def _content(path: Path):
    if path.is_symlink():
        return f"link to {os.readlink(path)}"
    kind = "program" if path.stat().st_mode & 0o100 else "file"
    return f"{kind} {hashlib.sha256(path.read_bytes()).hexdigest()[:12]}"


def differences(owners, agents):
    found = []
    for side, lines in (("owner", owners - agents), ("agent", agents - owners)):
        found += [f"only the {side} has {line}" for line in sorted(lines)[:MAX_SHOWN]]
        if len(lines) > MAX_SHOWN:
            found.append(f"only the {side} has {len(lines) - MAX_SHOWN} more")
    return found


def failures(side, steps):
    return [f"`{step.line}` failed for {side}:\n{step.output[-1200:]}" for step in steps if not step.succeeded]


def needless_questions(project, steps):
    """A step may ask for the network, and a folder of a monorepo once for the history."""
    asked = [(step.line, question) for step in steps for question in step.questions]
    asked = [(line, each) for line, each in asked if not (isinstance(line, Online) and "network" in each.kind)]
    if project.root != "." and asked and re.search("history", asked[0][1].reason):
        del asked[0]
    return [f"`{line}` asked: {question.reason}" for line, question in asked]
