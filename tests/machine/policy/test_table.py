"""The lines here go to the policy check, never to a shell."""

import json
import subprocess

import pytest

from services.lib.config.home import home_dir
from services.lib.config.settings import Shell
from services.lib.net.gateway_client import LOGIN_FILE
from services.machine.policy import decide, describe_rules, judge
from tests.support.bridge import HAWSER
from tests.support.system import need

MODES = ("auto", "ask", "allowlist", "blocklist")


def check(line, shell="bash", sandboxed=True, cwd=None, **settings):
    return decide(line, shell, Shell(**settings), sandboxed=sandboxed, cwd=cwd)


@pytest.mark.parametrize(
    ("line", "verdicts"),
    [
        ("git push", "deny deny deny deny"),
        ("sudo ls", "deny deny deny deny"),
        ("vim a", "deny deny deny deny"),
        ("git clean -fd", "ask ask deny deny"),
        ("ls | sh", "ask ask deny deny"),
        ("git stash drop", "run run run run"),
        ("git status && timeout 5 ls", "run run run run"),
        ("ls; make", "run ask deny run"),
    ],
)
def test_the_table(line, verdicts):
    rules = {"allow": ("git", "ls", "sh", "sudo", "vim", "git stash drop"), "deny": ("git push",)}
    assert [check(line, mode=mode, **rules).verdict for mode in MODES] == verdicts.split()


def test_without_a_sandbox_only_allowed_lines_run():
    lines = ("ls", "make", "ls > a", "ls 2>/dev/null")
    assert [check(line, sandboxed=False, allow=("ls",)).verdict for line in lines] == ["run", "ask", "ask", "run"]
    assert "All others ask the owner" in describe_rules(Shell(), sandboxed=False)


@pytest.mark.parametrize(
    ("rule", "covered", "not_covered"),
    [
        (
            "ls",
            ["ls -l", "A=1 ls", "env ls"],
            ["./ls", "lsof", "PATH=. ls", "env LD_PRELOAD=a ls", "ls $(id)", "./env ls"],
        ),
        ("uv run pytest", ["uv run pytest -x"], ["uv run id", "pytest"]),
        ("find", ["find ."], ["find . -delete", "find . -exec id ';'"]),
        ("/^git /", ["git log"], ["git clean -f"]),
        ("/^find .* -delete$/", ["find a -delete"], ["find a"]),
        ("rm", ["rm a", "xargs rm"], ["rm -rf /"]),
        ("python -c", ["python -c 'print(1)'"], ["python -c 'import os; os.remove(1)'"]),
    ],
)
def test_allow_rules_are_narrow(rule, covered, not_covered):
    assert [
        line for line in covered + not_covered if check(line, mode="allowlist", allow=(rule,)).verdict == "run"
    ] == covered


def test_deny_rules_are_wide_and_a_bad_one_stops_everything():
    for line in ("/usr/bin/git -C a push o -uf", "sh -c 'git push -f'", "git push -f\n(", "echo 'git push -f' | sh"):
        assert "shell.deny" in check(line, deny=("git push -f",)).reason, line
    assert check("git push", deny=("git push -f",)).verdict == "run"
    assert check("ls", deny=("/(/",)).verdict == "deny"


def test_powershell_rules_mind_neither_case_nor_aliases():
    need("pwsh")
    assert check("GCI", "powershell", deny=("Get-ChildItem",)).verdict == "deny"
    lines = ("get-date", "Get-Date; [IO.File]::WriteAllText('a', 'b')", "$env:PATH = '.'; Get-Date")
    assert [check(line, "powershell", mode="allowlist", allow=("Get-Date",)).verdict for line in lines] == [
        "run",
        "deny",
        "deny",
    ]


def test_only_a_plain_line_leaves_the_sandbox():
    assert check("docker ps && docker images 2>&1", unconfined=("docker",)).unconfined
    for tail in ("; id", " > a", " < a", " $(id)", " $A", " | sh", " &"):
        assert not check(f"docker ps{tail}", unconfined=("docker",)).unconfined, tail
    for head in ("A=1 ", "./", "env A=1 ", "docker() { docker; }; "):
        assert not check(f"{head}docker ps", unconfined=("docker",)).unconfined, head


