"""Keys: what a child may be, how one ends, and what is counted."""

import asyncio
import posixpath
import re
import time
from contextlib import suppress
from fnmatch import fnmatchcase

import httpx2
import msgspec
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bus_schema.base import GRANTS
from bus_schema.bundle import Bundle, pack_bundle
from bus_schema.keys import CreateKey, KeysChanged
from services.cli.commands.key import login_lines
from services.gateway.access.key_rules import plan_key
from services.gateway.access.keys import Keys
from services.lib.tools import Failed, Invalid, Refused
from tests.support.public_address import hello, open_stream
from tests.support.system import eventually, wait_until

GLOBS = ["*", "a*", "ab*", "a?", "a", "ab", "a[bc]", "a[*]", "*b", "a*b", "[!a]*"]
TOOLS = ["a", "ab", "ac", "abb", "a*", "b", "bb", "a?"]
ROOTS = ["/", "/p", "/p/", "/p/a", "/pa", "/p/../q", "//p", "/p/./a"]
PATHS = ["/p/x", "/p/a/x", "/pa/x", "/q/x"]


def some(*values):
    return st.lists(st.sampled_from(values), max_size=3).map(tuple)


requests = st.builds(
    CreateKey,
    label=st.just("key"),
    grants=some("agent", "read", "READ", "shell", "keys"),
    machines=some("local", "far"),
    roots=some(*ROOTS),
    tools=some(*GLOBS),
    ttl_days=st.none() | st.floats(0.1, 365),
)


def reach(key):
    roots = [posixpath.normpath(root).replace("//", "/").rstrip("/") + "/" for root in key.roots]
    return {
        *(("grant", grant) for grant in GRANTS if grant in key.grants),
        *(("machine", name) for name in ("local", "far", "third") if not key.machines or name in key.machines),
        *(("path", path) for path in PATHS if not roots or path.startswith(tuple(roots))),
        *(("tool", tool) for tool in TOOLS if not key.tools or any(fnmatchcase(tool, glob) for glob in key.tools)),
    }


@settings(max_examples=300)
@given(st.lists(requests, min_size=2, max_size=5), st.sampled_from(["grants", "machines", "roots", "tools"]))
@example([CreateKey("a", tools=("a?",)), CreateKey("b", tools=("a*",))], "tools")
@example([CreateKey("a", roots=("/p",)), CreateKey("b", roots=("/pa",))], "roots")
def test_a_child_is_never_wider_or_longer_lived(chain, field):
    parent = None
    for now, asked in enumerate(chain):
        # Asked for whole, most children would be refused for some other field.
        asked = CreateKey("key", ttl_days=asked.ttl_days, **{field: getattr(asked, field)})
        with suppress(Failed):
            child = plan_key(asked, parent, now)
            if parent:
                assert reach(child) <= reach(parent) and child.expires <= parent.expires
            parent = child


@pytest.mark.parametrize(
    "fields",
    [
        {"label": ""},
        {"label": "a\x1b[2J"},
        {"label": "a\tb"},
        {"label": "Owner"},
        {"ttl_days": 366},
        {"ttl_days": 0},
        {"ttl_days": float("nan")},
        {"grants": ("raed",)},
        {"roots": ("relative",)},
        {"roots": ("/a\0b",)},
        {"tools": ("",)},
        {"tools": ("x" * 5000,)},
    ],
)
def test_a_bad_request_is_refused(fields):
    with pytest.raises(Invalid):
        plan_key(CreateKey(**{"label": "key"} | fields), None, 0)


def test_a_key_sees_only_its_grants_and_is_counted_on_every_gateway(bridge, http, replica):
    made = bridge.key(allow="read")
    tools = bridge.tools(made["key"])
    assert "read_file" in tools and not {"write_file", "local_shell", "create_key"} & set(tools)
    assert bridge.call("write_file", made["key"], path="a", content="").failed
    for each in (http, replica):
        each.get(f"/k/{made['key']}/api/whoami").raise_for_status()
    wait_until(lambda: [key["uses"] for key in bridge.json("key", "list") if key["id"] == made["id"]] == [3])


async def let_expire(bridge, *ids):
    """Moves their stored expiry to now. A short life could be over before a child is made."""
    async with bridge.bus("gateway") as bus:
        step, table = bus.step(), bus.key("keys")
        for id in ids:
            stored = msgspec.msgpack.decode(await bus.read("HGET", table, id))
            stored["key"]["expires"] = time.time()
            step.write("HSET", table, id, msgspec.msgpack.encode(stored))
        step.publish(KeysChanged(ids))
        await bus.commit(step)


async def test_expiry_ends_a_key_and_its_child_with_one_record_each(bridge, http, replica):
    parent = bridge.key()
    child = bridge.key("--parent", parent["id"])
    await let_expire(bridge, parent["id"], child["id"])

    def records(key):
        return len(bridge.records(kind="key", outcome="expired", data={"id": key["id"]}))

    wait_until(lambda: records(child))
    wait_until(lambda: "expired" in hello(replica, child["key"]).json().get("error", ""))
    assert child["id"] not in bridge.cli("key", "list").stdout
    assert child["id"] in bridge.cli("key", "list", "--include-revoked").stdout
    assert (records(parent), records(child)) == (1, 1)


