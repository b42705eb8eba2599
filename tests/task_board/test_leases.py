"""Leases, restarts, and the switch."""

import time

import redis

from services.task_board.storage.store import FORMAT
from tests.support.system import wait_until

BRIEF_SEC, RENEWED_SEC, ENDLESS_SEC = 0.2, 8, 900
"""A claim keeps the lease that it was made under: one that must lapse, be renewed, or outlast the test."""


def set_lease(member, seconds):
    prober = member()
    prober.bridge.configure({"board": {"lease_sec": seconds}})

    def in_force():
        prober("take_task", id=(id := prober.delegate()))
        prober("update_task", id=id, status="cancelled")
        return prober.task(id)["lease_sec"] == seconds

    wait_until(in_force)


def test_a_lapsed_claim_goes_to_another_with_its_notes(member):
    boss, shared = member(), member()
    id = boss.delegate()
    shared("take_task", agent="a")
    shared("update_task", id=id, status="blocked", note="half way", agent="a")
    set_lease(member, BRIEF_SEC)
    shared("take_task", id=id, agent="a")
    wait_until(lambda: shared("get_tasks", id=id, agent="b").startswith(f"{id} open"))
    set_lease(member, ENDLESS_SEC)
    assert "Note by a:\n| half way" in shared("take_task", agent="b")
    late = shared.refused("update_task", id=id, status="done", result="stale", agent="a")
    assert late == f"Your claim on {id} lapsed, and it is now held by b. Leave it."
    shared("update_task", id=id, status="done", result="fresh", agent="b")
    assert "lapsed" in shared.refused("update_task", id=id, status="done", result="stale", agent="a")
    assert boss.task(id)["result"] == "fresh"
    assert any(each["detail"].startswith(f"{id}:") for each in boss.bridge.records(kind="board", outcome="lapsed"))


def test_a_task_that_is_abandoned_three_times_fails(member):
    boss, careless = member(), member()
    set_lease(member, BRIEF_SEC)
    id = boss.delegate()
    for status in ("open", "open", "failed"):
        careless("take_task")
        boss.until(id, status)
    assert boss("read_messages") == f"{id} is failed, says board:\n| It was abandoned 3 times."


def test_calls_waits_and_work_keep_their_claims(bridge, owner, member, work):
    boss, busy, patient, careless = member(), member(), member(), member()
    set_lease(member, RENEWED_SEC)
    worker = work("sleep 600")
    kept = [owner.delegate(to="sh-work"), *(boss.delegate(to=each.name) for each in (busy, patient))]
    dropped = boss.delegate(to=careless.name)
    owner.until(kept[0], "running")
    patient("take_task")
    waiting = patient.waiting()
    busy("take_task")
    careless("take_task")  # The last claim, so when it lapses the others have outlived their first lease.

    def has_lapsed():
        busy("get_status")
        time.sleep(0.2)
        return boss.task(dropped)["status"] == "open"

    wait_until(has_lapsed, 90)
    assert [(boss.task(id)["status"], boss.task(id)["claims"]) for id in kept] == [("running", 1)] * 3

    worker.kill()
    bridge.kill("task_board")
    boss("send_message", to=patient.name, text="still there?")
    assert "still there?" in waiting.result()
    assert owner.until(kept[0], "open")["lapsed"] == ["sh-work"], "the owner's other calls don't renew it"


def test_a_board_that_is_off_offers_nothing_and_keeps_its_tasks(bridge, owner):
    id = owner.delegate()
    bridge.configure({"board": {"enabled": False}})
    wait_until(lambda: "take_task" not in bridge.tools())
    assert "board.enabled" in bridge.cli("board", check=False).stderr
    bridge.configure({"board": {"enabled": True}})
    wait_until(lambda: "take_task" in bridge.tools())
    assert owner.task(id)["status"] == "open"


def test_a_newer_format_is_refused(bridge, owner):
    owner.delegate()
    with redis.Redis.from_url(bridge.redis_url, protocol=2) as client:
        head = client.set("hawser:task_board:head", f'{{"format": {FORMAT + 1}}}', get=True)
        assert "Upgrade Hawser" in owner.refused("delegate_task", instruction="x")
        client.set("hawser:task_board:head", head)
