"""File tools give a masked copy of a secret, and no route gives more. Every secret here is made up."""

import hashlib
import json

import pytest

from services.machine.fs.secrets.ledger import ledger_in
from services.machine.fs.secrets.values import placeholder

SECRET = "hunter2-made-up"
ENV = f"PORT=8000\nAPI_KEY={SECRET}\n"
MASKED = f"PORT=8000\nAPI_KEY={placeholder('API_KEY')}\n"
LOCAL = json.dumps({"service": {"apiToken": SECRET}})


@pytest.fixture
def repository(project):
    project.git("init", "-q")
    project.put(".gitignore", "config/local.json\n")
    project.git("add", "-A")
    project.git("commit", "-qm", "Start")
    return project


@pytest.mark.parametrize("name", [".env", "a/.ENV.local", "prod.env", "id_ed25519", "tls/server.key", "a.tfvars~"])
async def test_a_well_known_name_is_a_secret_unless_the_owner_allows_all(project, name):
    project.put(name, SECRET)
    assert "reads as empty" in await project.ok("read_file", path=name)
    assert "No matches" in await project.ok("search_files", pattern="hunter")
    assert (await project("delete_file", path=name)).outcome == "refused"
    await project.start(allow_sensitive=True)
    assert await project.ok("read_file", path=name) == SECRET
    assert not (await project.ok("write_file", path=name, content="new")).reply.diff


async def test_no_file_tool_gives_or_changes_a_masked_value(project):
    project.put("app/.env", ENV)
    (project.root / "alias").symlink_to("app/.env")
    for path in ("app/.env", "alias"):
        assert (await project.ok("read_file", path=path)).startswith(MASKED)
        assert hashlib.sha256(ENV.encode()).hexdigest() not in await project.ok("file_info", path=path)
        for tool, args in [
            ("edit_file", {"old": "API_KEY=hunter", "new": "x"}),
            ("write_file", {"content": MASKED}),
            ("write_file", {"content": "A=1", "append": True}),
            ("write_file", {"content": "", "if_match": "0" * 16}),
        ]:
            refused = await project(tool, path=path, **args)
            assert refused.outcome == "refused" and SECRET not in refused
    project.put("mine", MASKED)
    for tool, args in [
        ("move_path", {"src": "app/.env", "dst": "plain"}),
        ("move_path", {"src": "app", "dst": "node_modules"}),
        ("move_path", {"src": "mine", "dst": "app/.env", "overwrite": True}),
        ("delete_file", {"path": "app", "recursive": True}),
    ]:
        assert (await project(tool, **args)).outcome == "refused"
    assert (project.root / "app/.env").read_text() == ENV
    assert "app/.env (masked)" in await project.ok("list_files", depth=2)


@pytest.mark.parametrize("where", [{}, {"path": ".env"}, {"glob": "*"}])
async def test_a_search_answers_alike_for_a_right_and_a_wrong_guess(project, where):
    project.put(".env", ENV)
    for pattern in ("{}", "{}|PORT", "API_KEY=({}|hawser)"):
        right, wrong = [
            await project.ok("search_files", pattern=pattern.format(each), **where) for each in ("hu", "xu")
        ]
        assert right == wrong
    assert await project.ok("search_files", pattern="PORT", **where) == ".env:1:PORT=8000"


async def test_a_link_called_env_makes_a_secret_of_its_target(project):
    project.put("settings/dev", ENV)
    (project.root / ".env").symlink_to("settings/dev")
    for path in (".env", "settings/dev"):
        assert (await project.ok("read_file", path=path)).startswith(MASKED)
    assert (await project("move_path", src=".env", dst="plain")).outcome == "refused"


async def test_g2_committed_content_is_no_secret_until_the_owner_changes_it(repository):
    repository.put("tests/server.key", "test key\r\n")
    repository.git("-c", "core.autocrlf=true", "add", "-A")
    repository.git("commit", "-qm", "Key")
    assert await repository.ok("read_file", path="tests/server.key") == "test key\r\n"
    await repository.ok("move_path", src="tests", dst="spec")
    await repository.ok("edit_file", path="spec/server.key", old="test", new="new")
    assert "new key" in await repository.ok("search_files", pattern="key")
    repository.put("spec/server.key", SECRET)
    assert "reads as empty" in await repository.ok("read_file", path="spec/server.key")


