"""Compares what agents were told with what happened. Each function gives the faults that it finds."""

import json
import re
from collections import Counter, defaultdict

import redis

from scripts.faults.agent import DONE, NOT_DONE
from tests.support.redis_leaks import leaked_keys

MARK = re.compile(r"mark-\w+-\w+-\d+-end")


def effects(ledger, happened):
    for mark, times in happened.items():
        if times > 1:
            yield f"ran twice: {mark} is there {times} times"
        if ledger.told.get(mark, NOT_DONE) == NOT_DONE:
            yield f"ran though refused: {mark}"
    for mark, verdict in ledger.told.items():
        if verdict == DONE and not happened[mark]:
            yield f"lost: {mark} was acknowledged"
    yield from (f"ran twice: {task} was finished {times} times" for task, times in ledger.finished.items() if times > 1)
    yield from (f"hung: {call}" for call in ledger.hung)
    yield from (f"wrong: {answer}" for answer in ledger.wrong)


def audit(folder, happened):
    marks, outcomes, begun = {}, defaultdict(list), Counter()
    for path in folder.glob("audit-*.jsonl"):
        with path.open() as lines:
            for line in lines:
                if not line.endswith("\n"):  # It is being written.
                    break
                record = json.loads(line)
                if record.get("kind") == "call":
                    begun[record["call"]] += 1
                    if found := MARK.search(json.dumps(record.get("args"))):
                        marks[record["call"]] = found[0]
                elif record.get("kind") == "result":
                    outcomes[record["call"]].append(record["outcome"])
    for call in begun.keys() | outcomes.keys():
        if begun[call] != len(outcomes[call]):
            yield f"misrecorded: call {call} has {begun[call]} beginnings and the ends {outcomes[call]}"
    recorded = Counter()
    for call, mark in marks.items():
        recorded[mark] += sum(outcome != "not_started" for outcome in outcomes[call])
    yield from (
        f"misrecorded: {mark} ran, and has {recorded[mark]} records" for mark in happened if recorded[mark] != 1
    )


def unanswered(client):
    return {key.decode(): length for key in client.scan_iter("hawser:calls:*", 10_000) if (length := client.xlen(key))}


def redis_leaks(url):
    yield from (f"leaked: the key {key} never expires" for key in leaked_keys(url))
    with redis.Redis.from_url(url, protocol=2) as client:
        yield from (f"leaked: {length} calls wait in {key}" for key, length in unanswered(client).items())
