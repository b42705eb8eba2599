import json
import subprocess
import time

import redis

from bus_schema.audit import AuditRecord
from services.audit.chain import signing_key
from services.audit.log import Log
from tests.support.bridge import HAWSER
from tests.support.faults import stopped
from tests.support.system import wait_until

SETTINGS = {"audit": {"stream_tail": 200}}


def on_disk(bridge):
    text = "".join(path.read_text() for path in sorted((bridge.home / "audit").glob("audit-*.jsonl")))
    return [json.loads(line) for line in text.split("\n")[:-1]]


def add(bridge, tool, numbers, when=None):
    with redis.Redis.from_url(bridge.redis_url, protocol=2) as client, client.pipeline(transaction=False) as pipe:
        for number in numbers:
            record = {"version": 1, "time": when or time.time(), "kind": "call", "tool": tool, "call": str(number)}
            pipe.xadd("hawser:audit", {"record": json.dumps(record)})
        pipe.execute()


def numbers(bridge, tool):
    return [int(each["call"]) for each in on_disk(bridge) if each.get("tool") == tool]


def test_a_call_shows_at_once_even_while_the_worker_is_stopped(bridge):
    with stopped(bridge, "audit"):
        bridge.call("no_such_tool", note="Grüße \x1b[31m")
        shown = bridge.cli("audit", "search", "GRÜßE", "--failed").stdout
    assert "no_such_tool" in shown
    assert "\x1b" not in shown
    assert bridge.cli("audit", "tail", "--json").stdout.count('"kind":"refusal"') == 1


def test_killed_again_and_again_it_writes_each_record_once_and_trims(bridge):
    for round in range(4):
        add(bridge, "burst", range(round * 3000, round * 3000 + 3000))
        bridge.kill("audit")
    wait_until(lambda: len(numbers(bridge, "burst")) >= 12_000)
    assert numbers(bridge, "burst") == list(range(12_000))
    assert bridge.json("audit", "verify")["ok"]
    wait_until(lambda: 200 <= len(bridge.records()) <= 300)


def test_garbage_is_set_aside(bridge):
    with redis.Redis.from_url(bridge.redis_url, protocol=2) as client:
        for data in (b"\xff\n", b'{"version":2,"time":1,"kind":"x"}', b'{"version":1,"time":1e300,"kind":"x"}'):
            client.xadd("hawser:audit", {"other": data})
    wait_until(lambda: sum(each["kind"] == "rejected" for each in on_disk(bridge)) == 3)


def test_follow_shows_each_new_record_once(bridge, tmp_path):
    add(bridge, "followed", [0])
    with (tmp_path / "out").open("w") as out:
        tail = subprocess.Popen([HAWSER, "audit", "tail", "-f", "--json"], env=bridge.env, stdout=out)
    try:
        wait_until((tmp_path / "out").read_text)
        add(bridge, "followed", [1, 2])
        wait_until(lambda: (tmp_path / "out").read_text().count("followed") >= 3)
    finally:
        tail.terminate()
        tail.wait()
    lines = (tmp_path / "out").read_text().splitlines()
    assert [json.loads(line)["call"] for line in lines if "followed" in line] == ["0", "1", "2"]


def test_a_stream_that_begins_again_at_lower_ids_is_followed(bridge):
    record = json.dumps({"version": 1, "time": time.time(), "kind": "call", "tool": "anew", "call": "1"})
    with redis.Redis.from_url(bridge.redis_url, protocol=2) as client:
        client.pipeline().delete("hawser:audit").xadd("hawser:audit", {"record": record}, "5-0").execute()
    wait_until(lambda: any(each.get("outcome") == "stream_lost" for each in on_disk(bridge)))
    assert numbers(bridge, "anew") == [1]


def test_it_goes_on_after_a_folder_that_could_not_be_written(bridge):
    folder = bridge.home / "audit"
    with stopped(bridge, "audit"):  # Or it could make the folder again in between.
        folder.rename(bridge.home / "aside")
        folder.write_text("in the way")
    add(bridge, "waited", range(500))
    wait_until(lambda: "wait in Redis" in bridge.log())
    with stopped(bridge, "audit"):
        folder.unlink()
        (bridge.home / "aside").rename(folder)
    wait_until(lambda: numbers(bridge, "waited") == list(range(500)))
    assert bridge.json("audit", "verify")["ok"]


def test_stopping_drains_the_stream_and_the_commands_need_no_bridge(new_bridge):
    bridge = new_bridge().start()
    wait_until(lambda: on_disk(bridge))
    first = min((bridge.home / "audit").glob("audit-*"))
    add(bridge, "future", [1], time.time() + 3 * 86400)
    add(bridge, "last", range(3000))
    bridge.stop()
    assert numbers(bridge, "last") == list(range(3000))
    assert "last" in bridge.cli("audit", "tail").stdout
    assert "Intact" in bridge.cli("audit", "verify").stdout
    first.unlink()
    assert bridge.cli("audit", "verify", check=False).returncode == 1


def test_keep_days_removes_old_files_and_says_so(new_bridge, monkeypatch):
    bridge = new_bridge({"audit": {"keep_days": 7}})
    monkeypatch.setenv("HAWSER_HOME", str(bridge.home))
    old = [(f"{n}-0", AuditRecord(1, time.time() - age * 86400, "call")) for n, age in enumerate((30, 9, 2), 1)]
    Log(bridge.home / "audit", signing_key()).append(old)
    bridge.start()
    wait_until(lambda: "removed" in bridge.cli("audit", "search", "--kind", "audit").stdout)
    wait_until(lambda: "before 3 were removed" in bridge.cli("audit", "verify").stdout)
