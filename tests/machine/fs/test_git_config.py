"""The hooks and includes that git's config names."""

import subprocess

import pytest

from services.machine.fs import git_config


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
    assert git_config.is_named_by_git(f"{tmp_path}/{hooks}/pre-commit")
    assert not git_config.is_named_by_git(f"{tmp_path}/{hooks}s/pre-commit")


def test_hooks_beside_a_repository_and_the_owners_own_are_named(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".gitconfig").write_text("[core]\nhooksPath = ~/everywhere")
    (tmp_path / "app/.git").mkdir(parents=True)
    (tmp_path / "app/.git/config").write_text("[core]\nhooksPath = ../beside")
    assert set(git_config.named_by_repositories_in(str(tmp_path))) == {f"{tmp_path}/everywhere", f"{tmp_path}/beside"}
