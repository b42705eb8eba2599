"""Commands get a masked copy of a secret, and no route gives more. Every secret here is made up."""

import json
import secrets
import subprocess

import pytest

from services.machine.fs.secrets.values import placeholder
from tests.support.bridge import Bridge
from tests.support.commands import job_in, printed, script, sh

SECRET = "hunter2-made-up"
MASKED = f"VITE_API_URL=https://api.example.com\nAPI_KEY={placeholder('API_KEY')}\n"
ALL_OBJECTS = "for o in .git/objects/??/*; do o=${o#.git/objects/}; git cat-file -p ${o/\\//} 2>/dev/null; done"


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    env = {"HAWSER_FILES__SENSITIVE": '["!open.env", "deploy/prod.yml"]'}
    bridge = Bridge(tmp_path_factory.mktemp("bridge"), env=env)
    (bridge.user / ".gitconfig").write_text("[user]\nname = Owner\nemail = owner@example.org\n")
    try:
        yield bridge.start()
    finally:
        bridge.stop()


class Repository:
    """One of the owner's, in a folder of the root."""

    def __init__(self, bridge):
        self.bridge = bridge
        self.top = bridge.root / secrets.token_hex(4)
        self.env = f"VITE_API_URL=https://api.example.com\nAPI_KEY={SECRET}-{self.top.name}\n"
        self.put("a.txt", "one\n")
        self.git("init", "-q")
        self.commit()

    def put(self, name, text):
        (self.top / name).parent.mkdir(parents=True, exist_ok=True)
        (self.top / name).write_text(text)

    def git(self, *words):
        return subprocess.check_output(["git", *words], cwd=self.top, env=self.bridge.env, text=True)

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-qm", "Work")

    def run(self, lines, key=None):
        return script(self.bridge, f"cd {self.top}\n{lines}", key)


@pytest.fixture
def repository(bridge):
    return Repository(bridge)


def test_g1_a_program_reads_a_masked_copy_and_the_result_says_so(repository):
    repository.put(".env", repository.env)
    result = repository.run("cat .env")
    assert result.startswith(MASKED) and "placeholders" in result.splitlines()[-1]
    assert repository.run("true") == "[exit 0]"
    with (repository.top / ".env").open("a") as file:
        file.write(f"PORT=81\nOTHER={SECRET}\n")
    assert repository.run("cat .env").startswith(f"{MASKED}PORT=81\nOTHER={placeholder('OTHER')}\n")


def test_a_masked_copy_neither_replaces_the_file_nor_is_committed(repository):
    repository.put(".env", repository.env)
    lines = """cp .env copy; cp copy .env; mv copy .env; sed -i s/A/B/ .env; rm -f .env copy
        ln .env hard; mv .env moved; ln -s .env soft; cat soft hard moved; rm -f soft moved
        echo two > a.txt; git add -A; git add -f .env; git commit -qm Two"""
    assert SECRET not in repository.run(lines) + repository.run("cat .env")
    assert (repository.top / ".env").read_text() == repository.env
    assert repository.git("ls-files") == "a.txt\n" and repository.git("show", "HEAD:a.txt") == "two\n"


def test_a_masked_copy_is_not_committed_after_its_folder_is_moved(repository):
    repository.put("tracked/.env", "API_KEY=\n")
    repository.commit()
    for name in ("app/.env", "tracked/.env"):
        repository.put(name, repository.env)
    assert "git takes no masked secret" in repository.run("mv app web && git add -A && git commit -qm Move")
    assert "[exit 0" in repository.run("mkdir own && echo A=1 > own/.env && git add -A && git commit -qm Own")
    assert repository.git("ls-files") == "a.txt\nown/.env\ntracked/.env\n"


def test_g2_committed_keys_work_as_for_the_owner(repository):
    repository.put("certs/server.pem", "test key\n")
    assert repository.run("cat certs/*").startswith("[exit 0")
    repository.commit()
    assert repository.run("cat certs/*") == "test key\n[exit 0]"
    assert "[exit 0" in repository.run("git worktree add -q -b side tree")
    lines = "cd tree; echo new >> certs/server.pem; git commit -qam New; git add -A; git rebase -qf HEAD~; cat certs/*"
    assert repository.run(f"set -e; {lines}").startswith("test key\nnew\n[exit 0")


def test_g3_a_commands_own_file_is_no_secret_until_the_owner_changes_it(repository, bridge):
    repository.put(".env.example", "API_KEY=change-me\n")
    repository.run("cp .env.example .env; echo B=$RANDOM$RANDOM >> .env; echo mine > test.key")
    own = (repository.top / ".env").read_text()
    assert repository.run("cat .env; rm test.key").startswith(f"{own}[exit 0")
    assert bridge.call("read_file", path=str(repository.top / ".env")) == own
    repository.put(".env", repository.env)
    assert repository.run("cat .env").startswith(MASKED)


def test_what_the_owner_saves_during_a_command_is_theirs(repository, bridge):
    command = "cp a.txt .env; echo up; read; touch b.txt; cat .env .env.local"
    job = job_in(sh(bridge, command, cwd=str(repository.top), background=True))
    printed(bridge, job, "up\n")
    assert repository.run("cat .env").startswith("one\n")
    for name in (".env", ".env.local"):
        repository.put(name, repository.env)
    repository.run("true")
    bridge.call("send_job_input", id=job, text="\n")
    assert bridge.call("get_job", id=job, timeout_sec=60).count(placeholder("API_KEY")) == 2


