"""Commands get the owner's git settings without credentials, and save only harmless ones."""

import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from services.machine.sandbox.git.program import Git, config_text
from services.machine.sandbox.git.rules import may_save, shown
from services.machine.sandbox.git.settings import real_path_unless_planted


def test_g6_a_large_file_is_committed_as_a_pointer(repo):
    repo.owner("git lfs track '*.bin'; echo old > old.bin; git add -A; git commit -qm Large")
    repo.agent("echo new > new.bin; touch old.bin; git add -A; git commit -qm More; git clone -q . ../copy")
    for name in ("old.bin", "new.bin"):
        assert repo.owner(f"git cat-file -p HEAD:{name}").startswith("version https://git-lfs")
    assert repo.owner("cat ../copy/new.bin") == "new\n"
    assert "renamed" in repo.tries("echo 'echo planted' >> ../copy/.git/hooks/post-checkout")


def test_a_filter_that_cannot_run_as_it_is_says_so(repo):
    repo.owner("git config filter.own.clean 'sed s/a/b/ # token=abcdef'; echo 'b filter=own' > .git/info/attributes")
    assert "filters failed in the sandbox" in repo.tries("echo a > b; git add b")


def test_g7_the_owners_lists_and_identity_hold_for_each_repository(new_repository):
    home, work = new_repository(), new_repository("work-app")
    lines = r"echo x > notes.private; printf 'a\r\n' > b.crlf; git add -A; git commit -qm More; git log -1 --format=%ae"
    assert (home.agent(lines), work.agent(lines)) == ("owner@example.org\n", "owner@work.example\n")
    assert home.owner("git ls-files; git cat-file -s HEAD:b.crlf") == "a\nb.crlf\n2\n"
    home.owner("echo later >> ~/ignored; git config --global pull.rebase true; touch later")
    assert home.agent("git status --short; git config pull.rebase") == "true\n"


def test_g15_no_credential_shows_in_any_config(repo, bridge):
    token = repo.token
    repo.owner(f"git remote add origin https://me:{token}@example.org/a.git; echo '# {token}' >> .git/config")
    repo.owner(f"git config http.https://example.org/.extraheader 'AUTHORIZATION: basic {token}'")
    lines = "git remote get-url origin; git config -l; cat .git/config; grep -rs '' /run/hawser/given || :"
    for key in (None, bridge.key(allow="shell,read")["key"]):
        result = repo.tries(lines, key)
        assert result.startswith("https://example.org/a.git\n") and token not in result
    repo.agent("git config pull.ff only")
    assert (repo / ".git/config").read_text().count(token) == 3


def test_g9_tracking_renaming_remotes_and_submodules_work(new_repository):
    library, upstream = new_repository("library"), new_repository("upstream")
    upstream.owner(f"git submodule -q add {library.path}; git commit -qm Library; git clone -q . ../app")
    lines = """git switch -qc f origin/main; git branch -m g; git remote add fork ../library; git fetch -q fork
        git remote rename fork mine; git submodule -q update --init; git config user.name 'Q "R" #S'"""
    upstream.owner(f"git clone -q . ../same; cd ../same; {lines}")
    upstream.agent(f"cd ../app; {lines}")
    listed = [sorted(upstream.owner(f"git -C ../{name} config --local -l").splitlines()) for name in ("app", "same")]
    assert listed[0] == listed[1] and "branch.g.merge=refs/heads/main" in listed[0]
    assert upstream.owner("git -C ../app/library log --format=%s") == "Start\n"
    upstream.agent("cd ../app; git remote set-url mine ../upstream; git remote remove mine")
    assert upstream.owner("git -C ../app remote") == "origin\n"


def test_no_program_and_no_redirection_is_saved(repo):
    repo.owner("git remote add origin https://example.org/a.git")
    before = (repo / ".git/config").read_text()
    for line in (
        "git remote set-url origin https://other.example/a.git",
        "git remote set-url --push origin https://other.example/a.git",
        "git remote remove origin",
        "git remote rename origin old",
        "git config url.https://other.example/.insteadOf https://example.org/",
        "git config core.fsmonitor ./x",
        "git config include.path ../more",
        r"printf '[pull]\nff=only\n[alias]\nx=!x\n' | cat .git/config - > .git/config.lock; mv .git/config{.lock,}",
    ):
        assert "[exit 0" not in repo.tries(line), line
        (repo / ".git/config.lock").unlink(missing_ok=True)
    assert "Read-only" in repo.tries("git config color.ui auto; git config --unset color.ui; echo x >> .git/config")
    assert (repo / ".git/config").read_text() == before


