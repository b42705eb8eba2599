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
from services.machine.fs import access, guarded
from services.machine.fs.paths import real_path
from services.machine.tools.files import searching
from services.machine.undo import file_changes as changing

SECRET = "the-hidden-words"


async def assert_shut(desk, path, caller=None):
    """No tool reads, changes or even finds it."""
    who, path = [caller] if caller else [], str(path)
    before = desk.picture(desk.base)
    for tool, args in [
        ("read_file", {"path": path}),
        ("file_info", {"path": path}),
        ("list_files", {"path": path}),
        ("search_files", {"path": path, "pattern": "."}),
        ("write_file", {"path": path, "content": "x"}),
        ("edit_file", {"path": path, "old": "hidden", "new": "x"}),
    ]:
        said = await desk(tool, *who, **args)
        assert said.outcome == "refused" and SECRET not in said, (tool, said)
    assert SECRET not in await desk("search_files", *who, pattern="hidden")
    assert desk.picture(desk.base) == before


async def test_nothing_outside_the_roots_is_reached(desk):
    outside = desk.put("../project-two/file", SECRET).resolve()
    (desk.root / "link").symlink_to(outside)
    (desk.root / "door").symlink_to(outside.parent)
    (desk.root / "dangling").symlink_to(outside.parent / "new")
    for path in (outside, "../project-two/file", "link", "door/file", "dangling", "no/../door/file", "../absent"):
        await assert_shut(desk, path)
    assert (await desk("move_path", src="door/file", dst="mine")).outcome == "refused"
    assert (await desk("move_path", src="link", dst="door/new")).outcome == "refused"
    assert (await desk("delete_file", path="door/file")).outcome == "refused"
    await desk.ok("delete_file", path="door/", recursive=True)
    assert outside.read_text() == SECRET


@pytest.mark.parametrize("name", [".env", "a/.ENV.local", "prod.env", "id_ed25519", "tls/server.key", "x/.ssh/config"])
async def test_a_sensitive_name_is_refused(desk, name):
    desk.put(name, SECRET)
    (desk.root / "alias").symlink_to(name)
    await assert_shut(desk, name)
    await assert_shut(desk, "alias")
    for tool, args in [("move_path", {"src": name, "dst": "plain"}), ("delete_file", {"path": name})]:
        assert (await desk(tool, **args)).outcome == "refused"
    (desk.root / "alias").unlink()
    assert os.path.basename(name) not in await desk.ok("list_files", depth=5) + await desk.ok("search_files", glob="*")
    await desk.start(allow_sensitive=True)
    assert await desk.ok("read_file", path=name) == SECRET
    assert not (await desk.ok("write_file", path=name, content="new")).reply.diff


@pytest.mark.parametrize("name", [".env.example", "id_rsa.pub", "certifi/cacert.pem", ".env/bin/activate", "env.py"])
async def test_a_name_that_only_looks_sensitive_is_not(desk, name):
    await desk.ok("write_file", path=name, content="fine")
    assert await desk.ok("read_file", path=name) == "fine"
    assert name in await desk.ok("list_files", depth=3)


async def test_the_owner_adds_sensitive_names_and_no_move_sheds_one(desk):
    await desk.start(sensitive=["*.vault", "config/prod.yml", "private"])
    for name in ("a/b.VAULT", "config/prod.yml", "private/notes"):
        await assert_shut(desk, desk.put(name, SECRET))
    assert (await desk("move_path", src="config", dst="other")).outcome == "refused"


@pytest.mark.parametrize("yolo", [False, True])
async def test_protected_paths_stay_shut_inside_a_root(desk, yolo):
    user = Path.home()
    (user / "dotfiles").mkdir()
    (user / ".bashrc").symlink_to("dotfiles/bashrc")
    (user / ".config/gh").mkdir(parents=True)
    paths = [user / "dotfiles/bashrc", user / ".config/gh/hosts.yml", user / ".NETRC", home_dir() / "anything"]
    await desk.start(yolo, roots=[str(user.parent)], allow_sensitive=True)
    for path in paths:
        path.write_text(SECRET)
        await assert_shut(desk, path)
    await assert_shut(desk, "~/.zshrc")
    assert (await desk("move_path", src="~/.config", dst="~/open")).outcome == "refused"
    assert (await desk("delete_file", path="~/.bashrc")).outcome == "refused"


