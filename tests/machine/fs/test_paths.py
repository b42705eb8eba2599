"""What a key can and can't reach through the file tools."""

import os
import secrets
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import services
from bus_schema.base import AGENT_GRANTS, Caller
from services.lib.config.home import home_dir
from services.machine.fs import access, git_config
from services.machine.fs.paths import is_reserved_on_windows, real_path
from services.machine.tools.files import searching
from services.machine.undo import file_changes

SECRET = "the-hidden-words"


async def assert_unreachable(project, path, caller=None):
    """No tool reads, changes or even finds it."""
    who, path = [caller] if caller else [], str(path)
    before = project.snapshot(project.base)
    for tool, args in [
        ("read_file", {"path": path}),
        ("file_info", {"path": path}),
        ("list_files", {"path": path}),
        ("search_files", {"path": path, "pattern": "."}),
        ("write_file", {"path": path, "content": "x"}),
        ("edit_file", {"path": path, "old": "hidden", "new": "x"}),
    ]:
        said = await project(tool, *who, **args)
        assert said.outcome == "refused" and SECRET not in said, (tool, said)
    assert SECRET not in await project("search_files", *who, pattern="hidden")
    assert project.snapshot(project.base) == before


async def test_nothing_outside_the_roots_is_reached(project):
    outside = project.put("../project-two/file", SECRET).resolve()
    (project.root / "link").symlink_to(outside)
    (project.root / "door").symlink_to(outside.parent)
    (project.root / "dangling").symlink_to(outside.parent / "new")
    for path in (outside, "../project-two/file", "link", "door/file", "dangling", "no/../door/file", "../absent"):
        await assert_unreachable(project, path)
    assert (await project("move_path", src="door/file", dst="mine")).outcome == "refused"
    assert (await project("move_path", src="link", dst="door/new")).outcome == "refused"
    assert (await project("delete_file", path="door/file")).outcome == "refused"
    await project.ok("delete_file", path="door/", recursive=True)
    assert outside.read_text() == SECRET


@pytest.mark.parametrize("name", ["x/.ssh/config", "x/.AWS/credentials"])
async def test_a_sensitive_name_is_refused(project, name):
    project.put(name, SECRET)
    (project.root / "alias").symlink_to(name)
    await assert_unreachable(project, name)
    await assert_unreachable(project, "alias")
    for tool, args in [("move_path", {"src": name, "dst": "plain"}), ("delete_file", {"path": name})]:
        assert (await project(tool, **args)).outcome == "refused"
    (project.root / "alias").unlink()
    assert os.path.basename(name) not in await project.ok("list_files", depth=5) + await project.ok(
        "search_files", glob="*"
    )
    await project.start(allow_sensitive=True)
    assert await project.ok("read_file", path=name) == SECRET
    assert not (await project.ok("write_file", path=name, content="new")).reply.diff


@pytest.mark.parametrize("name", [".env.example", "id_rsa.pub", "certifi/cacert.pem", ".env/bin/activate", "env.py"])
async def test_a_name_that_only_looks_sensitive_is_not(project, name):
    await project.ok("write_file", path=name, content="fine")
    assert await project.ok("read_file", path=name) == "fine"
    assert name in await project.ok("list_files", depth=3)


async def test_the_owner_adds_sensitive_names_and_no_move_sheds_one(project):
    await project.start(sensitive=["*.vault", "config/prod.yml", "private"])
    for name in ("a/b.VAULT", "config/prod.yml", "private/notes"):
        await assert_unreachable(project, project.put(name, SECRET))
    assert (await project("move_path", src="config", dst="other")).outcome == "refused"


@pytest.mark.parametrize("yolo", [False, True])
async def test_protected_paths_stay_unreachable_inside_a_root(project, yolo):
    user = Path.home()
    (user / "dotfiles").mkdir()
    (user / ".bashrc").symlink_to("dotfiles/bashrc")
    (user / ".config/gh").mkdir(parents=True)
    paths = [user / "dotfiles/bashrc", user / ".config/gh/hosts.yml", user / ".NETRC", home_dir() / "anything"]
    await project.start(yolo, roots=[str(user.parent)], allow_sensitive=True)
    for path in paths:
        path.write_text(SECRET)
        await assert_unreachable(project, path)
    await assert_unreachable(project, "~/.zshrc")
    assert (await project("move_path", src="~/.config", dst="~/open")).outcome == "refused"
    assert (await project("delete_file", path="~/.bashrc")).outcome == "refused"