def test_the_owners_pushes_go_to_no_remote_of_an_agents(repo):
    repo.owner("git remote add origin https://example.org/a.git; git config branch.main.remote origin")
    repo.agent("git remote add fork ../fork; git config branch.f.remote origin; git config branch.f.remote fork")
    assert "keeps .git/config" in repo.tries(
        "git config --unset branch.main.remote; git config branch.main.remote fork"
    )
    lines = "git config extensions.worktreeConfig true; git config --worktree remote.origin.pushurl ../fork"
    assert "renamed" in repo.tries(lines)
    assert repo.owner("git remote get-url --push origin") == "https://example.org/a.git\n"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("remote.new.url", "ext::sh -c x"),
        ("remote.new.url", "-oProxyCommand=x"),
        ("remote.git@example.org:a.git.url", "https://other.example"),
        ("remote.new.fetch", "+refs/heads/*:refs/heads/*"),
        ("remote.new.uploadpack", "x"),
        ("remote.origin.proxy", "other.example"),
        ("remote.pushdefault", "new"),
        ("branch.main.remote", "https://other.example"),
        ("branch.main.pushremote", "new"),
        ("submodule.a.update", "!x"),
        ("filter.lfs.clean", "x"),
        ("filter.lfs.clean", "true"),
        ("lfs.url", "https://other.example"),
        ("commit.gpgsign", "false"),
        ("core.excludesfile", "~/diary.txt"),
    ],
)
def test_what_may_not_be_saved(name, value):
    assert not may_save(name, [value], {"origin"}, {"origin", "new"})


def test_a_login_over_ssh_stays_and_a_token_in_a_query_goes():
    addresses = [("remote.a.url", "ssh://git@example.org/a"), ("remote.b.url", "https://example.org/b?private_token=x")]
    assert [value for _, value in shown(addresses)] == [addresses[0][1], "https://example.org/b?private_token="]


def test_a_file_behind_an_agents_link_is_not_copied(tmp_path):
    (root := tmp_path / "root").mkdir()
    (tmp_path / "ignored").symlink_to(root / "ignored")
    assert real_path_unless_planted(f"{tmp_path}/ignored", (str(root),)) == f"{root}/ignored"
    (root / "ignored").symlink_to(tmp_path / "diary.txt")
    assert real_path_unless_planted(f"{tmp_path}/ignored", (str(root),)) == ""


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.text('a.\\"]# ;é', min_size=1), st.text('a\\"\n\t#; =[é'))
def test_a_setting_is_written_as_git_reads_it(subject, value):
    written = ((f"branch.{subject}.description", value),)
    assert Git(os.defpath).parse(config_text(written).encode()) == written


@pytest.fixture
def signing(new_repository, tmp_path):
    """Its settings hold for repositories called `work-…`."""
    repo = new_repository("work-signed")
    before = (at_work := repo.bridge.user / "at-work").read_text()
    repo.owner("git config -f ~/at-work commit.gpgsign true; git config -f ~/at-work tag.gpgsign true")
    yield repo
    at_work.write_text(before)


def test_g8_commits_are_signed_outside_and_nothing_else_is(signing):
    signing.owner(
        """mkdir -p ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/signing; echo "* $(cat ~/.ssh/*.pub)" > ~/signers
        git config -f ~/at-work gpg.format ssh; git config -f ~/at-work user.signingKey '~/.ssh/signing'
        git config -f ~/at-work gpg.ssh.allowedSignersFile '~/signers'
        printf '#!/bin/sh\ntouch %s/ran' "$PWD" > program; chmod +x program"""
    )
    assert signing.agent("git commit -qm Signed --allow-empty; git log -1 --format=%G?") == "G\n"
    assert signing.owner("git log -1 --format=%G?") == "G\n"
    assert "only commits are signed" in signing.tries("git tag -sm One one")
    assert "those made here are unsigned" in signing.bridge.call(
        "local_shell", command="git -C work-signed tag -m 2 two"
    )
    signing.owner("git config gpg.ssh.program $PWD/program")
    signing.agent("git commit -qm Again --allow-empty")
    assert not (signing / "ran").exists()
    signing.owner("rm ~/.ssh/signing")
    assert "locked or missing" in signing.tries("git commit -qm Never --allow-empty")


def test_g8_gpg_signs_too(signing):
    try:
        signing.owner("gpg -q --batch --passphrase '' --quick-generate-key '<owner@work.example>' ed25519")
        signing.agent("git commit -qm Signed --allow-empty")
        assert signing.owner("git log -1 --format=%G?") == "G\n"
    finally:
        subprocess.run(["gpgconf", "--kill", "gpg-agent"], env=signing.bridge.env, check=True)
