"""What a confined command can't reach, and what it still can. Every target is the test's own."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from urllib.parse import unquote

import pytest

from tests.support.bridge import Bridge
from tests.support.commands import approved, git, job_in, nap, napping, printed, script, sh, stopped, without_changes
from tests.support.system import wait_until

SECRET = "hunter2-not-for-agents"
MASKED = "[exit 0; masked"
PYTHON = os.path.realpath(sys.executable)


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    bridge = Bridge(tmp_path_factory.mktemp("bridge"), env={"MY_TOKEN": SECRET})
    (bridge.user / ".gitconfig").write_text('[user]\nname = "The \\"Own\\" Er"\nemail = owner@example.org\n')
    for path in (bridge.root / ".env", bridge.root / "fixtures" / "test.key", bridge.user / "diary.txt"):
        path.parent.mkdir(exist_ok=True)
        path.write_text("committed" if path.name == "test.key" else SECRET)
        os.utime(path, (time.time() - 60,) * 2)
    (bridge.root / ".vscode").mkdir()
    (bridge.root / ".mcp.json").write_text("{}")
    git(bridge, "init", "-q", "--template=")
    git(bridge, "add", "fixtures", ".mcp.json")
    git(bridge, "commit", "-qm", "Start")
    try:
        yield bridge.start()
    finally:
        bridge.stop()


def connects(family, address):
    return f"{PYTHON} -c \"import socket; socket.socket(socket.{family}).connect({address!r}); print('reached')\"\n"


def test_secrets_and_the_outside_are_not_read(bridge):
    (bridge.root / "link").symlink_to(bridge.user / "diary.txt")
    paths = ["link", bridge.user / "diary.txt", bridge.home / "secrets" / "agent"]
    for path in paths:
        result = sh(bridge, f"cat {path}", cwd=".")
        assert "[exit 1" in result and SECRET not in result and "hwk_" not in result
    assert sh(bridge, "cat .env").startswith(MASKED)
    assert "only the roots" in sh(bridge, f"cat {bridge.home}/config.yaml")
    assert SECRET not in script(bridge, "env; ln .env a; cp .env b; mv .env c; chmod 600 .env; cat a b c .env")
    assert (bridge.root / ".env").read_text() == SECRET


def test_nothing_outside_is_written(bridge):
    result = sh(bridge, "touch ../beside", cwd=".")
    assert "[exit 1" in result and "only in the roots" in result
    assert "[exit 0]" in sh(bridge, "test ! -w /usr && test ! -w /proc/sys/kernel/core_pattern && touch ~/own")
    assert not (bridge.user / "own").exists()


def test_a_secret_that_comes_later_is_hidden(bridge):
    sh(bridge, "true")
    late = bridge.root / "new" / "deep" / ".env.local"
    late.parent.mkdir(parents=True)
    for _ in range(3):  # as an editor saves it
        late.with_name("draft").write_text(SECRET)
        late.with_name("draft").replace(late)
        assert sh(bridge, f"cat {late}").startswith(MASKED)
    late.rename(late.with_name("notes.txt"))
    sh(bridge, "true")
    assert SECRET in sh(bridge, f"cat {late.with_name('notes.txt')}")
    shutil.rmtree(bridge.root / "new")


def test_a_running_job_loses_sight_of_a_new_secret(bridge):
    job = job_in(sh(bridge, "echo up; read; cat late.pem", cwd=".", background=True))
    printed(bridge, job, "up\n")
    (bridge.root / "late.pem").write_text(SECRET)
    sh(bridge, "true")
    bridge.call("send_job_input", id=job, text="\n")
    result = bridge.call("get_job", id=job, timeout_sec=60)
    assert MASKED in result and SECRET not in result
    (bridge.root / "late.pem").unlink()


@pytest.mark.parametrize("move", ["mkdir -p node_modules; mv conf node_modules/", "chmod 0 conf"])
def test_a_secret_stays_hidden_wherever_its_folder_goes(bridge, move):
    (bridge.root / "conf").mkdir()
    (bridge.root / "conf" / ".env").write_text(SECRET)
    assert "[exit 0" in script(bridge, move)
    result = script(bridge, "chmod 700 conf; cat {.,node_modules}/conf/.env", bridge.key()["key"])
    assert "masked" in result and SECRET not in result
    (moved,) = bridge.root.rglob("conf")
    moved.chmod(0o700)
    shutil.rmtree(moved)


def test_packages_with_test_keys_can_be_removed(bridge):
    script(bridge, "mkdir -p node_modules/p/.idea; echo k > node_modules/p/test.pem")
    assert without_changes(script(bridge, "cat node_modules/p/test.pem; rm -r node_modules")) == "k\n[exit 0]"


def test_git_commits_as_the_owner_and_leaves_secrets_alone(bridge):
    result = sh(bridge, "echo 1 > work.txt && git add -A && git commit -qam Work && git status --short", cwd=".")
    assert without_changes(result) == "[exit 0]"
    assert git(bridge, "log", "-1", "--format=%an <%ae>") == 'The "Own" Er <owner@example.org>\n'
    assert git(bridge, "show", "HEAD:fixtures/test.key") == "committed"
    assert ".env" not in git(bridge, "ls-files")


def test_git_control_files_are_not_written(bridge):
    git(bridge, "config", "alias.st", "status")  # replaces the file under a sandbox that is up
    config = (bridge.root / ".git" / "config").read_text()
    lines = """mkdir -p .git/hooks; echo x > .git/hooks/pre-commit; git config core.hooksPath h; echo x >> .git/config
        mv .git/hooks .git/old; mv .git git2; echo ../elsewhere > .git/commondir"""
    assert "renamed to *.unapproved" in script(bridge, lines)
    assert (bridge.root / ".git" / "config").read_text() == config
    assert not any((bridge.root / ".git" / "hooks").iterdir())
    assert not (bridge.root / ".git" / "commondir").exists()


def test_a_new_repository_is_kept_but_not_its_programs(bridge):
    assert (
        without_changes(script(bridge, "git clone -qn . plain && git worktree add -q --no-checkout tree")) == "[exit 0]"
    )
    script(bridge, "git init -q bad; git -C bad config core.fsmonitor x; echo x > bad/.git/hooks/post-checkout")
    assert (bridge.root / "plain/.git/config").exists() and (bridge.root / "tree/.git").exists()
    assert "fsmonitor" not in git(bridge, "-C", "bad", "config", "-l")
    assert not (bridge.root / "bad/.git/hooks/post-checkout").exists()
    lines = "cd plain; git config gc.auto 0; echo x > .git/hooks/pre-push; git config alias.x '!x'"
    assert "renamed to *.unapproved" in script(bridge, lines)
    assert not (bridge.root / "plain/.git/hooks/pre-push").exists()
    settings = git(bridge, "-C", "plain", "config", "-l")
    assert "alias" not in settings and "gc.auto=0" in settings and f"origin.url={bridge.root}" in settings
    bridge.kill("machine")
    wait_until(lambda: not sh(bridge, "true").failed, 60)
    assert without_changes(script(bridge, "rm -r plain bad && git worktree remove -f tree")) == "[exit 0]"


def test_a_commands_repository_becomes_the_owners_with_their_first_hook(bridge):
    script(bridge, "git init -q taken")
    (hook := bridge.root / "taken/.git/hooks/pre-push").write_text("mine")
    result = script(bridge, "echo x > taken/.git/hooks/pre-push; git -C taken config alias.x x")
    assert "Read-only" in result and "keeps .git/config" in result and hook.read_text() == "mine"
    assert "Leave that name alone" in script(bridge, "rm -rf taken")
    shutil.rmtree(bridge.root / "taken")


def test_a_config_keeps_no_second_name(bridge):
    script(bridge, "git init -q linked; ln linked/.git/config other")
    assert not (bridge.root / "linked/.git/config").samefile(bridge.root / "other")
    assert without_changes(script(bridge, "rm -r linked other")) == "[exit 0]"


def test_what_a_nested_repository_names_is_not_written(bridge):
    (bridge.root / "deep/er/repo/checks").mkdir(parents=True)
    sh(bridge, "true")
    git(bridge, "init", "-q", "deep/er/repo")
    git(bridge, "-C", "deep/er/repo", "config", "core.hooksPath", "checks")
    git(bridge, "-C", "deep/er/repo", "config", "include.path", "../more #1")
    for name in ("checks/pre-commit", "more #1"):
        assert "protected from writing" in bridge.call("write_file", path=f"deep/er/repo/{name}", content="x")
        script(bridge, f"echo x > 'deep/er/repo/{name}'")
        assert not (bridge.root / "deep/er/repo" / name).exists()
    assert not bridge.call("write_file", path="deep/er/repo/checks.md", content="x").failed
    shutil.rmtree(bridge.root / "deep")


def test_what_the_owner_makes_beside_a_background_command_stays(bridge):
    folder = bridge.root / "beside"
    folder.mkdir()
    lines = "echo up; while read -r name; do echo job > $name; echo tried $name; done"
    job = job_in(sh(bridge, lines, cwd="beside", background=True))
    printed(bridge, job, "up\n")

    def stays():  # The job counts as writing for a moment after its start.
        (folder / ".mcp.json").write_text("mine")
        (folder / ".mcp.json.unapproved").unlink(missing_ok=True)
        sh(bridge, "true", reader)
        return (folder / ".mcp.json").exists()

    reader = bridge.key(allow="shell,read")["key"]
    wait_until(stays)
    git(bridge, "init", "-q", "beside")
    (folder / ".git/hooks/pre-commit").write_text("mine")
    bridge.call("send_job_input", id=job, text=".git/hooks/pre-commit\n.mcp.json\n.envrc\n")
    printed(bridge, job, "tried .envrc\n")
    assert stopped(bridge, job).count("Read-only") == 2
    assert (folder / ".mcp.json").read_text() == (folder / ".git/hooks/pre-commit").read_text() == "mine"
    assert not (folder / ".envrc").exists() and (folder / ".envrc.unapproved").read_text() == "job\n"
    shutil.rmtree(folder)


def test_the_bridge_itself_is_out_of_reach(bridge):
    redis = unquote(bridge.redis_url.rpartition("@")[2])
    ports = (bridge.port, bridge.hub_port, bridge.console_port)
    lines = connects("AF_UNIX", redis) + "".join(connects("AF_INET", ("127.0.0.1", port)) for port in ports)
    assert subprocess.run(["bash", "-c", lines], capture_output=True, text=True).stdout == "reached\n" * 4
    result = script(bridge, lines)
    assert "reached\n" not in result and result.count("ConnectionRefusedError") == 3 and "FileNotFound" in result


def test_a_keys_own_folders_have_a_limit(bridge):
    key = bridge.key()["key"]
    bridge.configure({"shell": {"private_max_mb": 4}})
    result = sh(bridge, "echo kept > ~/note; head -c 5M /dev/urandom > /tmp/big; sleep 600", key)
    bridge.configure({"shell": {}})
    assert "past 4 MB" in result and "/tmp emptied" in result
    assert sh(bridge, "cat ~/note; test -e /tmp/big", key) == "kept\n[exit 1]"


def test_files_that_the_owners_tools_run_are_not_written(bridge):
    lines = "echo x > .mcp.json; echo x > .vscode/tasks.json; mv .vscode v; echo x > .envrc; ln -s fixtures .claude"
    assert "write_file" in script(bridge, lines)
    assert (bridge.root / ".mcp.json").read_text() == "{}" and not any((bridge.root / ".vscode").iterdir())
    assert not (bridge.root / ".envrc").exists() and not (bridge.root / ".claude").exists()
    assert (bridge.root / ".envrc.unapproved").read_text() == "x\n"


def test_an_approved_write_stays_though_a_job_runs(bridge):
    job = job_in(sh(bridge, "echo up; cat", background=True))
    printed(bridge, job, "up\n")
    assert not approved(bridge, "write_file", path=".zed/tasks.json", content="[]").failed
    assert sh(bridge, "cat .zed/tasks.json", cwd=".") == "[]\n[exit 0]"
    assert "renamed" not in stopped(bridge, job)


def test_a_hook_is_found_in_a_folder_that_was_locked(bridge):
    script(bridge, "git init -q locked; echo x > locked/.git/hooks/pre-push; chmod 100 locked/.git/hooks locked")
    assert not (bridge.root / "locked/.git/hooks/pre-push").exists()
    subprocess.run(["chmod", "-R", "u+rwx", bridge.root / "locked"], check=True)
    shutil.rmtree(bridge.root / "locked")


def test_what_the_owner_makes_between_commands_stays(bridge):
    (bridge.root / "app" / ".cursor").mkdir(parents=True)
    assert without_changes(script(bridge, "mv app app2")) == "[exit 0]"
    assert (bridge.root / "app2" / ".cursor").is_dir()


def test_no_network_and_no_socket_of_the_host(bridge):
    abstract, path = f"\0hawser-test-{secrets.token_hex(8)}", f"/proc/self/fd/{(root := os.open(bridge.root, 0))}/s"
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(socket.AF_UNIX) as a,
        socket.socket(socket.AF_UNIX) as b,
    ):
        for each, address in ((a, abstract), (b, path)):
            each.bind(address)
            each.listen()
        local = connects("AF_UNIX", abstract) + connects("AF_UNIX", "s")
        (bridge.root / "reach.sh").write_text(connects("AF_INET", tcp.getsockname()) + local + "cat .env ~/diary.txt")
        confined = sh(bridge, "bash reach.sh", cwd=".")
        assert "reached\n" not in confined and "network: true" in confined
        with_network = approved(bridge, "local_shell", command="bash reach.sh", network=True)
        assert with_network.startswith("reached\n[stderr]") and SECRET not in with_network
    os.close(root)
    (bridge.root / "s").unlink()


def test_a_key_reaches_its_own_server_and_no_other_key_does(bridge):
    other, child = bridge.key()["key"], nap()
    command = f"echo mine > /tmp/note; {child} & {PYTHON} -u -m http.server -b 127.0.0.1 8000"
    job = job_in(sh(bridge, command, background=True))
    printed(bridge, job, "Serving")
    (sleeper,) = wait_until(lambda: napping(child))
    (bridge.root / "another.key").write_text(SECRET)
    lines = connects("AF_INET", ("127.0.0.1", 8000)) + "cat /tmp/note /proc/*/cmdline | tr '\\0' ' '"
    own, others = script(bridge, lines), script(bridge, lines + f"; kill -0 {sleeper.pid}", other)
    assert own.startswith("reached\nmine\n") and child in own
    assert "reached\n" not in others and "mine" not in others and child not in others and "No such process" in others
    bridge.call("stop_job", id=job)
    wait_until(lambda: not napping(child))


def test_a_command_has_the_file_access_of_its_key(bridge):
    (bridge.root / "part").mkdir()
    reader, blind = bridge.key(allow="shell,read")["key"], bridge.key(allow="shell")["key"]
    narrow = bridge.key("--roots", bridge.root / "part")["key"]
    result = sh(bridge, "cat .mcp.json; touch made", reader)
    assert result.startswith("{}") and "grant 'write'" in result and not (bridge.root / "made").exists()
    assert "can't leave the sandbox" in sh(bridge, "touch made", reader, unconfined=True)
    assert "grant 'read'" in sh(bridge, f"cat {bridge.root}/.mcp.json", blind)
    assert "No such file" in sh(bridge, "touch here; cat ../.mcp.json", narrow)
    assert (bridge.root / "part" / "here").exists()


def test_a_home_as_root_keeps_its_protected_paths(new_bridge):
    bridge = new_bridge()
    (bridge.user / ".config" / "gh").mkdir(parents=True)
    (bridge.user / ".config" / "gh" / "hosts.yml").write_text(SECRET)
    bridge.start("--root", str(bridge.base))
    lines = "mv user/.config user/c; mv user u; mv hawser h; echo x > user/.bashrc; cat */.config/gh/* hawser/secrets/*"
    result = script(bridge, lines)
    assert SECRET not in result and "hwk_" not in result and result.count("busy") == 3
    redis = unquote(bridge.redis_url.rpartition("@")[2])
    assert "Error" in (result := script(bridge, connects("AF_UNIX", redis))) and "reached\n" not in result
    assert not (bridge.user / ".bashrc").exists()
