"""One random sequence of commands, file tools, the owner's saves, undos and redos, checked after every step.

Each file of the starting tree has one line that only the owner writes, `owner <name> <count>`. So a save can be told
from the agent's work wherever the file goes, and the tree that a full undo must give is known.
"""

import os
import random
import re
import shutil
import stat
import subprocess
from contextlib import suppress
from pathlib import Path

from bus_schema.base import OWNER
from bus_schema.files import PreviewUndo, UndoSelected
from services.lib.tools import Failed
from services.machine.undo.store import OUTSIDE
from tests.support.system import need

OWNERS_LINE = re.compile(rb"owner (\S+) \d+\n")
APPENDED_WHOLE_BYTES = 300
"""The test lowers the product's limit to this, so that `app.log` counts as large."""
TRACKED = ("a.txt", "src/b.txt", "src/deep/c.txt")
IGNORED = ("notes.db", "data/rows", ".env", "app.log")
NEW_NAMES = ("x", "y.db", "src/x", "data/y", "new/deep/z", "a.txt", "src", "data")
GIT_LINES = (
    *("add -A", "commit -qam work", "commit -q --amend -m again", "reset -q --hard", "reset -q --hard HEAD~1"),
    *("branch -D side", "tag -d v1", "checkout -qf side", "checkout -qb new", "clean -qfdx", "pack-refs --all"),
    *("prune", "stash -q", "stash drop -q"),
)
STEPS = 8


