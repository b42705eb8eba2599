"""The `tools:` list."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from services.lib.config.declared import DeclaredTool, Parameter
from tests.support.commands import nap, napping
from tests.support.system import need, wait_until

SHOWN = "printf '%s\\0'"
TEMPLATES = {
    f"{SHOWN} {{v}}": "{}",
    f'{SHOWN} "a {{v}} b" | cat': "a {} b",
    f"true && {SHOWN} 'a $x {{v}}'{{v}} # it's {{v}}": "a $x {0}{0}",
    f'{SHOWN} "$(printf %s {{v}} ")" \'"\')"': '{})"',
    f'x={{v}}; ({SHOWN} "${{x}}{{{{v}}}}") 2>&1': "{}{{v}}",
    f"sh -c '{SHOWN.replace(chr(39), chr(34))} \"$1\"' sh {{v}}": "{}",
}
VALUE = {"name": "v", "allow_options": True}
TOOLS = [
    {"name": "all", "command": "; ".join(f"{{ {each}\n}}" for each in TEMPLATES), "parameters": [VALUE]},
    {
        "name": "build",
        "description": "Build it",
        "command": "printf '[%s]' {target} --jobs={jobs} {fast} {level} {name}; pwd",
        "cwd": "sub",
        "parameters": [
            {"name": "target"},
            {"name": "jobs", "type": "integer", "default": 4},
            {"name": "fast", "type": "boolean", "default": False},
            {"name": "level", "enum": ["-O1", "-O2"], "default": "-O1"},
            {"name": "name", "pattern": "[a-z]+", "default": "app"},
        ],
    },
    {"name": "show", "command": "cat {file}", "parameters": [{"name": "file", "type": "path"}]},
    {"name": "peek", "command": "cat .env; touch built .env"},
    {"name": "free", "command": "cat .env", "unconfined": True},
    {"name": "slow", "command": (SLOW := nap()), "timeout_sec": 1},
]
SETTINGS = {"tools": TOOLS}


@pytest.fixture(scope="module")
def key(bridge):
    (bridge.root / "sub").mkdir()
    (bridge.root / "a.txt").write_text("text\n")
    (bridge.root / ".env").write_text("hunter2\n")
    return bridge.key(allow="tools")["key"]


# Seven copies of 28 line ends are still few enough lines for a result that is not cut.
@settings(max_examples=80)
@given(st.text(st.sampled_from("'\"`$(){}[]\\;|&<>*?~!# \n\t-=ax") | st.characters(codec="utf-8"), max_size=28))
@example("$(touch pwned)")
@example("'; touch pwned; '")
@example("")
@example("a\0b")
def test_any_string_is_one_unchanged_argument_or_refused(bridge, key, value):
    result = bridge.call("all", key, v=value)
    if "\0" in value:
        assert result.failed and "NUL" in result
    elif "\x1b" not in value:  # A result has no colour codes.
        assert result == "".join(each.format(value) + "\0" for each in TEMPLATES.values()) + "\n[exit 0]"


def test_parameters_are_typed_and_defaulted(bridge, key):
    schema = bridge.tools(key)["build"]["inputSchema"]
    assert schema["required"] == ["target"] and schema["properties"]["jobs"] == {"type": "integer", "default": 4}
    assert bridge.call("build", key, target="a b").startswith(f"[a b][--jobs=4][false][-O1][app]{bridge.root}/sub\n")
    assert bridge.call("build", key, target="t", jobs="-1", fast="true").startswith("[t][--jobs=-1][true]")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"target": "--evil"}, "option"),
        ({"jobs": "many"}, "integer"),
        ({"level": "-O9"}, "-O2"),
        ({"name": "a\n"}, "match"),
    ],
)
def test_bad_values_are_refused(bridge, key, given, cause):
    result = bridge.call("build", key, **{"target": "t"} | given)
    assert result.failed and cause in result


def test_paths_are_mapped_and_held_to_the_roots(bridge, key):
    for path in ("a.txt", f"{bridge.root}/a.txt", "/workspaces/project/a.txt", "/workspace/sub/../a.txt"):
        assert bridge.call("show", key, file=path) == "text\n[exit 0]"
    (bridge.root / "out").symlink_to(bridge.user)
    for path in ("../user", "/workspace/../user", "out/x", "/workspace/.env"):
        assert bridge.call("show", key, file=path).failed


def test_they_run_confined_unless_the_entry_says_otherwise(bridge, key):
    result = bridge.call("peek", key)
    assert "hunter2" not in result and "masked" in result and (bridge.root / "built").exists()
    assert "give this tool unconfined: true" in result
    assert bridge.call("free", key) == "hunter2\n[exit 0]"
    assert "outside the sandbox: free" in bridge.cli("status").stdout
    assert "timed out" in bridge.call("slow", key) and not napping(SLOW)


def test_a_saved_edit_is_served(bridge, key):
    bridge.configure({"tools": [*TOOLS, {"name": "later", "command": "echo later"}]})
    wait_until(lambda: "later" in bridge.tools(key))
    assert bridge.call("later", key) == "later\n[exit 0]"


@pytest.mark.parametrize(
    "command",
    [
        *("sh -c 'echo {v}'", 'timeout 5 bash -o pipefail -lc "make {v}"', "python3 -c 'print({v})'", "eval {v}"),
        *("ssh host ls {v}", "echo `echo {v}`", "echo $(( {v} ))", "[[ {v} -eq 1 ]]", "cat <<E\n{v}\nE", "{v} x"),
        *("true; A=1 {v}", "echo ${v}", "echo ${{x:{v}}}", "echo \\{v}", "echo {w}", "echo '{v}", "node --eval={v}"),
    ],
)
def test_a_template_that_could_run_a_value_is_refused(command):
    with pytest.raises(ValueError, match="In the command of 't'"):
        DeclaredTool("t", command, parameters=(Parameter("v"),))


def test_a_command_has_a_limit():
    with pytest.raises(ValueError, match="Put it in a script"):
        DeclaredTool("t", "a " * 10_000)


@pytest.mark.parametrize(
    ("command", "leads"),
    [
        *(("python3 -m pytest -c {v}", True), ("python3 tool.py -e {v}", True), ("grep -- {v} x", False)),
        *(("find . -name ''{v} -exec wc {} +", True), ("make A={v} >log", False), ("awk '{print $1}' {v}", True)),
    ],
)
def test_ordinary_templates(command, leads):
    assert ("v" in DeclaredTool("t", command, parameters=(Parameter("v"),)).template().leading) == leads


def test_a_container_calls_a_declared_tool_and_sees_nothing_else(tmp_path):
    need("ip")
    argv = [
        need("unshare"),
        "-rn",
        sys.executable,
        "-m",
        "tests.machine.tools.shell.container",
        tmp_path,
        json.dumps({"tools": [TOOLS[2]]}),
    ]
    done = subprocess.run(argv, capture_output=True, text=True, cwd=Path(__file__).parents[4])
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout)
    assert set(seen["tools"]) == {"show", "get_job"}
    assert seen["show"]["content"][0]["text"] == "text\n[exit 0]"
    assert seen["read_file"]["isError"] and seen["local_shell"]["isError"]