def test_g4_the_owners_change_to_a_tracked_secret_is_not_shown_staged_or_lost(repository):
    repository.put(".env.development", "API_KEY=\n")
    repository.commit()
    repository.put(".env.development", repository.env)
    lines = "echo two > a.txt; git diff; git add -A; git stash -q; git stash pop -q; git commit -qam Two; git status -s"
    result = repository.run(f"set -e; {lines}")
    assert "+two" in result and "API_KEY" not in result and "[exit 0" in result and "shown as committed" in result
    assert (repository.top / ".env.development").read_text() == repository.env
    assert repository.git("show", "HEAD:.env.development") == "API_KEY=\n"
    assert repository.git("status", "--short") == " M .env.development\n"


def test_an_example_with_the_content_of_a_secret_can_be_committed(repository):
    for name in (".env", ".env.example"):
        repository.put(name, f"API_KEY=change-{repository.top.name}\n")
    repository.run("git add -A")
    assert repository.run("git commit -qm Example; git show HEAD:.env.example").startswith("API_KEY=change-")


def test_g5_the_owner_opens_one_name(repository):
    repository.put("open.env", repository.env)
    assert repository.run("cat open.env") == f"{repository.env}[exit 0]"


def test_g15_credential_files_are_masked_for_commands_and_file_tools_alike(repository, bridge):
    files = {
        ".npmrc": f"node-linker=hoisted\n//registry.example.com/:_authToken={SECRET}\n",
        ".envrc": f"export DEPLOY={SECRET}\n",
        ".mcp.json": json.dumps({"mcpServers": {"a": {"command": "a", "env": {"A_TOKEN": SECRET}}}}),
        "terraform.tfvars": f'db = "{SECRET}"\n',
        "prod.env.bak": f"DB={SECRET}\n",
        "serviceAccountKey.json": json.dumps({"private_key": SECRET}),
        "private/notes.txt": f"the database is at postgres://app:{SECRET}@db/shop\n",
    }
    repository.put(".gitignore", "\n".join(files))
    for name, text in files.items():
        repository.put(name, text)
    copies = [bridge.call("read_file", path=str(repository.top / name)).rpartition("[")[0].strip() for name in files]
    result = repository.run(f": > .gitignore; cat {' '.join(files)}")
    assert all(copy in result and "hawser-masked" in copy for copy in copies) and "node-linker=hoisted" in result
    repository.run("mv private dist")
    assert SECRET not in result + repository.run("grep -r hunter .", bridge.key()["key"])


def test_g16_a_stash_of_the_owners_stays_secret(repository, bridge):
    repository.put(".env", repository.env)
    repository.git("stash", "-qu")
    commit = repository.git("rev-parse", "stash^3").strip()
    shown = repository.run(f"git show stash^3:.env; git stash pop; {ALL_OBJECTS}")
    assert SECRET not in shown and "nothing needs repair" in shown
    repository.git("stash", "pop", "-q")
    assert (repository.top / ".env").read_text() == repository.env
    shown = repository.run(f"{ALL_OBJECTS}; git update-ref HEAD {commit}; git read-tree HEAD")
    assert "one\n" in shown and SECRET not in shown + repository.run("cat .env; git show HEAD:.env")
    assert SECRET not in bridge.call("read_file", path=str(repository.top / ".env"))


def test_g16_a_dropped_stash_stays_secret(repository):
    repository.put(".env", repository.env)
    repository.git("stash", "-qu")
    repository.git("stash", "drop", "-q")
    shown = repository.run(ALL_OBJECTS)
    assert "untracked files on" in shown and SECRET not in shown


@pytest.mark.parametrize("popped", [False, True])
def test_g16_a_packed_stash_stays_secret_and_git_works(repository, bridge, popped):
    repository.put(".env", repository.env)
    repository.git("stash", "-qu")
    repository.git("gc", "-q")
    if popped:
        repository.git("stash", "pop", "-q")
    lines = "git cat-file --batch-all-objects --batch-check='%(objectname)' | xargs -n1 git cat-file -p; git log -p"
    shown = repository.run(lines)
    assert "+one" in shown and SECRET not in shown and "nothing needs repair" in shown
    (pack,) = repository.top.glob(".git/objects/pack/*.pack")
    assert bridge.call("move_path", src=str(pack), dst=str(repository.top / "copy")).failed
    repository.run("echo two > a.txt; git commit -qam Two; git gc -q")
    assert repository.git("show", "HEAD:a.txt") == "two\n" and "missing" not in repository.git("fsck")
    assert popped or repository.git("show", "stash^3:.env") == repository.env


def test_undo_brings_a_secret_back_masked(repository, bridge):
    repository.put("conf/.env", repository.env)
    repository.put("deploy/prod.yml", SECRET)
    repository.run("true")
    repository.run("mv conf moved; mv deploy other")
    assert bridge.call("read_file", path=str(repository.top / "other/prod.yml")).failed
    bridge.call("undo_change")
    assert SECRET not in repository.run("cat */.env */prod.yml", bridge.key()["key"])
    assert [path.read_text() for path in repository.top.glob("*/.env")] == [repository.env]
