"""Projects are found wherever they are, and their files reach nothing but the downloads that they name."""

import os
import random
import shutil
from pathlib import Path, PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from services.machine.fs.path_rules import PathRules
from services.machine.sandbox import name_scan
from services.machine.sandbox.downloads import copy_downloads, crates_in, go_modules_in
from services.machine.sandbox.launch import Command
from services.machine.sandbox.project_needs import is_mark, read_needs, recorded_stores
from services.machine.sandbox.projects import Projects

CARGO_LOCK = '[[package]]\nname = "{}"\nversion = "{}"\nsource = "registry+https://example.com/index"\n'


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    for name in ("CARGO_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "cache").mkdir()
    return tmp_path / "user"


def touch(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("watched", [True, False])
@pytest.mark.parametrize("seed", range(5))
async def test_a_scan_follows_any_changes(tmp_path, monkeypatch, seed, watched):
    monkeypatch.setattr(name_scan, "sees_all_changes", lambda tree: watched)
    chance = random.Random(seed)
    scan = name_scan.NameScan(str(tmp_path), is_mark)
    for _ in range(40):
        for _ in range(chance.randint(1, 4)):
            one, other = (tmp_path.joinpath(*chance.choices("abc", k=chance.randint(1, 3))) for _ in range(2))
            match chance.choice(["make", "make", "unlink", "remove", "move"]):
                case "make":
                    touch(one / "pyvenv.cfg")
                case "unlink":
                    (one / "pyvenv.cfg").unlink(missing_ok=True)
                case "remove":
                    shutil.rmtree(one, ignore_errors=True)
                case _ if one.exists() and not other.exists() and not other.is_relative_to(one):
                    os.renames(one, other)
        assert sorted(await scan.found()) == sorted(map(str, tmp_path.rglob("pyvenv.cfg")))


async def test_past_the_limit_a_command_still_finds_the_projects_of_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(name_scan, "MAX_FOLDERS", 3)
    touch(tmp_path / "a/b/c/d/pom.xml")
    rules = PathRules((str(tmp_path),), True, True)
    for folder, found in ((tmp_path, False), (tmp_path / "a/b/c", True)):
        assert (await Projects().prepare(Command([], str(folder), rules, 1), Path("/own"))).java is found


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_only_the_crates_that_a_lock_file_names_are_copied(user, saved):
    named = {"cache/r/Inflector-0.1.0.crate", "index/r/.cache/in/fl/inflector", "index/r/config.json"}
    named |= {"cache/r/syn-2.0.0.crate", "index/r/.cache/3/s/syn"}
    for name in (*named, "cache/r/syn-1.0.0.crate", "cache/r/private-1.0.0.crate"):
        touch(user / ".cargo/registry" / name)
    touch(user / "Cargo.lock", saved(CARGO_LOCK.format("Inflector", "0.1.0") + CARGO_LOCK.format("syn", "2.0.0")))
    copy_downloads(read_needs(str(user / "Cargo.lock")).downloads, user.with_name("cache"))
    assert files_in(user.with_name("cache") / "cargo/registry") == named


def test_pnpms_checks_of_this_project_are_added_to_the_keys_own(user):
    checks = "pnpm/lockfile-verified.jsonl"
    touch(user / ".cache" / checks, '{"path":"/other/pnpm-lock.yaml"}\n{"path":"/app/pnpm-lock.yaml"}\n')
    touch(user.with_name("cache") / checks, "own\n")
    for _ in range(2):
        copy_downloads(read_needs("/app/pnpm-lock.yaml").downloads, user.with_name("cache"))
    assert (user.with_name("cache") / checks).read_text() == 'own\n{"path":"/app/pnpm-lock.yaml"}\n'


@pytest.mark.parametrize("link", ["cargo", "cargo/registry/cache/r", "cargo/registry/cache/r/a-1.crate"])
def test_a_link_in_a_keys_cache_leads_no_copy_outside(user, link):
    left = user.with_name("cache") / link
    left.parent.mkdir(parents=True, exist_ok=True)
    (user / "Documents").mkdir(parents=True)
    left.symlink_to(user / "Documents" / ("new" if link.endswith("crate") else ""))
    touch(user / ".cargo/registry/cache/r/a-1.crate")
    copy_downloads([("crate", "a-1.crate")], user.with_name("cache"))
    assert not list((user / "Documents").iterdir())


WORDS = st.lists(st.sampled_from(["a", "B", "1", "..", ".", "/", "v1", "-", "\\", "~"]), max_size=6).map("".join)


@given(WORDS, WORDS)
def test_no_lock_file_names_a_path_outside_its_cache(name, version):
    for _, path in (*go_modules_in(f"{name} v{version} h1:x\n"), *crates_in(CARGO_LOCK.format(name, version))):
        assert not {"..", "/"} & set(PurePosixPath(path).parts)


def test_a_lock_file_that_is_a_pipe_holds_nothing_up(tmp_path):
    os.mkfifo(tmp_path / "go.sum")
    assert not read_needs(str(tmp_path / "go.sum")).downloads


@pytest.mark.parametrize("line", ["storeDir: /a b/v10", '  "storeDir": "/a b/v10",', "storeDir: '/a b/v10'\r"])
def test_pnpms_store_is_read_in_each_form(line):
    assert recorded_stores(f"skipped: []\n{line}\nvirtualStoreDir: .pnpm\n") == ["/a b/v10"]
