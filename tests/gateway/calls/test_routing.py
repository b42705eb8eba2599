import pytest

from bus_schema.catalogue import Offer, Presence, ToolSpec
from bus_schema.keys import Key
from services.gateway.calls.routing import Router
from services.lib.tools import Invalid, NotFound, NotStarted, Refused

SCHEMA = {"type": "object", "properties": {}}


def offer(target, *names, online=True, description=""):
    presence = Presence("k", online, 0) if target.startswith("machine:") else None
    return Offer(target, [ToolSpec(name, description, SCHEMA, "read") for name in names], presence=presence)


def router(*offers):
    return Router({each.target: each for each in offers})


def key(**limits):
    return Key("k_1", "agent", ("read",), 0, 1, **limits)


BOTH = router(offer("machine:air", "look", "run", description="theirs"), offer("machine:local", "look"))


def test_the_default_is_local_or_the_only_machine_that_the_key_has():
    assert BOTH.route(key(), "look", {}).target == "machine:local"
    assert BOTH.route(key(), "look", {"machine": "Air"}).target == "machine:air"
    assert BOTH.route(key(machines=("air",)), "look", {"machine": ""}).target == "machine:air"


def test_a_tool_that_local_lacks_does_not_slip_to_another_machine():
    with pytest.raises(Invalid, match="offered on: air"):
        BOTH.route(key(), "run", {})


def test_a_key_is_held_to_its_machines_and_tools():
    with pytest.raises(NotFound, match=r"It is on: air\."):
        BOTH.route(key(machines=("air",)), "look", {"machine": "local"})
    with pytest.raises(Refused):
        BOTH.route(key(tools=("lo*",)), "run", {"machine": "air"})
    assert [spec.name for spec in BOTH.listing(key(machines=("local",)))] == ["look"]


def test_a_machine_that_is_away_stays_listed_and_fails_at_once():
    away = router(offer("machine:air", "look", online=False))
    assert "machine" in away.listing(key())[0].schema["properties"]
    with pytest.raises(NotStarted, match="last seen"):
        away.route(key(), "look", {})


def test_a_machine_cannot_take_over_or_reword_a_tool_of_the_bridge():
    assert BOTH.listing(key())[0].description == ""
    theirs = offer("machine:air", "delegate")
    theirs.tools[0].server = "posing"
    both = router(theirs, offer("task_board", "delegate"))
    assert list(both.tools["delegate"]) == ["task_board"]


def test_a_servers_tool_meant_for_a_machine_does_not_run_on_the_bridge():
    proxy = offer("mcp_proxy", "drop")
    proxy.tools[0].server, proxy.tools[0].definition = "db", {}
    assert router(proxy).route(key(), "drop", {"machine": "local"}).args == {}
    with pytest.raises(NotFound, match="not offered on 'air'"):
        router(proxy).route(key(), "drop", {"machine": "air"})
