"""What the Seatbelt profile decides, by a small reader of its language, since only macOS can run it."""

import asyncio
import os
import re
import socket
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from services.machine.fs.path_rules import PathRules
from services.machine.fs.secrets.names import SENSITIVE_FILES
from services.machine.sandbox import seatbelt
from services.machine.sandbox.launch import ExitStatus, Launch
from services.machine.sandbox.layout import Layout, SandboxSpec, plan_layout
from services.machine.sandbox.seatbelt_profile import _pattern, profile
from services.machine.tools.shell.hints import hidden_files

READ, WRITE, MOVE = "file-read-data", "file-write-create", "file-write-unlink"


def parse(text):
    stack = [[]]
    for token in re.findall(r';.*|"(?:\\.|[^"\\])*"|[()]|[^\s()]+', text):
        if token == "(":
            stack.append([])
        elif token == ")":
            stack[-2].append(stack.pop())
        elif not token.startswith(";"):
            stack[-1].append(re.sub(r"\\(.)", r"\1", token[1:-1]) if token.startswith('"') else token)
    (rules,) = stack
    return rules[1:]


def matches(condition, target, facts):
    match condition:
        case ["require-all", *parts]:
            return all(matches(part, target, facts) for part in parts)
        case ["require-any", *parts]:
            return any(matches(part, target, facts) for part in parts)
        case ["require-not", part]:
            return not matches(part, target, facts)
        case ["subpath", folder]:
            return Path(target).is_relative_to(folder)
        case ["regex", pattern]:
            return bool(re.search(pattern, target))
        case [_, *values]:
            return any(value in (target, *facts) for value in values)


def allows(text, operation, target, *facts):
    """Returns None where only the default decides."""
    for verdict, *words in reversed(parse(text)):
        conditions = [word for word in words if isinstance(word, list)]
        named = any(fnmatchcase(operation, word) for word in words if isinstance(word, str))
        if named and (not conditions or any(matches(each, str(target), facts) for each in conditions)):
            return verdict == "allow"
    return None


def layout_of(root="/work/app", network=False, **rules):
    spec = SandboxSpec(PathRules((root,), True, True, **rules), network, Path("/own"))
    return Layout(spec, [root], [], [], {}, {})


@given(st.sampled_from(SENSITIVE_FILES), st.text("a.E_", max_size=3), st.text("a.", max_size=1))
def test_seatbelts_patterns_match_as_the_globs_do(glob, filling, tail):
    name = glob.replace("*", filling).upper() + tail
    assert bool(re.fullmatch(_pattern(glob), name)) == fnmatchcase(name.lower(), glob)


def test_a_path_stays_text_in_seatbelts_profile():
    root = '/work/a")(allow default)("'
    text = profile(layout_of(root), [f"{root}/config/.env"])
    assert ["allow", "default"] not in parse(text)
    assert allows(text, WRITE, f"{root}/node_modules/a/.env")
    assert not allows(text, READ, f"{root}/.env")


@pytest.mark.parametrize("command", ["80", "110"])
def test_g22_nothing_is_written_through_a_descriptor_for_reading(command):
    assert allows(profile(layout_of()), "system-fcntl", command) is False


def test_g22_a_command_opens_terminals_but_not_the_owners():
    text = profile(layout_of())
    for operation in (READ, "file-write-data", "file-ioctl"):
        assert allows(text, operation, "/dev/ptmx")
        assert allows(text, operation, "/dev/ttys004", "com.apple.sandbox.pty")
        assert not allows(text, operation, "/dev/ttys004")


@pytest.mark.parametrize("service", ["SecurityServer", "ocspd", "SystemConfiguration.DNSConfiguration"])
def test_g22_certificates_and_names_are_checked_only_with_the_network(service):
    assert allows(profile(layout_of(network=True)), "mach-lookup", f"com.apple.{service}")
    assert not allows(profile(layout_of()), "mach-lookup", f"com.apple.{service}")