async def test_hawsers_code_is_not_written(project):
    await project.start(yolo=True)
    path = Path(services.__path__[0], f"{secrets.token_hex(4)}.txt")
    assert (await project("write_file", path=str(path), content="")).outcome == "refused"


async def test_nothing_that_git_runs_is_written(project):
    project.git("init")
    project.git("config", "core.hooksPath", "tools/hooks")
    project.git("config", "include.path", "../team.gitconfig")
    project.put("planted/hooks/pre-commit")
    await project.start()
    names = (
        ".git/hooks/pre-commit .git/config .GIT/Hooks/x .git/commondir sub/.git sub/.git/config tools/hooks/pre-push"
    )
    for name in f"{names} .git/modules/a/b/hooks/x .git/worktrees/w/config.worktree team.gitconfig".split():
        assert (await project("write_file", path=name, content="x")).outcome == "refused", name
    for src, dst in [(".git", "open"), ("planted", "sub/.git"), ("planted", "tools"), (".git/hooks", "open")]:
        assert (await project("move_path", src=src, dst=dst)).outcome == "refused", (src, dst)
    assert "[core]" in await project.ok("read_file", path=".git/config")
    await project.ok("write_file", path=".git/info/exclude", content="x")


def test_a_worktree_leads_to_its_repositorys_hooks(project):
    project.git("init")
    project.git("commit", "--allow-empty", "-m", "First")
    project.git("worktree", "add", "../other")
    assert str(project.root / ".git/hooks") in git_config.git_controls(str(project.base / "other/.git"))


async def test_a_key_is_held_to_its_own_roots_and_grants(project):
    await project.start(read_allow=[str(project.base)])
    project.put("sub/a", "mine")
    narrow = Caller("k_two", "two", AGENT_GRANTS, roots=(str(project.root / "sub"),))
    await assert_unreachable(project, project.put("other", SECRET), narrow)
    assert await project.ok("read_file", narrow, path="a") == "mine"
    assert (await project("delete_file", narrow, path=".", recursive=True)).outcome == "refused"
    await assert_unreachable(project, "sub/a", Caller("k_far", "far", AGENT_GRANTS, roots=("C:\\work",)))
    blind = Caller("k_blind", "blind", ("write",))
    assert (await project("edit_file", blind, path="sub/a", old="m", new="x")).outcome == "refused"
    assert "sha256" not in await project("write_file", blind, path="sub/a", content="", append=True)


@pytest.mark.parametrize("yolo", [False, True])
async def test_a_link_does_not_give_a_child_key_a_wider_root(project, yolo):
    await project.start(yolo)
    secret = project.put("b/inner/file", SECRET)
    (project.root / "a").mkdir()
    (project.root / "a/link").symlink_to("../b")
    for root in ("a/link", "a/link/inner"):
        await assert_unreachable(
            project, secret, Caller("k_child", "child", AGENT_GRANTS, roots=(str(project.root / root),))
        )


async def test_globs_open_just_what_they_name(project):
    project.put("../notes/a.md", "note")
    project.put("../notes/b.txt", SECRET)
    await project.start(read_allow=[f"{project.base}/notes/*.md"], write_allow=[f"{project.base}/out/**"])
    assert await project.ok("read_file", path="../notes/a.md") == "note"
    assert await project.ok("search_files", path="../notes", pattern=".") == f"{project.base}/notes/a.md:1:note"
    assert (await project("write_file", path="../notes/a.md", content="")).outcome == "refused"
    await assert_unreachable(project, "../notes/b.txt")
    await project.ok("write_file", path="../out/deep/x", content="1")


async def test_read_only_access_offers_only_what_works(project):
    await project.start(access="read-only")
    offered = {spec.name for spec in project.machine.toolbox.offer("").tools}
    assert offered == {"list_files", "read_file", "search_files", "file_info"}