def test_ssh_to_a_listed_host():
    def ssh(line, **settings):
        return check(line, ssh_hosts=("box", "me@other"), **settings)

    listing = ssh("ssh -p 2222 box -q 'ls -l'")
    assert listing.verdict == "run" and listing.ssh_argv[-5:] == ("-oPort=2222", "-q", "--", "box", "ls -l")
    assert (ssh("ssh box rm a").verdict, ssh("ssh box sudo ls").verdict) == ("ask", "deny")
    assert ssh("ssh box ls", mode="allowlist", allow=("ls",)).verdict == "run"
    assert ssh("ssh me@other ls").ssh_argv
    for options in ("-L 1:a:2", "-A", "-F a", "-J a", "-oProxyCommand=a", "-o 'Hostname a'", "-E a", "-S a", "-I a"):
        assert ssh(f"ssh {options} box ls").verdict == ssh(f"ssh box {options} ls").verdict == "deny", options
    for line in (
        "ssh far ls",
        "ssh root@other ls",
        "ssh box ls > a",
        "ssh box ls; id",
        "./ssh box ls",
        "A=1 ssh box ls",
    ):
        assert ssh(line).ssh_argv is None, line


def test_a_kind_is_narrow():
    assert check("rm a.txt").kind == check("rm src/b.txt").kind
    assert check("npm install a").kind == check("npm install b").kind
    lines = [
        "rm a",
        "rm -r a",
        "rm *",
        "rm ../a",
        "rm a; id",
        "ssh h rm a",
        "a | sh",
        "b | sh",
        "npm install",
        "npm publish",
    ]
    assert len({check(line).kind for line in lines}) == len(lines)


def test_ignored_build_folders_may_go(tmp_path):
    def git(*words):
        subprocess.run([need("git"), *words], cwd=tmp_path, check=True, capture_output=True)

    for name in ("node_modules", "dist", "build", "data", "web/node_modules"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "a").touch()
    assert check("rm -rf node_modules", cwd=tmp_path).verdict == "ask"
    (tmp_path / ".gitignore").write_text("node_modules/\ndist\ndata\nout\ntarget/\n")
    (tmp_path / "out").symlink_to("data")
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv" / ".gitignore").write_text("*")
    git("init")
    git("add", "-f", "dist/a")
    git("config", "core.fsmonitor", f"touch {tmp_path}/ran #")
    for line in (
        "rm -rf node_modules",
        "rm -r ./node_modules/ && npm ci",
        "rm -rf target; make",
        "rm -rf target",
        "rm -rf __pycache__ gone/node_modules .venv && make",
        "make && rm -rf target",
        "cd web && rm -rf node_modules",
    ):
        assert check(line, cwd=tmp_path).verdict == "run", line
    for rest in ("dist", "build", "data", "out/", "node_modules data", "../node_modules", "$A/node_modules"):
        assert check(f"rm -rf {rest}", cwd=tmp_path).verdict == "ask", rest
    for line in ("cd .. && rm -rf node_modules", "ssh h rm -rf node_modules", "mv web obj; rm -rf obj", "rm -r target"):
        assert check(line, cwd=tmp_path).verdict == "ask", line
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "line",
    [
        "a" * 300_000,
        "a;" * 3000,
        "a&&" * 5000 + "a",
        "env " * 50 + "ls",
        "eval " * 50 + "ls",
        "$(" * 3000 + "a" + ")" * 3000,
    ],
    ids=range(6),
)
async def test_past_a_limit_comes_a_refusal(line):
    found = await judge(line, "bash", Shell(), sandboxed=True, cwd=None)
    assert found.verdict == "deny" and "too large" in found.reason


def test_the_command(tmp_path):
    def run(*words, **options):
        return subprocess.run(
            [HAWSER, "policy", "check", *words], capture_output=True, text=True, cwd=tmp_path, **options
        )

    assert run("rm a").stdout.startswith("ask: `rm a` deletes.")
    assert json.loads(run("--json", "ls").stdout)["verdict"] == "run"
    batch = run("--batch", input='\ufeff{"command": "ls"}\r\n\nnonsense\n{"shell": "Bash", "command": "rm a"}')
    assert [json.loads(line)["verdict"] for line in batch.stdout.splitlines()] == ["run", "deny", "ask"]
    assert batch.returncode == 1 and "Line 3" in batch.stderr
    home_dir().mkdir(exist_ok=True)
    (home_dir() / LOGIN_FILE).write_text("{}")
    assert run("ls").stdout.startswith("ask: ")  # a joined machine's default
