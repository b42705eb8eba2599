"""Output, the system call filter and the Seatbelt profile, each by itself."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from services.machine.fs import guarded
from services.machine.fs.path_rules import PathRules
from services.machine.sandbox import seatbelt
from services.machine.sandbox.layout import Layout, Wish
from services.machine.sandbox.linux.quarantine import set_aside_if_planted
from services.machine.sandbox.linux.seccomp import system_call_filter
from services.machine.sandbox.private_folders import Gauge
from services.machine.tools.shell.output import MAX_BYTES, MAX_LINES, Output, prune
from tests.support.system import wait_until

chunks = st.lists(st.tuples(st.text("aé✓\n", min_size=1, max_size=9), st.integers(1, 9000)), max_size=5)


@given(chunks)
def test_pages_give_back_all_and_an_excerpt_is_bounded(chunks):
    with tempfile.TemporaryDirectory() as folder:
        output, whole = Output(Path(folder, "log"), 1 << 20), "".join(text * times for text, times in chunks)
        for text, times in chunks:
            output.add(0, (text * times).encode())
        read, offset = "", 0
        while offset < output.size:
            page = output.page(offset)
            read, offset = read + page.text, page.next_offset
    assert read == whole
    excerpt = output.streams[0].excerpt()
    assert excerpt.count("\n") <= MAX_LINES + 1 and len(excerpt.encode()) < MAX_BYTES + 100
    assert (excerpt != whole) == output.streams[0].is_long


def test_output_that_cannot_be_written_is_declared(tmp_path):
    output = Output(Path("/dev/full"), 1 << 20)
    output.add(0, b"x" * 100_000 + b"end")
    assert "bytes were not kept" in output.page(0).text and output.page(-3).text == "end" and not output.save()


def test_the_oldest_output_goes_first(tmp_path):
    for age, name in enumerate(["new", "middle", "old", "running"]):
        (tmp_path / name).write_bytes(bytes(100_000))
        os.utime(tmp_path / name, (1e9 - age,) * 2)
    prune(tmp_path, 1e10, 250_000, {tmp_path / "running"})
    assert sorted(os.listdir(tmp_path)) == ["middle", "new", "running"]


def test_a_keys_folders_are_measured_though_the_disk_gets_no_fuller(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)  # as when others free what a command fills
    (tmp_path / "tmp").mkdir()
    gauge = Gauge(tmp_path)
    assert gauge.excess(1 << 20) == []
    (tmp_path / "tmp" / "big").write_bytes(os.urandom(2 << 20))
    assert wait_until(lambda: gauge.excess(1 << 20)) == ["tmp"]


def test_a_worktrees_pointer_is_judged_once_git_has_written_it(tmp_path):
    (pointer := tmp_path / ".git").touch()
    assert set_aside_if_planted(str(pointer), os.defpath) == []
    pointer.write_text("gitdir: elsewhere")
    assert set_aside_if_planted(str(pointer), os.defpath) == [str(pointer)]


@pytest.mark.parametrize(
    ("unix_sockets", "code", "allowed"),
    [
        (True, "socket(AF_UNIX)", True),
        (False, "socket(AF_UNIX)", False),
        (False, "socketpair()", True),
        (False, "socketpair(AF_UNIX, SOCK_DGRAM)", False),
        (True, "import ctypes; exit(ctypes.CDLL(None).unshare(0x10000000))", False),
    ],
)
def test_the_system_call_filter(unix_sockets, code, allowed):
    argv = ["bwrap", "--ro-bind", "/", "/", "--unshare-all", "--seccomp", "0", sys.executable, "-c"]
    done = subprocess.run([*argv, f"from socket import *; {code}"], input=system_call_filter(unix_sockets))
    assert (done.returncode == 0) == allowed


@given(st.sampled_from(guarded.SENSITIVE_FILES), st.text("a.E_", max_size=3), st.text("a.", max_size=1))
def test_seatbelts_patterns_match_as_the_globs_do(glob, filling, tail):
    name = glob.replace("*", filling).upper() + tail
    assert bool(re.fullmatch(seatbelt._pattern(glob), name)) == fnmatchcase(name.lower(), glob)


def test_a_path_stays_text_in_seatbelts_profile():
    root = '/work/a")(allow default)("'
    wish = Wish(PathRules((root,), True, True), False, Path("/own"))
    bare = re.sub(r'"(\\.|[^"\\])*"', "", seatbelt.profile(Layout(wish, [root], [], [], {}, {})))
    assert "allow default" not in bare and bare.count("(") == bare.count(")")


@pytest.mark.parametrize(
    "text",
    [
        "[core] hooksPath = a b",
        '\ufeff[Core]\r\n\tbare\r\n\tHOOKSPATH="a #b" ; note\r\n',
        '[alias]\nx = "[user]"\n[core]\n# [user]\nhooksPath = a\\\nb\\"c',
        '[includeIf "gitdir:[x]/"]\npath = more',
    ],
)
def test_a_git_config_is_read_as_git_reads_it(tmp_path, text):
    (tmp_path / ".git").mkdir()
    (tmp_path / ".git/config").write_text(text)
    (tmp_path / ".git/more").write_text("[core]\nhooksPath = included")
    argv = ["git", "config", "-f", tmp_path / ".git" / ("more" if "more" in text else "config"), "core.hooksPath"]
    hooks = subprocess.check_output(argv, text=True).removesuffix("\n")
    assert guarded.is_named_by_git(f"{tmp_path}/{hooks}/pre-commit")
    assert not guarded.is_named_by_git(f"{tmp_path}/{hooks}s/pre-commit")


def test_hooks_beside_a_repository_and_the_owners_own_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".gitconfig").write_text("[core]\nhooksPath = ~/everywhere")
    (tmp_path / "app/.git").mkdir(parents=True)
    (tmp_path / "app/.git/config").write_text("[core]\nhooksPath = ../beside")
    assert set(guarded.named_by_repositories_in(str(tmp_path))) == {f"{tmp_path}/everywhere", f"{tmp_path}/beside"}
