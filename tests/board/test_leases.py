"""Leases, restarts, and the switch."""

import time

import redis

from services.task_board.store import FORMAT
from tests.support.system import wait_until

LEASE_SEC = 3
SETTINGS = {"board": {"lease_sec": LEASE_SEC}}


def test_a_lapsed_claim_goes_to_another_with_its_notes(member):
    boss, shared = member(), member()
    id = boss.delegate()
    shared("take_task", agent="a")
    shared("update_task", id=id, note="half way", agent="a")
    taken = wait_until(lambda: "Instruction" in (said := shared("take_task", agent="b")) and said)
    assert "Note by a:\n| half way" in taken
    late = shared.refused("update_task", id=id, status="done", result="stale", agent="a")
    assert late == f"Your claim on {id} lapsed, and it is now held by b. Leave it."
    shared("update_task", id=id, status="done", result="fresh", agent="b")
    assert "lapsed" in shared.refused("update_task", id=id, status="done", result="stale", agent="a")
    assert boss.task(id)["result"] == "fresh"
    assert boss.bridge.records(kind="board", outcome="lapsed")


def test_calls_waits_and_work_keep_their_claims_while_an_abandoned_task_fails(bridge, owner, member, work, tmp_path):
    boss, busy, patient, careless = member(), member(), member(), member()
    worker = work("until [ -e go ]; do sleep 0.1; done")
    kept = [owner.delegate(to="sh-work"), boss.delegate(to=busy.name), boss.delegate(to=patient.name)]
    busy("take_task")
    patient("take_task")
    waiting = patient.waiting()
    dropped = boss.delegate(to=careless.name)

    def abandon():
        busy("get_status")
        time.sleep(0.2)
        if (status := boss.task(dropped)["status"]) == "open":
            careless("take_task")
        return status == "failed"

    wait_until(abandon, 90)
    assert boss("read_messages") == f"{dropped} is failed, says board:\n| It was abandoned 3 times."
    assert [(boss.task(id)["status"], boss.task(id)["claims"]) for id in kept] == [("running", 1)] * 3

    bridge.kill("task_board")
    boss("send_message", to=patient.name, text="still there?")
    assert "still there?" in waiting.result()

    worker.kill()
    (tmp_path / "go").touch()
    assert owner.until(kept[0], "open")["lapsed"] == ["sh-work"], "the owner's other calls don't renew it"


def test_a_board_that_is_off_offers_nothing_and_keeps_its_tasks(bridge, owner):
    id = owner.delegate()
    bridge.configure({"board": {"enabled": False}})
    wait_until(lambda: "take_task" not in bridge.tools())
    assert "board.enabled" in bridge.cli("board", check=False).stderr
    bridge.configure(SETTINGS)
    wait_until(lambda: "take_task" in bridge.tools())
    assert owner.task(id)["status"] == "open"


def test_a_newer_format_is_refused(bridge, owner):
    owner.delegate()
    with redis.Redis.from_url(bridge.redis_url, protocol=2) as client:
        head = client.set("hawser:task_board:head", f'{{"format": {FORMAT + 1}}}', get=True)
        assert "Upgrade Hawser" in owner.refused("delegate_task", instruction="x")
        client.set("hawser:task_board:head", head)