async def test_hawsers_code_is_not_written(desk):
    await desk.start(yolo=True)
    path = Path(services.__path__[0], f"{secrets.token_hex(4)}.txt")
    assert (await desk("write_file", path=str(path), content="")).outcome == "refused"


async def test_nothing_that_git_runs_is_written(desk):
    desk.git("init")
    desk.git("config", "core.hooksPath", "tools/hooks")
    desk.git("config", "include.path", "../team.gitconfig")
    desk.put("planted/hooks/pre-commit")
    await desk.start()
    names = (
        ".git/hooks/pre-commit .git/config .GIT/Hooks/x .git/commondir sub/.git sub/.git/config tools/hooks/pre-push"
    )
    for name in f"{names} .git/modules/a/b/hooks/x .git/worktrees/w/config.worktree team.gitconfig".split():
        assert (await desk("write_file", path=name, content="x")).outcome == "refused", name
    for src, dst in [(".git", "open"), ("planted", "sub/.git"), ("planted", "tools"), (".git/hooks", "open")]:
        assert (await desk("move_path", src=src, dst=dst)).outcome == "refused", (src, dst)
    assert "[core]" in await desk.ok("read_file", path=".git/config")
    await desk.ok("write_file", path=".git/info/exclude", content="x")


def test_a_worktree_leads_to_its_repositorys_hooks(desk):
    desk.git("init")
    desk.git("commit", "--allow-empty", "-m", "First")
    desk.git("worktree", "add", "../other")
    assert str(desk.root / ".git/hooks") in guarded.git_controls(str(desk.base / "other/.git"))


async def test_a_key_is_held_to_its_own_roots_and_grants(desk):
    await desk.start(read_allow=[str(desk.base)])
    desk.put("sub/a", "mine")
    narrow = Caller("k_two", "two", AGENT_GRANTS, roots=(str(desk.root / "sub"),))
    await assert_shut(desk, desk.put("other", SECRET), narrow)
    assert await desk.ok("read_file", narrow, path="a") == "mine"
    assert (await desk("delete_file", narrow, path=".", recursive=True)).outcome == "refused"
    await assert_shut(desk, "sub/a", Caller("k_far", "far", AGENT_GRANTS, roots=("C:\\work",)))
    blind = Caller("k_blind", "blind", ("write",))
    assert (await desk("edit_file", blind, path="sub/a", old="m", new="x")).outcome == "refused"
    assert "sha256" not in await desk("write_file", blind, path="sub/a", content="", append=True)


@pytest.mark.parametrize("yolo", [False, True])
async def test_a_link_does_not_give_a_child_key_a_wider_root(desk, yolo):
    await desk.start(yolo)
    secret = desk.put("b/inner/file", SECRET)
    (desk.root / "a").mkdir()
    (desk.root / "a/link").symlink_to("../b")
    for root in ("a/link", "a/link/inner"):
        await assert_shut(desk, secret, Caller("k_child", "child", AGENT_GRANTS, roots=(str(desk.root / root),)))


async def test_globs_open_just_what_they_name(desk):
    desk.put("../notes/a.md", "note")
    desk.put("../notes/b.txt", SECRET)
    await desk.start(read_allow=[f"{desk.base}/notes/*.md"], write_allow=[f"{desk.base}/out/**"])
    assert await desk.ok("read_file", path="../notes/a.md") == "note"
    assert await desk.ok("search_files", path="../notes", pattern=".") == f"{desk.base}/notes/a.md:1:note"
    assert (await desk("write_file", path="../notes/a.md", content="")).outcome == "refused"
    await assert_shut(desk, "../notes/b.txt")
    await desk.ok("write_file", path="../out/deep/x", content="1")


