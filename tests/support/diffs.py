"""Reads a diff from a machine in this process, and gives it to git."""

import os
import stat
import subprocess
from pathlib import Path

from bus_schema.base import OWNER
from bus_schema.diff import ListDiff, ReadDiff, Selection
from services.machine.tools.diff import part
from tests.support.system import need


class Patch(bytes):
    """It also has its `files`, `notes`, `base` and `pages`."""


async def diff_of(project, exact=True, size=1 << 20, **chosen):
    async def ask(request):
        said = await project.send(request, OWNER)
        assert said.outcome == "ok" if isinstance(request, ListDiff) else hasattr(said.reply, "data"), said
        return said.reply

    await part.install(project.machine)
    selection = Selection(**chosen)
    about = await ask(ListDiff(selection))
    while len(about.files) < about.total:
        about.files += (await ask(ListDiff(selection, about.version, len(about.files)))).files
    pages, file, offset = [], 0, 0
    while file < about.total:
        pages.append(await ask(ReadDiff(selection, about.version, file, offset, exact, size=size)))
        file, offset = pages[-1].file, pages[-1].offset
    patch = Patch(b"".join(page.data for page in pages))
    patch.files = {each.name: each for each in about.files}
    patch.notes = about.notes + [*page.notes for page in pages]
    patch.base, patch.pages = about.base, [page.data for page in pages]
    return patch


def git_apply(patch, folder, *flags):
    command = [need("git"), "apply", "--allow-empty", *flags]
    done = subprocess.run(command, cwd=folder, input=patch, capture_output=True)
    assert done.returncode == 0, (done.stderr, patch[:3000])


def files_in(top):
    """What a patch can say of a tree: each file's content and whether it runs, and each link's target."""
    found = {}
    for path in Path(top).rglob("*"):
        name, mode = path.relative_to(top), path.lstat().st_mode
        if ".git" not in name.parts and not stat.S_ISDIR(mode):
            found[str(name)] = os.readlink(path) if stat.S_ISLNK(mode) else (path.read_bytes(), bool(mode & 0o100))
    return found