async def test_revocation_ends_a_running_command_and_a_stream_on_another_gateway(bridge, replica):
    parent = bridge.key()
    key = bridge.key("--parent", parent["id"])["key"]
    beat = bridge.root / "beat"
    command = "for n in $(seq 1200); do echo x >> beat; sleep 0.1; done"
    running = asyncio.create_task(asyncio.to_thread(bridge.call, "local_shell", key, command=command))
    await eventually(beat.exists)
    stream = open_stream(replica, key)
    assert stream.status_code == 200
    bridge.cli("key", "revoke", parent["id"])
    stream.read()
    with suppress(ConnectionError):  # Its last reply may come too late for the connection.
        assert "revoked" in await running
    await eventually(lambda: time.time() - beat.stat().st_mtime > 1)
    assert beat.stat().st_size < 2400


async def test_the_gateway_that_revokes_a_key_refuses_it_before_its_copy_has_followed(bridge):
    parent = bridge.key()
    child = bridge.key("--parent", parent["id"])
    async with bridge.bus("gateway") as bus:
        keys = Keys(bus)
        await keys.by_id(child["id"])
        keys.revoke(parent["id"], None, bus.step())
        await keys.load()
        for each in (parent, child):
            with pytest.raises(Refused, match="was revoked"):
                await keys.by_id(each["id"])


def test_a_key_that_ends_while_its_request_arrives_gets_nothing(bridge, http):
    made = bridge.key()

    def body():
        yield b"{"
        bridge.cli("key", "revoke", made["id"])
        wait_until(lambda: hello(http, made["key"]).status_code == 401)  # The replica may have taken that command.
        yield b"}"

    assert http.request("GET", f"/k/{made['key']}/api/whoami", content=body()).status_code == 401


def test_a_key_given_in_place_of_an_id_is_not_repeated(bridge):
    done = bridge.cli("key", "revoke", key := bridge.key()["key"], check=False)
    assert done.returncode == 1 and key[:20] not in done.stderr


def test_a_label_given_in_place_of_an_id_leads_to_the_ids_and_the_list_shows_parents(bridge):
    parent = bridge.key(label="twin")
    child = bridge.key("--parent", parent["id"], label="twin")
    assert f"{parent['id']}, {child['id']}" in bridge.cli("key", "revoke", "twin", check=False).stderr
    (row,) = [line for line in bridge.cli("key", "list").stdout.splitlines() if line.startswith(child["id"])]
    assert row.endswith(parent["id"])


@pytest.mark.parametrize(
    ("url", "offers", "lines"),
    [
        ("http://127.0.0.1:8080", (), ["hawser login B"]),
        (
            "https://a.example",
            ("shell",),
            ["curl -fsSL https://a.example/install/cli | sh", "hawser login B", "hawser agent-shell"],
        ),
        ("http://a.example", (), ["curl -fsSL http://a.example/install/cli | sh", "hawser login B --trust-network"]),
    ],
)
def test_what_to_run_on_the_other_machine(url, offers, lines):
    packed = pack_bundle(Bundle(url, "hwk_0", "laptop", 0, offers))
    assert [line.replace(packed, "B") for line in login_lines(packed)] == lines


async def test_a_hundred_calls_at_once_from_one_key_are_within_the_defaults(bridge):
    made = bridge.key(label="crowd")
    async with bridge.client(made["key"]) as client:
        job = (await client.call_tool("local_shell", {"command": "sleep 600", "background": True})).content[0].text
        id = re.search(r"job_\w+", job)[0]
        waits = asyncio.gather(*(client.call_tool("get_job", {"id": id, "timeout_sec": 600}) for _ in range(100)))
        await eventually(lambda: len(bridge.records(kind="call", key=made["id"], tool="get_job")) == 100)
        assert not bridge.call("stop_job", made["key"], id=id).failed
        await waits
    assert not bridge.records(kind="refusal", key=made["id"])


def test_replacing_the_owners_own_key_ends_the_old_one(new_bridge):
    bridge = new_bridge().start()
    old = bridge.own_key
    bridge.stop()
    (bridge.home / "secrets" / "agent").unlink()
    with httpx2.Client(base_url=bridge.start().url, trust_env=False) as http:
        assert (hello(http, old).status_code, hello(http, bridge.own_key).status_code) == (401, 200)


async def test_a_damaged_key_record_takes_no_other_key_with_it(bridge):
    damaged = bridge.key()
    whole = bridge.key()
    async with bridge.bus("gateway") as bus:
        await bus.read("HSET", bus.key("keys"), damaged["id"], b"\xc1")
        keys = Keys(bus)
        await keys.load()
        await bus.read("HDEL", bus.key("keys"), damaged["id"])
    assert whole["id"] in keys
    assert damaged["id"] not in keys