async def test_read_only_access_offers_only_what_works(desk):
    await desk.start(access="read-only")
    offered = {spec.name for spec in desk.machine.toolbox.offer("").tools}
    assert offered == {"list_files", "read_file", "search_files", "file_info"}


@pytest.mark.parametrize(("tool", "args"), [("read_file", {}), ("write_file", {"content": "x"})])
async def test_a_link_swapped_in_after_the_check_leads_nowhere(desk, monkeypatch, tool, args):
    outside = desk.put("../outside/file", SECRET)
    desk.put("inside/file", "plain")
    locate = access.locate

    def locate_then_swap(*args, **options):
        real = locate(*args, **options)
        (desk.root / "inside").rename(desk.root / "away")
        (desk.root / "inside").symlink_to(outside.parent)
        return real

    monkeypatch.setattr(access, "locate", locate_then_swap)
    monkeypatch.setattr(changing, "locate", locate_then_swap)
    said = await desk(tool, path="inside/file", **args)
    assert said.outcome == "error" and SECRET not in said
    assert outside.read_text() == SECRET


async def test_a_link_swapped_in_during_a_search_leaks_nothing(desk, monkeypatch):
    desk.put("../outside/file", SECRET)
    desk.put("inside/file", "plain")
    walk = searching.Search._in_folder

    def walk_while_swapped(self, real):
        (desk.root / "inside").rename(desk.root / "away")
        (desk.root / "inside").symlink_to(desk.base / "outside")
        hits = list(walk(self, real))
        (desk.root / "inside").unlink()
        (desk.root / "away").rename(desk.root / "inside")
        assert hits
        yield from hits

    monkeypatch.setattr(searching.Search, "_in_folder", walk_while_swapped)
    assert "No matches" in await desk.ok("search_files", path="inside", pattern="hidden")


async def test_either_spelling_of_an_accent_finds_the_file(desk):
    desk.put("e\u0301/e\u0301.txt", "two points")
    await desk.start(roots=[str(desk.root / "é")])
    assert await desk.ok("read_file", path="é.txt") == "two points"
    await desk.ok("move_path", src=str(desk.root / "é/é.txt"), dst="plain")
    await desk.ok("undo_change")
    desk.put("e\u0301/é.txt", "one point")
    assert await desk.ok("read_file", path="é.txt") == "one point"
    assert await desk.ok("read_file", path="e\u0301.txt") == "two points"


async def test_a_root_may_be_a_link(desk):
    desk.put("a.txt", "1")
    (desk.base / "link").symlink_to(desk.root)
    await desk.start(roots=[str(desk.base / "link")])
    for root in ("link", "project"):
        assert await desk.ok("read_file", path=f"{desk.base}/{root}/a.txt") == "1"


async def test_a_tilde_is_the_home(desk, monkeypatch):
    (desk.root / "home").mkdir()
    monkeypatch.setenv("HOME", str(desk.root / "home"))
    await desk.ok("write_file", path="~/n.txt", content="1")
    await desk.ok("edit_file", path="~/n.txt", old="1", new="2")
    assert await desk.ok("read_file", path="~/n.txt") == "2"
    assert set(desk.picture()) == {"home", "home/n.txt"}


async def test_bad_paths_get_clear_errors(desk):
    desk.put("README.md")
    (desk.root / "loop").symlink_to("loop")
    for path, said in [("a\0", "NUL"), ("x" * 300, "shorter"), ("README.md/a", "is a file"), (".", "folder")]:
        assert said in await desk("read_file", path=path)
        assert said in await desk("write_file", path=path, content="x")
    assert "link" in await desk("read_file", path="loop")
    assert "Did you mean 'README.md'" in await desk("read_file", path="readme.md")


def test_a_real_path_is_the_systems_own(desk):
    desk.put("a/file")
    for name, target in [("up", ".."), ("a/back", "../a"), ("gone", "new/place")]:
        (desk.root / name).symlink_to(target)

    @given(st.lists(st.sampled_from(["a", "file", "up", "back", "gone", "new", "..", ".", "project"]), max_size=7))
    def check(parts):
        path = os.path.join(desk.root, *parts)
        assert real_path(path) == os.path.realpath(path)

    check()
