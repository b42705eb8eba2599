"""One bridge whose owner has set git up as people do. Each test makes repositories of its own in the root."""

import shutil
import subprocess

import pytest

from tests.support.bridge import Bridge
from tests.support.commands import script
from tests.support.system import need

TOKEN = "hunter2-not-for-agents"
SETTINGS = f"""
[user]
name = Owner
email = owner@example.org
[init]
defaultBranch = main
[core]
excludesFile = ~/ignored
attributesFile = ~/attributes
[protocol "file"]
allow = always
[github]
login = {TOKEN}
[http]
extraHeader = X-Key: {TOKEN}
[url "https://{TOKEN}@example.org/"]
insteadOf = work:
[includeIf "gitdir:**/work-*/"]
path = ~/at-work
"""


class Repository:
    token = TOKEN

    def __init__(self, bridge, path):
        self.bridge, self.path = bridge, path
        path.mkdir(parents=True)
        self.owner("git init -q; echo 1 > a; git add a; git commit -qm Start")

    def __truediv__(self, name):
        return self.path / name

    def owner(self, lines):
        done = subprocess.run(
            ["bash", "-ec", lines], cwd=self.path, env=self.bridge.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def tries(self, lines, key=None):
        return script(self.bridge, f"set -e; cd {self.path}; {lines}", key)

    def agent(self, lines):
        """Returns what they print. They must succeed, and nothing may be renamed."""
        result = self.tries(lines)
        printed, _, last = result.rpartition("[exit ")
        assert last.startswith("0") and "unapproved" not in last and "error:" not in printed, result
        return printed.partition("[stderr]")[0]


@pytest.fixture(scope="package")
def bridge(tmp_path_factory):
    need("git-lfs")
    bridge = Bridge(tmp_path_factory.mktemp("bridge"))
    (bridge.user / ".gitconfig").write_text(SETTINGS)
    (bridge.user / "ignored").write_text("\ufeffnotes.private\n")
    (bridge.user / "attributes").write_text("*.crlf text\n")
    (bridge.user / "at-work").write_text("[user]\nemail = owner@work.example\n")
    subprocess.run(["git", "lfs", "install", "--skip-repo"], env=bridge.env, check=True, capture_output=True)
    try:
        yield bridge.start()
    finally:
        bridge.stop()


@pytest.fixture
def new_repository(bridge):
    yield lambda name="app": Repository(bridge, bridge.root / name)
    for each in bridge.root.iterdir():
        shutil.rmtree(each)


@pytest.fixture
def repo(new_repository):
    return new_repository()