@pytest.mark.parametrize("root", ["/work/app", "/work/node_modules/a (1).b"])
@pytest.mark.parametrize("name", ["test/server.key", ".env", ".vscode/settings.json"])
def test_g22_only_packages_bring_guarded_names(root, name):
    text = profile(layout_of(root))
    for packages in ("node_modules/a", "api/.venv/lib/site-packages/a"):
        assert allows(text, WRITE, f"{root}/{packages}/{name}") and allows(text, READ, f"{root}/{packages}/{name}")
    assert not allows(text, WRITE, f"{root}/src/{name}")
    assert not allows(text, WRITE, f"{root}/node_modules/a/.git/hooks/pre-commit")


def test_the_owners_patterns_hide_and_show_in_their_order():
    text = profile(layout_of(sensitive=("*.db", "!.env.development", "!test.db")))
    for name in (".env.development", "test.db", "src/main.py", ".env.example"):
        assert allows(text, READ, f"/work/app/{name}")
    for name in (".env", "real.db", "node_modules/a/real.db"):
        assert not any(allows(text, operation, f"/work/app/{name}") for operation in (READ, "file-link", "file-clone"))


async def test_a_secret_by_its_content_is_denied_and_the_result_says_what_differs(tmp_path):
    profiles = []

    async def start(rules):
        profiles.append(rules)

    (tmp_path / ".gitignore").write_text("*.json")
    (tmp_path / "local.json").write_text('{"apiToken": "made-up-123"}')
    (tmp_path / "theme.json").write_text("{}")
    await seatbelt.Sandbox(layout_of(str(tmp_path)), start).ready()
    assert [allows(profiles[0], READ, tmp_path / name) for name in ("local.json", "theme.json")] == [False, True]
    assert "read_file gives a masked copy" in hidden_files("darwin")


async def test_a_secrets_folder_can_not_be_moved_to_where_names_do_not_count(tmp_path):
    runners = []

    class Runner:
        is_usable = True

        def __init__(self, rules):
            self.rules = rules
            runners.append(self)

        async def run(self, launch):
            await launch.stop.wait()
            return ExitStatus(0 if allows(self.rules, MOVE, tmp_path / "api") else 1)

        def close(self):
            self.is_usable = False

    async def start(rules):
        return Runner(rules)

    sandbox = await seatbelt.Sandbox(layout_of(str(tmp_path)), start).ready()
    first, second = (Launch(["mv"], "/", print) for _ in range(2))
    second.stop.set()
    assert (await sandbox.run(second)).code == 0
    older = asyncio.create_task(sandbox.run(first))
    await asyncio.sleep(0)
    await sandbox.ready()
    (tmp_path / "api/config").mkdir(parents=True)
    (tmp_path / "api/config/.env").write_text("TOKEN=1")
    assert (await sandbox.run(second)).code == 1
    assert [each.is_usable for each in runners] == [True, True]
    first.stop.set()
    await older
    assert [each.is_usable for each in runners] == [False, True]


def test_g22_homebrew_shows_its_certificates_and_no_other_settings(tmp_path):
    shown = ("etc/openssl@3/openssl.cnf", "etc/ca-certificates/cert.pem", "Cellar/node/26/bin/node")
    hidden = ("etc/openssl@3/private/site.key", "etc/redis.conf", "var/postgres/base")
    for name in (*shown, *hidden):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "bin").mkdir()
    spec = SandboxSpec(PathRules((), True, True), False, Path("/own"), env=(f"PATH={tmp_path}/bin",))
    text = profile(plan_layout(spec))
    assert [name for name in (*shown, *hidden) if allows(text, READ, tmp_path / name)] == list(shown)


def test_g22_a_socket_and_xcruns_cache_fit_in_the_keys_tmp(tmp_path):
    private = tmp_path / "Library/Application Support/hawser/shell/private" / ("0" * 100)
    (private / "tmp").mkdir(parents=True)
    short = seatbelt.short_name(private)
    try:
        variables = seatbelt.variables(layout_of(), seatbelt.short_name(private))
        with socket.socket(socket.AF_UNIX) as server:
            server.bind(f"{variables['TMPDIR']}/{'s' * 60}")
            assert len(server.getsockname()) < 104
        assert os.listdir(private / "tmp") == ["s" * 60]
        assert Path(variables["xcrun_db"]).resolve().parent == private / "tmp"
    finally:
        short.unlink()
        short.parent.rmdir()
