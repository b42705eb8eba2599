"""32 clients race for tasks across two board workers, while those and Redis are killed.

BOARD_RACE_TASKS=2000 runs it at full size.
"""

import os
import re
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from services.lib.net.gateway_client import GatewayError
from tests.support.bridge import HAWSER
from tests.support.system import wait_until

pytestmark = pytest.mark.serial

TASKS = int(os.environ.get("BOARD_RACE_TASKS", "200"))
CLIENTS = 32
ROUNDS = max(1, TASKS // 400)


def test_each_task_is_finished_once_through_kills(bridge, member):
    boss, hands = member("boss"), [member() for _ in range(CLIENTS)]
    made, taken, finished, sent, killed = [], [], [], [], set()

    def insist(who, tool, **arguments):
        """Repeats a call that the bridge could not serve, as a client would."""
        while True:
            try:
                result = bridge.call(tool, who.key, **arguments)
                if not result.failed:
                    return result
                assert re.search("Redis|not started", result), result
            except GatewayError as error:
                assert error.status == 503
            time.sleep(0.05)

    def race(number):
        hand, own = hands[number], list(range(number, TASKS, CLIENTS))
        while len(finished) < TASKS:
            if own:
                job = f"job {own.pop()}"
                made.append(insist(boss, "delegate_task", instruction=job, request_id=job).split()[0])
            if (id := insist(hand, "take_task").split()[0]) == "No":
                insist(hand, "wait_for_work", timeout_sec=0 if own else 1)
                continue
            taken.append(id)
            if not bridge.call("send_message", hand.key, to="boss", text=f"on {id}").failed:
                sent.append(id)
            insist(hand, "update_task", id=id, status="done", result=hand.name)
            finished.append((id, hand.name))

    def start_second():
        command = [HAWSER, "worker", "task_board"]
        return subprocess.Popen(command, env=bridge.env, cwd=bridge.root, stderr=subprocess.DEVNULL)

    def workers():
        listed = (bridge.home / "run" / "processes").glob("task_board@*")
        pids = {int(path.name.split("@")[1]) for path in listed}
        return [pid for pid in pids - killed if psutil.pid_exists(pid)]

    second, victims = start_second(), ["first", "redis", "second", "first redis second"] * ROUNDS
    try:
        with ThreadPoolExecutor(CLIENTS) as pool:
            wait_until(lambda: len(workers()) == 2)
            clients = [pool.submit(race, number) for number in range(CLIENTS)]
            try:
                for round, victim in enumerate(victims, 1):
                    due = TASKS * round // (len(victims) + 2)
                    wait_until(lambda due=due: len(finished) >= due or any(each.done() for each in clients), 120)
                    if "first" in victim:
                        (first,) = wait_until(lambda second=second: set(workers()) - {second.pid})
                        os.kill(first, signal.SIGKILL)
                        killed.add(first)
                    if "second" in victim:
                        second.kill()
                        second.wait()
                        killed.add(second.pid)
                        second = start_second()
                    if "redis" in victim:
                        bridge.kill("redis")
                wait_until(lambda: any(each.done() for each in clients), 120)
            finally:
                outcome = finished[:]
                finished += [None] * TASKS  # Lets the clients go, also after a failure.
            for client in clients:
                client.result()
    finally:
        second.terminate()
        second.wait()

    ids = [f"T{number}" for number in range(1, TASKS + 1)]
    assert Counter(made) == Counter(taken) == Counter(id for id, _ in outcome) == Counter(ids)
    counts = boss.rest("GET", "/api/board")["counts"]
    assert counts["done"] == sum(counts.values()) == TASKS
    mail = "\n".join(iter(lambda: boss("read_messages"), "No new messages for boss."))
    assert sorted(re.findall(r"^(T\d+) is done, says (\S+):\n\| \2$", mail, re.MULTILINE)) == sorted(outcome)
    received = Counter(re.findall(r"^\| on (T\d+)$", mail, re.MULTILINE))
    assert set(sent) <= set(received)
    assert set(received.values()) == {1}