def git(root, line):
    who = {f"GIT_{role}_{part}": "test" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
    environment = who | {"GIT_CONFIG_NOSYSTEM": "1", "GIT_DIR": ".git"}
    return subprocess.run([need("git"), *line.split()], cwd=root, env=environment, capture_output=True)


def make_template(root):
    for name in (*TRACKED, *IGNORED):
        lines = "".join(f"{name} line {number}\n" for number in range(30 if name == "app.log" else 3))
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{name}\nowner {name} 0\n{name} again\n{lines}")
    (root / ".gitignore").write_text("*.db\n*.log\ndata/\n.env\n")
    (root / "link").symlink_to("src/b.txt")
    (root / "data/binary").write_bytes(bytes(range(256)))
    history = "init -q -b main --template=; config maintenance.auto false; add .gitignore a.txt; commit -qm one"
    history += "; tag v1; checkout -qb side; add link; commit -qm side; checkout -q main; checkout side link"
    for line in f"{history}; add -A; commit -qm two; gc -q".split("; "):
        assert not git(root, line).returncode, line


def picture(root):
    """Returns each entry's mode and content, without the repository."""
    entries = {}
    folders = [str(root)]
    for folder in folders:
        for entry in os.scandir(folder):
            name, mode = entry.path[len(folders[0]) + 1 :], entry.stat(follow_symlinks=False).st_mode
            if name == ".git":
                continue
            if stat.S_ISREG(mode):
                with open(entry.path, "rb", buffering=0) as file:
                    entries[name] = (mode, file.read())
            else:
                entries[name] = (mode, os.readlink(entry.path) if stat.S_ISLNK(mode) else None)
            if stat.S_ISDIR(mode):
                folders.append(entry.path)
    return entries


def refs(root):
    """Returns what git itself says the refs are. It must find the repository sound."""
    checked = git(root, "fsck --no-dangling")
    assert not checked.returncode, checked
    return {name: id for id, name in map(bytes.split, git(root, "show-ref").stdout.splitlines())}


def contents(tree):
    return {content for _, content in tree.values() if isinstance(content, bytes)}


def owners_lines(tree):
    """Returns the paths and the lines that have each name."""
    found = {}
    for path, (_, content) in tree.items():
        for line in OWNERS_LINE.finditer(content) if isinstance(content, bytes) else ():
            found.setdefault(line[1], []).append((path, line[0]))
    return found


class Sequence:
    """In an orderly one only the last change is undone, and only the last undo redone."""

    def __init__(self, project, seed, starting_refs):
        self.project, self.root = project, project.root
        self.chance = random.Random(seed)
        self.is_orderly = seed % 2 == 0
        self.uses_git = self.chance.random() < 0.3
        self.starting_refs = starting_refs
        self.tree = picture(self.root)
        self.wanted = dict(self.tree)  # A full undo must give this.
        self.ever = contents(self.tree)
        self.kept = set()
        self.tails = set()
        self.seen = set()
        self.calls = []  # All that changed something are here, undos too.
        self.before = {}  # Each call has the tree before it, until the owner saves again.
        self.undos = []
        self.entangled = set()  # The agent has removed, copied or rewritten these lines of the owner's.
        self.clashing = set()  # The owner has saved those since, so they can't be expected to merge.
        self.story = []
        self.count = 0

    async def run(self):
        for _ in range(STEPS):
            steps = {
                self.command: 5,
                self.tool: 4,
                self.save: 2,
                self.save_beside_command: 1,
                self.undo: 3,
                self.redo: 2,
            }
            await self.chance.choices(list(steps), list(steps.values()))[0]()
            await self.check_nothing_is_lost()
        await self.undo_all()
        await self.check_nothing_is_lost()

    def text(self):
        self.count += 1
        return f"agent {self.count}\n"

    def some_entry(self):
        return self.chance.choice(sorted(self.tree) or NEW_NAMES)

    def some_file(self):
        return self.chance.choice([path for path in sorted(self.tree) if stat.S_ISREG(self.tree[path][0])] or NEW_NAMES)

    def some_name(self):
        return self.chance.choice(NEW_NAMES)

    def some_line(self, path):
        """Returns a line that is the agent's to change."""
        content = self.tree.get(path, (0, b""))[1]
        lines = content.splitlines(keepends=True) if isinstance(content, bytes) else []
        return self.chance.choice([line for line in lines if re.search(rb"line|agent", line)] or [b"none"])

    def deed(self):
        """Does one thing that a command might. It never goes through a link."""
        entry, file, name = self.some_entry(), self.some_file(), self.some_name()
        line, text = self.some_line(file), self.text().encode()
        source, target, new = self.root / entry, self.root / file, self.root / name
        deeds = {
            f"edit {file}": lambda: target.write_bytes(target.read_bytes().replace(line, text)),
            f"sed -i {file}": lambda: _replace(target, target.read_bytes().replace(line, text)),
            f"append to {file}": lambda: target.write_bytes(target.read_bytes() + text),
            f"write {name}": lambda: _with_folders(new).write_bytes(text),
            f"cp {file} {name}": lambda: _with_folders(new).write_bytes(target.read_bytes()),
            f"mv {entry} {name}": lambda: source.rename(_with_folders(new)),
            f"mv {file} {name} ": lambda: target.rename(_with_folders(new)),
            f"swap {entry} {file}": lambda: _swap(source, target),
            f"rm -r {entry}": lambda: _remove(source),
            f"chmod {file}": lambda: target.chmod(self.chance.choice([0o600, 0o755])),
            f"ln -s {file} {name}": lambda: _with_folders(new).symlink_to(file),
            f"ln {file} {name}": lambda: _with_folders(new).hardlink_to(target),
        }
        if self.uses_git and self.chance.random() < 0.6:
            words = self.chance.choice(GIT_LINES)
            deeds = {f"git {words}": lambda: git(self.root, words)}
            if self.chance.random() < 0.1:
                deeds = {"rm -r .git": lambda: shutil.rmtree(self.root / ".git")}
        title = self.chance.choice(list(deeds))
        above = (each for path in (source.parent, target, new) for each in (path, *path.parents[:3]))
        if not any(each.is_symlink() for each in above):
            self.story.append(f"  {title}")
            with suppress(OSError):
                deeds[title]()

    async def command(self):
        self.story.append("command:")
        deeds = self.chance.choice([1, 1, 2, 3])
        call = await self.project.command(lambda: [self.deed() for _ in range(deeds)])
        self.note_agents(call, is_plain=deeds == 1 and not self.story[-1].startswith(("  git", "  swap")))

    async def tool(self):
        file, entry, name = self.some_file(), self.some_entry(), self.some_name()
        tool, args = self.chance.choice(
            [
                ("write_file", {"path": name, "content": self.text()}),
                ("write_file", {"path": self.chance.choice([file, "app.log"]), "content": self.text(), "append": True}),
                ("edit_file", {"path": file, "old": self.some_line(file).decode("latin-1"), "new": self.text()}),
                ("move_path", {"src": entry, "dst": name, "overwrite": True}),
                ("delete_file", {"path": entry, "recursive": True}),
            ]
        )
        said = await self.project(tool, **args)
        self.story.append(f"{tool} {args}: {said}")
        assert "failed inside" not in said
        self.note_agents(said.call, is_plain=True)

    def note_agents(self, call, is_plain):
        self.before[call], self.tree = self.tree, picture(self.root)
        self.entangle(self.before[call], is_plain)

    def entangle(self, tree_before, is_plain):
        """One plain deed that moves a file keeps it the same file. Anything less clear may not."""
        was = owners_lines(tree_before)
        for name, places in owners_lines(self.tree).items():
            old = was.get(name, [])
            is_same_line = len(places) == len(old) == 1 and places[0][1] == old[0][1]
            if not is_same_line or (places != old and not is_plain):
                self.entangled.add(name)

    def write_owners_line(self, but=""):
        self.count += 1
        found = [(name, *place) for name, places in sorted(owners_lines(self.tree).items()) for place in sorted(places)]
        found = [each for each in found if each[1] != but]
        if not found or self.chance.random() < 0.25:
            path = f"mine{self.count}"
            (self.root / path).write_text(f"{path}\nowner {path} 0\n{path} again\n{path} line\n")
            self.wanted[path] = picture(self.root)[path]
        else:
            name, path, old = self.chance.choice(found)
            line = b"owner %s %d\n" % (name, self.count)
            file = self.root / path
            overwritten = {self.tree[path][1]}  # That is the owner's to do, and no loss.
            self.ever = {each for each in self.ever - overwritten if not self.is_in_tails(each, overwritten)}
            self.chance.choice([_replace, Path.write_bytes])(file, self.tree[path][1].replace(old, line))
            mode, content = self.wanted[name.decode()]
            self.wanted[name.decode()] = (mode, OWNERS_LINE.sub(line, content))
            self.clashing |= {name} & self.entangled
        self.story.append(f"the owner saves {path}")
        self.before.clear()
        self.tree = picture(self.root)

    async def save(self):
        self.write_owners_line()

    async def save_beside_command(self):
        name = f"output{self.count}"
        call, around = self.project.running(wrote=[self.root / name])
        async with around:
            self.story.append(f"a command writes {name}, and meanwhile")
            (self.root / name).write_text(self.text())
            self.write_owners_line()
        self.note_agents(call, is_plain=True)
        del self.before[call]

    async def undo(self):
        if self.is_orderly:
            request = {"commits": True}
        elif self.calls:
            request = {"calls": tuple(self.chance.choices(self.calls, k=self.chance.choice([1, 1, 2])))}
            request |= self.chance.choice([{}, {}, {"force": True}, {"commits": True}, {"only": (self.some_entry(),)}])
        else:
            return
        await self.take_back(request)

    async def redo(self):
        if self.undos and (not self.is_orderly or self.undos[-1] == self.calls[-1]):
            await self.take_back({"calls": (self.undos.pop(),)})

    async def take_back(self, request):
        preview = await self.project.send(PreviewUndo(**request), OWNER) if self.chance.random() < 0.3 else None
        said = await self.project.send(UndoSelected(**request), OWNER)
        self.story.append(f"undo {request}: {said}")
        was, self.tree = self.tree, picture(self.root)
        assert "failed inside" not in said
        if preview:
            assert (said.outcome == "ok") == (preview.outcome == "ok" and "would be refused" not in preview), preview
        if said.outcome != "ok":
            assert self.tree == was, "an undo that is refused changes nothing"
            assert not self.is_orderly or self.clashing or said.outcome == "not_found" or self.is_tangled(said)
            return
        if "only" not in request and said.reply.calls == self.calls[-1:] and self.calls[-1] in self.before:
            assert self.tree == self.before[self.calls[-1]], "the last change goes back exactly"
        if "To redo" in said:
            self.undos += [said.call] * (not self.is_orderly or "calls" not in request)
        if self.uses_git and ".git" in said.reply.paths and (self.root / ".git").exists():
            refs(self.root)
        self.before[said.call] = was
        if not self.is_orderly:  # The full undo will take this one back too.
            self.entangle(was, is_plain=True)

    def is_tangled(self, said):
        """A redo is rightly refused where the owner has since saved a file that it would remove or replace."""
        return not self.before and "changed again" in said and self.story[-1].startswith("undo {'calls'")

    async def check_nothing_is_lost(self):
        await self.project.machine.history.run(self.read_store)
        self.ever |= contents(self.tree)
        found = self.kept | contents(self.tree)
        for content in self.ever - found:
            assert self.is_in_tails(content, found), f"this is neither on the disk nor in the store: {content}"

    def is_in_tails(self, content, found):
        """An append to a large file is stored alone, so the file before and after it follow from one another."""
        start = min((tail.start for tail in self.tails), default=None)
        if start is None or len(content) < start:
            return False
        pieces = [each for each in found if each[:start] == content[:start]]
        added = b"".join(tail.data for tail in self.tails)
        return any(all(line in each + added for line in content[start:].splitlines()) for each in pieces)

    def read_store(self):
        """What a change replaced can be brought back by undoing it."""
        store = self.project.machine.history.store
        for change in reversed([change for change in store.changes() if change.seq not in self.seen]):
            self.seen.add(change.seq)
            self.calls += [change.call] * (change.call not in self.calls and change.key != OUTSIDE)
            for step in store.expand(store.steps(change)):
                self.tails |= {step.tail} - {None}
                if step.before and step.before.kind == "file" and "/.git/" not in step.path and store.has(step.before):
                    with suppress(Failed):
                        self.kept.add(b"".join(store.content(step.before)))

    async def undo_all(self):
        """After undos in any order, all calls go back, the undos too. Otherwise the agent's own are enough."""
        if self.is_orderly:
            request = {"key": "one", "commits": True, "force": bool(self.clashing)}
        else:
            request = {"calls": tuple(self.calls), "commits": True, "force": True}
        said = await self.project.send(UndoSelected(**request), OWNER) if self.calls else None
        self.story.append(f"full undo {request}: {said}")
        assert not said or said.outcome in ("ok", "not_found")
        self.tree = picture(self.root)
        assert self.without_clashes(self.tree) == self.without_clashes(self.wanted)
        if self.uses_git:
            assert refs(self.root) == self.starting_refs

    def without_clashes(self, tree):
        def blank(line):
            return b"" if line[1] in self.clashing else line[0]

        return {
            path: (mode, OWNERS_LINE.sub(blank, content) if isinstance(content, bytes) else content)
            for path, (mode, content) in tree.items()
        }


def _with_folders(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _replace(path, data):
    draft = path.with_name("draft")
    draft.write_bytes(data)
    draft.chmod(path.stat().st_mode)
    draft.replace(path)


def _swap(one, other):
    if not (other.is_relative_to(one) or one.is_relative_to(other)) and other.exists():
        aside = one.rename(one.with_name("aside"))
        other.rename(one)
        aside.rename(other)


def _remove(path):
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
