"""Published servers give the same results through Hawser as directly."""

import json
import re
import shutil
import subprocess

import pytest
from mcp import Client, MCPError, StdioServerParameters, types

from tests.mcp_proxy.support import npm_program, wait_for_tools
from tests.support.system import need

GIT_ENV = {f"GIT_{who}_{what}": value for who in ("AUTHOR", "COMMITTER") for what, value in
           [("NAME", "tester"), ("EMAIL", "t@x.test"), ("DATE", "2020-01-01T00:00:00 +0000")]}  # fmt: skip
MOMENTS = re.compile(r"(\w{3} \w{3} \d\d \d{4} )?\d+:\d\d:\d\d(( |\\u202f)[AP]M)?|session \w+|0x[0-9a-f]+")


def everything(folder):
    calls = {
        "echo": {"message": "é\n"},
        "get-annotated-message": {"messageType": "error", "includeImage": True},
        "get-env": {},
        "get-resource-links": {"count": 1},
        "get-resource-reference": {"resourceType": "Text", "resourceId": 1},
        "get-structured-content": {"location": "Chicago"},
        "get-sum": {"a": 1, "b": 2.5},
        "get-tiny-image": {},
        "gzip-file-as-resource": {"name": "a.gz", "data": "data:text/plain;base64,aGk=", "outputType": "resource"},
        "trigger-long-running-operation": {"duration": 0.1, "steps": 2},
        "trigger-elicitation-request": {},
        "trigger-url-elicitation": {"url": "http://127.0.0.1/never-opened", "elicitationId": "one"},
        "trigger-sampling-request": {"prompt": "hello"},
        "simulate-research-query": {"topic": "rope"},
    }
    toggles = [(name, {}) for name in ("toggle-simulated-logging", "toggle-subscriber-updates") for _ in range(2)]
    return [npm_program("mcp-server-everything"), "stdio"], [*calls.items(), *toggles, ("get-sum", {"a": "x"})]


def filesystem(folder):
    a, b = f"{folder}/a.txt", f"{folder}/d/b.png"
    calls = [
        ("list_allowed_directories", {}),
        ("create_directory", {"path": f"{folder}/d"}),
        ("write_file", {"path": a, "content": "one\né\n"}),
        ("edit_file", {"path": a, "edits": [{"oldText": "one", "newText": "two"}]}),
        *((name, {"path": a}) for name in ("read_file", "read_text_file", "get_file_info")),
        ("read_multiple_files", {"paths": [a, b]}),
        ("move_file", {"source": a, "destination": b}),
        ("read_media_file", {"path": b}),
        *((name, {"path": str(folder)}) for name in ("list_directory", "list_directory_with_sizes", "directory_tree")),
        ("search_files", {"path": str(folder), "pattern": "**/*.png"}),
        ("read_text_file", {"path": f"{folder}/none"}),
    ]
    return [npm_program("mcp-server-filesystem"), str(folder)], calls


def git(folder):
    calls = [
        *((name, {}) for name in ("git_status", "git_diff_unstaged", "git_reset")),
        ("git_add", {"files": ["a.txt"]}),
        ("git_diff_staged", {}),
        ("git_commit", {"message": "second"}),
        ("git_create_branch", {"branch_name": "side"}),
        ("git_checkout", {"branch_name": "side"}),
        ("git_branch", {"branch_type": "local"}),
        ("git_diff", {"target": "HEAD~1"}),
        ("git_log", {}),
        ("git_show", {"revision": "HEAD"}),
        ("git_checkout", {"branch_name": "none"}),
    ]
    return [need("mcp-server-git")], [(name, {"repo_path": str(folder)} | each) for name, each in calls]


def reset(folder):
    for each in folder.iterdir():
        shutil.rmtree(each) if each.is_dir() else each.unlink()
    (folder / "a.txt").write_text("first\n")
    for words in (["init", "-q", "-b", "main", "--template="], ["add", "a.txt"], ["commit", "-qm", "first"]):
        subprocess.run([need("git"), *words], cwd=folder, env=GIT_ENV, check=True)
    (folder / "a.txt").write_text("second\n")


async def elicit(context, params):
    return types.ElicitResult(action="decline")


async def sample(context, params):
    return types.CreateMessageResult(role="assistant", content=types.TextContent(text="sampled"), model="m")


async def transcript(client, prefix, calls, folder):
    reset(folder)
    tools = {
        tool.name.removeprefix(prefix): tool.model_dump(exclude={"name", "execution"})
        for tool in (await client.list_tools()).tools
        if tool.name.startswith(prefix)
    }
    results = []
    for name, arguments in calls:
        try:
            result = (await client.call_tool(prefix + name, arguments)).model_dump(exclude={"meta"})
        except MCPError as error:
            result = error.error.model_dump()
        if name == "get-env":  # in no order
            result = json.loads(result["content"][0]["text"])
        results.append((name, MOMENTS.sub("", json.dumps(result, sort_keys=True))))
    return tools, results


@pytest.mark.parametrize("server", [everything, filesystem, git])
async def test_every_tool_gives_the_same_result(new_bridge, tmp_path, server):
    folder = tmp_path.resolve()
    (command, *args), calls = server(folder)
    bridge = new_bridge()
    env = GIT_ENV | dict.fromkeys(("LOGNAME", "SHELL", "TERM", "USER"), "x")
    env |= {name: bridge.env[name] for name in ("HOME", "PATH")}
    bridge.configure({"servers": [{"name": "s", "command": command, "args": args, "env": env}]})
    bridge.start()
    answers = {"elicitation_callback": elicit, "sampling_callback": sample}
    async with Client(StdioServerParameters(command=command, args=args, env=env), mode="legacy", **answers) as client:
        tools, results = await transcript(client, "", calls, folder)
    assert tools.keys() == {name for name, _ in calls}
    wait_for_tools(bridge, *(f"mcp__s__{name}" for name in tools))
    for mode in ("legacy", "auto"):
        async with bridge.client(mode=mode, **answers) as client:
            through_tools, through = await transcript(client, "mcp__s__", calls, folder)
        assert through_tools == tools
        for got, wanted in zip(through, results, strict=True):
            assert got == wanted
