"""A long record, a busy bridge and a worker that dies. The records are made up, in the form that calls leave.

CONSOLE_LOAD_SEC=20 runs the busy part for longer; with `-s` it prints how long the page's frames and a search took.
"""

import os
import threading
import time

import msgspec
import pytest
import redis
from playwright.sync_api import expect

from tests.console.support import Tab, call_records, write_history
from tests.support.bridge import Bridge
from tests.support.system import wait_until

SETTINGS = {"audit": {"stream_tail": 300}}
BEHIND, RATE = 50_000, 500
BUSY_SEC = int(os.environ.get("CONSOLE_LOAD_SEC", "2"))
WATCH_FRAMES = """() => {
    window.frameTimes = [];
    let last = performance.now();
    const note = (now) => { frameTimes.push(now - last); last = now; requestAnimationFrame(note) };
    requestAnimationFrame(note);
}"""


@pytest.fixture(scope="module")
def bridge(tmp_path_factory):
    write_history(bridge := Bridge(tmp_path_factory.mktemp("bridge"), SETTINGS), BEHIND)
    try:
        bridge.start()
        # The page gives the files only a moment, and this record would else come among a test's own.
        wait_until(lambda: bridge.records(kind="audit", outcome="stream_lost"), 90, bridge.log)
        yield bridge
    finally:
        bridge.stop()


def add_calls(bridge, numbers):
    with redis.Redis.from_url(bridge.redis_url, protocol=2) as client, client.pipeline(transaction=False) as pipe:
        for record in call_records(numbers):
            pipe.xadd("hawser:audit", {"record": msgspec.json.encode(record)})
        pipe.execute()


def wait_written(bridge, number):
    wait_until(
        lambda: any(
            f'"call":"n{number}"'.encode() in path.read_bytes()[-5000:]
            for path in (bridge.home / "audit").glob("audit-*")
        ),
        90,
    )


def shown(tab):
    ids = tab.rows.evaluate_all("rows => rows.map(row => row.dataset.id)")
    return [int(each[1:]) for each in ids if each.startswith("n")]


def test_search_reaches_back_through_100000_records_while_500_calls_a_second_come(bridge, browser):
    last = BEHIND + RATE * BUSY_SEC

    def stay_busy():
        began = time.monotonic()
        for start in range(BEHIND, last, RATE // 10):
            time.sleep(max(0, began + (start - BEHIND) / RATE - time.monotonic()))
            add_calls(bridge, range(start, start + RATE // 10))

    with Tab(bridge, browser) as tab:
        expect(tab.rows.filter(has_text=f"f{BEHIND - 1}.py")).to_be_visible()
        tab.page.evaluate(WATCH_FRAMES)
        (busy := threading.Thread(target=stay_busy)).start()
        tab.page.wait_for_timeout(BUSY_SEC * 750)
        began = time.monotonic()
        tab.page.get_by_role("searchbox").fill("F7.py")
        expect(tab.rows.filter(has_text="f7.py")).to_contain_text("ok")
        searched = time.monotonic() - began
        tab.page.get_by_role("searchbox").fill("")
        busy.join()
        expect(tab.rows.first).to_contain_text(f"f{last - 1}.py")
        assert shown(tab) == list(range(last - 1, last - 61, -1))
        frames = sorted(tab.page.evaluate("frameTimes"))
        print(f"frames: p99 {frames[len(frames) * 99 // 100]:.0f} ms, max {frames[-1]:.0f} ms; search {searched:.2f} s")
        assert tab.errors == []


def test_the_page_catches_up_after_its_worker_dies(bridge, browser):
    first = 1_000_000
    with Tab(bridge, browser) as tab:
        add_calls(bridge, range(first, first + 20))
        expect(tab.rows.first).to_contain_text(f"f{first + 19}.py")
        bridge.kill("console")
        add_calls(bridge, range(first + 20, first + 50))
        expect(tab.rows.first).to_contain_text(f"f{first + 49}.py")
        assert shown(tab)[:50] == list(range(first + 49, first - 1, -1))

        # So much happens meanwhile that the stream no longer reaches back, and the files must fill in.
        tab.context.set_offline(True)
        bridge.kill("console")
        tab.sees("out of date")
        add_calls(bridge, range(first + 50, first + 650))
        wait_written(bridge, first + 649)
        wait_until(lambda: len(bridge.records()) < 500)
        tab.context.set_offline(False)
        expect(tab.rows.first).to_contain_text(f"f{first + 649}.py")
        while len(shown(tab)) < 650:
            count = tab.rows.count()
            tab.page.locator("button:not(.row)", has_text="Show older").click()  # By role is slow among so many.
            expect(tab.rows).not_to_have_count(count)
        assert shown(tab)[:650] == list(range(first + 649, first - 1, -1))
        assert tab.rows.filter(has_text="running").count() == 0
        assert [error for error in tab.errors if "Failed to load resource" not in error] == []