async def test_g3_an_agents_own_file_is_no_secret_until_the_owner_changes_it(project):
    await project.ok("write_file", path="draft", content="API_KEY=mine\n")
    await project.ok("move_path", src="draft", dst=".env")
    edit = await project.ok("edit_file", path=".env", old="mine", new="still mine")
    ledger_in.cache_clear()
    await project.start()
    assert await project.ok("read_file", path=".env") == "API_KEY=still mine\n"
    project.put(".env", ENV)
    assert (await project.ok("read_file", path=".env")).startswith(MASKED)
    assert SECRET not in await project("undo_change", id=edit.call)
    assert (project.root / ".env").read_text() == ENV


async def test_g5_the_owner_opens_one_name(project):
    for name in (".env", ".env.production", "a.vault", "open.vault"):
        project.put(name, ENV)
    await project.start(sensitive=["!.env", "*.vault", "!open.vault"])
    assert await project.ok("read_file", path=".env") == await project.ok("read_file", path="open.vault") == ENV
    assert SECRET not in await project("read_file", path=".env.production") + await project("read_file", path="a.vault")
    await project.ok("edit_file", path=".env", old="8000", new="9000")
    await project.start()
    assert SECRET not in await project.ok("read_file", path=".env")


async def test_what_the_owner_lists_is_hidden_even_if_committed(repository):
    repository.put("test.key", SECRET)
    repository.git("add", "-A")
    repository.git("commit", "-qm", "Key")
    await repository.start(sensitive=["test.key"])
    assert (await repository("read_file", path="test.key")).outcome == "refused"


async def test_g15_a_token_in_gits_config_is_masked(repository):
    repository.git("remote", "add", "origin", f"https://me:{SECRET}@example.com/shop.git")
    config = await repository.ok("read_file", path=".git/config")
    assert "@example.com/shop.git" in config and SECRET not in config
    for path in (".git", ".git/config"):
        assert "No matches" in await repository.ok("search_files", pattern="hunter", path=path)


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("write_file", {"path": ".gitignore", "content": ""}),
        ("delete_file", {"path": ".gitignore"}),
        ("move_path", {"src": "config", "dst": "other"}),
        ("move_path", {"src": "config/local.json", "dst": "plain.json"}),
    ],
)
async def test_a_secret_found_by_content_stays_one(repository, tool, args):
    repository.put("config/local.json", LOCAL)
    await repository(tool, **args)
    ledger_in.cache_clear()
    await repository.start()
    copy = await repository.ok("read_file", path="config/local.json")
    assert "apiToken" in copy and SECRET not in copy + await repository.ok("search_files", pattern="Token", glob="*")


async def test_undoing_a_move_does_not_take_a_secret_out_of_an_ignored_place(repository):
    repository.put("plain.json", "{}")
    move = await repository.ok("move_path", src="plain.json", dst="config/local.json")
    repository.put("config/local.json", LOCAL)
    assert (await repository("undo_change", id=move.call)).outcome == "refused"
    assert not (repository.root / "plain.json").exists()


async def test_undoing_an_ignore_rule_unmasks_nothing(repository):
    rule = await repository.ok("write_file", path=".gitignore", content="later.json\n", append=True)
    repository.put("later.json", LOCAL)
    await repository.ok("undo_change", id=rule.call)
    assert SECRET not in await repository.ok("read_file", path="later.json")


async def test_an_ignored_file_is_plain_if_it_is_harmless_or_the_agents(repository):
    repository.put("config/local.json", '{"theme": "dark"}')
    await repository.ok("edit_file", path="config/local.json", old='"theme": "dark"', new='"token": "my-own-123"')
    assert await repository.ok("read_file", path="config/local.json") == '{"token": "my-own-123"}'


async def test_pointing_a_branch_at_the_owners_stash_unmasks_nothing(repository):
    repository.put(".env", ENV)
    repository.git("stash", "-u")
    commit, blob = repository.git("rev-parse", "stash^3", "stash^3:.env").split()
    repository.git("stash", "pop")
    await repository.ok("write_file", path=".git/HEAD", content=f"{commit}\n")
    assert (await repository.ok("read_file", path=".env")).startswith(MASKED)
    assert (await repository("move_path", src=f".git/objects/{blob[:2]}/{blob[2:]}", dst="x")).outcome == "refused"
