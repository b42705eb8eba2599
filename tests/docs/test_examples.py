"""Runs the manual's examples against one bridge, whose code has the files that the architecture page adds."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from scripts.reference_pages import all_tools
from tests.support.bridge import HAWSER, Bridge
from tests.support.manual import CHECKOUT, FIRST_STEPS, PAGES, blocks, hawser_commands, name_of, promised, shell_lines
from tests.support.system import need, wait_until

OWN_KEYS = ["hawser:tally:tally:builds"]

# These need no more than a bridge, end by themselves, and leave it as the next page needs it.
RUNS = re.compile(
    r"hawser (status|doctor|approvals|console|tools|call|whoami|backup|policy check|key (create|list)"
    r"|board( add| list)?|audit (tail|search|verify|schema)|release keygen|undo --list"
    r"|connect (claude-code|codex|cursor|vscode|generic)|(machines|servers|tunnel)(?= *(#|$)))( |$)"
)
NEEDS_MORE = re.compile(r"…| -f\b|--follow|--open|--remote|--dir|--parent|--machine")
TOOL_LIST_BYTES = 16_000


def runnable(page):
    return [line for line in shell_lines(page) if RUNS.match(line) and not NEEDS_MORE.search(line.partition(" #")[0])]


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    code = tmp_path_factory.mktemp("code")
    shutil.copytree(CHECKOUT / "services", code / "services")
    for source in blocks(CHECKOUT / "docs" / "architecture.md", "python"):
        path = code / source.partition("\n")[0].removeprefix("# ")
        path.parent.mkdir()
        path.write_text(source)
    bridge = Bridge(tmp_path_factory.mktemp("bridge"), env={"PYTHONPATH": str(code)})
    bridge.env["PATH"] = f"{Path(HAWSER).parent}:{bridge.env['PATH']}"
    (bridge.root / "docs").mkdir()
    try:
        bridge.start()
        wait_until(lambda: "add_one" in bridge.tools(), 30, bridge.log)
        yield bridge
    finally:
        bridge.stop()


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page) and page != FIRST_STEPS], ids=name_of)
def test_examples_run(page, bridge):
    need("bwrap")
    for line in runnable(page):
        done = subprocess.run(
            ["bash", "-c", line], cwd=bridge.root, env=bridge.env, input="", capture_output=True, text=True, timeout=90
        )
        assert done.returncode == 0, (line, done.stdout, done.stderr)
        assert promised(line) in done.stdout


def test_the_readme_and_the_architecture_page_are_among_them():
    assert ["connect", "claude-code"] in hawser_commands(*runnable(CHECKOUT / "README.md"))
    page = CHECKOUT / "docs" / "architecture.md"
    assert runnable(page) == shell_lines(page) != []


def test_the_list_of_all_built_in_tools_is_small(bridge):
    need("pwsh")
    listed = bridge.tools(bridge.key(allow="agent,keys")["key"])
    built_in = [listed[name] for name, _ in all_tools()]
    assert listed.keys() - dict(all_tools()).keys() == {"get_time", "add_one"}
    assert len(json.dumps(built_in, separators=(",", ":"), ensure_ascii=False).encode()) <= TOOL_LIST_BYTES


@pytest.mark.parametrize("command", ["status", "doctor", "whoami", "machines", "approvals", "board", "key list"])
def test_json_output_is_json_alone(bridge, command):
    assert isinstance(json.loads(bridge.cli(*command.split(), "--json", check=False).stdout), dict | list)


def test_status_names_the_settings_file_and_no_network_on_loopback(bridge):
    status = bridge.json("status")
    assert status["config"] == str(bridge.home / "config.yaml") and "network" not in status["facts"]
