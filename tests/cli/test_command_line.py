"""What the `hawser` command tells a newcomer."""

import os
import pty
import re
import shlex
import subprocess
import sys

import pytest

from services.cli.commands import build_parser, command_names
from services.cli.main import main
from services.cli.terminal.usage import GROUPS, parsers_in
from services.lib.runtime.progress import CLEAR_LINE, waiting
from services.machine.joined.login import Login
from tests.support.bridge import HAWSER
from tests.support.manual import hawser_commands
from tests.support.system import free_port


@pytest.fixture
def hawser(monkeypatch, capsys):
    """The exit code and all that is printed."""

    def run(line):
        monkeypatch.setattr(sys, "argv", ["hawser", *shlex.split(line)])
        monkeypatch.setattr(sys, "path", list(sys.path))
        monkeypatch.setattr(os, "environ", dict(os.environ))
        try:
            code = main()
        except SystemExit as stop:
            code = stop.code
        return code, "".join(capsys.readouterr())

    return run


def test_every_command_has_an_example_that_parses():
    top = build_parser(command_names())
    for parser in parsers_in(top):
        lines = re.findall(r"(?m)^example: (.*)", parser.format_help())
        examples = [words for line in lines for words in hawser_commands(line)]
        assert examples, parser.prog
        for words in examples:
            top.parse_args(words)


def test_the_help_lists_each_command_once(hawser):
    code, said = hawser("--help")
    assert code == 0 and sorted(re.findall(r"(?m)^  ([a-z][\w-]+) ", said)) == command_names()
    assert set(" ".join(GROUPS.values()).split()) <= set(command_names())
    assert hawser("help key create") == hawser("key create --help")


@pytest.mark.parametrize(
    ("line", "code", "wanted"),
    [
        ("stauts", 2, "Did you mean status?"),
        ("start", 2, "Did you mean up?"),
        ("audit serch", 2, "Did you mean search?"),
        ("connect claude", 2, "claude-code or claude-desktop"),
        ("completion tcsh", 2, "Choose from bash, zsh, fish."),
        ("up --detatch", 2, "Did you mean --detach?"),
        ("chat --straem", 2, "Did you mean --stream?"),
        ("up somewhere", 2, "example: hawser up --root"),
        ("key create", 2, "example: hawser key create --label"),
        ("up --port 99999", 1, "hawser: --port: "),
        ("up --sandbox off", 1, "must be auto, none or"),
        ("release publish no.whl", 1, "hawser: no.whl: No such file or directory."),
    ],
)
def test_a_wrong_line_gets_the_next_step(hawser, line, code, wanted):
    said = hawser(line)
    assert said[0] == code and wanted in said[1]


def test_a_joined_machine_is_not_told_to_start_a_bridge(hawser):
    address = f"http://127.0.0.1:{free_port()}"
    Login(address, "hwk_0").save()
    assert f"joined the one at {address}" in hawser("status")[1]
    code, said = hawser("doctor")
    assert code == 1 and re.search(r"fault +login .*--gateway", said) and "hawser up`" not in said


def test_bash_completes_commands_options_choices_and_paths(tmp_path):
    (tmp_path / "report.pdf").touch()
    wanted = {"sta": "status", "key cr": "create", "up --det": "--detach", "connect chatg": "chatgpt"}
    wanted["push rep"] = "report.pdf"
    script = f"""
        eval "$({HAWSER} completion bash)"
        for line; do
            COMP_WORDS=(hawser $line) COMP_LINE="hawser $line" COMP_POINT=${{#COMP_LINE}}
            COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _shtab_hawser
            echo "${{COMPREPLY[*]}}"
        done"""
    said = subprocess.check_output(["bash", "-c", script, "bash", *wanted], cwd=tmp_path, text=True)
    assert said.splitlines() == list(wanted.values())


def test_slow_work_shows_on_a_terminal_and_leaves_nothing(monkeypatch):
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "w", encoding="utf-8") as stderr:
        monkeypatch.setattr(sys, "stderr", stderr)
        monkeypatch.setattr("services.lib.runtime.progress.TICK_SEC", 0.01)
        with waiting("Working"):
            seen = shown.read(100)
        print("$", file=stderr, flush=True)
        while b"$" not in seen:
            seen += shown.read(1000)
    assert re.search(rf"Working… \d+ s\r{re.escape(CLEAR_LINE)}\$", seen.decode())


def test_a_terminal_without_utf_8_gets_the_help():
    environment = os.environ | {"PYTHONIOENCODING": "latin-1"}
    assert b"--allowed-hosts" in subprocess.check_output([HAWSER, "up", "--help"], env=environment)


def test_hints_hold_where_colour_is_forced():
    environment = os.environ | {"FORCE_COLOR": "1"}
    said = subprocess.run([HAWSER, "audit", "tail", "--folow"], env=environment, capture_output=True, text=True).stderr
    assert "Did you mean --follow?" in said and "\x1b" not in said


def test_an_older_python_is_told_what_is_needed():
    script = "import sys; sys.version_info = (3, 14, 0); import services.cli.main"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("hawser: This version needs Python 3.15")