@pytest.mark.parametrize(("tool", "args"), [("read_file", {}), ("write_file", {"content": "x"})])
async def test_a_link_swapped_in_after_the_check_leads_nowhere(project, monkeypatch, tool, args):
    outside = project.put("../outside/file", SECRET)
    project.put("inside/file", "plain")
    locate = access.locate

    def locate_then_swap(*args, **options):
        real = locate(*args, **options)
        (project.root / "inside").rename(project.root / "away")
        (project.root / "inside").symlink_to(outside.parent)
        return real

    monkeypatch.setattr(access, "locate", locate_then_swap)
    monkeypatch.setattr(file_changes, "locate", locate_then_swap)
    said = await project(tool, path="inside/file", **args)
    assert said.outcome == "error" and SECRET not in said
    assert outside.read_text() == SECRET


async def test_a_link_swapped_in_during_a_search_leaks_nothing(project, monkeypatch):
    project.put("../outside/file", SECRET)
    project.put("inside/file", "plain")
    walk = searching.Search._in_folder

    def walk_while_swapped(self, real):
        (project.root / "inside").rename(project.root / "away")
        (project.root / "inside").symlink_to(project.base / "outside")
        hits = list(walk(self, real))
        (project.root / "inside").unlink()
        (project.root / "away").rename(project.root / "inside")
        assert hits
        yield from hits

    monkeypatch.setattr(searching.Search, "_in_folder", walk_while_swapped)
    assert "No matches" in await project.ok("search_files", path="inside", pattern="hidden")


async def test_either_spelling_of_an_accent_finds_the_file(project):
    project.put("e\u0301/e\u0301.txt", "two points")
    await project.start(roots=[str(project.root / "é")])
    assert await project.ok("read_file", path="é.txt") == "two points"
    await project.ok("move_path", src=str(project.root / "é/é.txt"), dst="plain")
    await project.ok("undo_change")
    project.put("e\u0301/é.txt", "one point")
    assert await project.ok("read_file", path="é.txt") == "one point"
    assert await project.ok("read_file", path="e\u0301.txt") == "two points"


async def test_a_root_may_be_a_link(project):
    project.put("a.txt", "1")
    (project.base / "link").symlink_to(project.root)
    await project.start(roots=[str(project.base / "link")])
    for root in ("link", "project"):
        assert await project.ok("read_file", path=f"{project.base}/{root}/a.txt") == "1"


async def test_a_tilde_is_the_home(project, monkeypatch):
    (project.root / "home").mkdir()
    monkeypatch.setenv("HOME", str(project.root / "home"))
    await project.ok("write_file", path="~/n.txt", content="1")
    await project.ok("edit_file", path="~/n.txt", old="1", new="2")
    assert await project.ok("read_file", path="~/n.txt") == "2"
    assert set(project.snapshot()) == {"home", "home/n.txt"}


async def test_bad_paths_get_clear_errors(project):
    project.put("README.md")
    (project.root / "loop").symlink_to("loop")
    for path, said in [("a\0", "NUL"), ("x" * 300, "shorter"), ("README.md/a", "is a file"), (".", "folder")]:
        assert said in await project("read_file", path=path)
        assert said in await project("write_file", path=path, content="x")
    assert "link" in await project("read_file", path="loop")
    assert "Did you mean 'README.md'" in await project("read_file", path="readme.md")


def test_a_real_path_is_the_systems_own(project):
    project.put("a/file")
    for name, target in [("up", ".."), ("a/back", "../a"), ("gone", "new/place")]:
        (project.root / name).symlink_to(target)

    @given(st.lists(st.sampled_from(["a", "file", "up", "back", "gone", "new", "..", ".", "project"]), max_size=7))
    def check(parts):
        path = os.path.join(project.root, *parts)
        assert real_path(path) == os.path.realpath(path)

    check()


@pytest.mark.parametrize(
    "path", [".env.", ".env ", ".env::$DATA", r"C:\work\a:stream", "sub/NUL", "con.txt", "dot./file", "*.py", "a\x01"]
)
def test_windows_refuses_a_name_that_it_would_misread(path):
    assert is_reserved_on_windows(path)


@pytest.mark.parametrize("path", [".", "../a", ".env", r"C:\work\a.txt", r"\\?\C:\a", r"\\host\share\a", "app/[id]/"])
def test_windows_takes_ordinary_paths(path):
    assert not is_reserved_on_windows(path)
