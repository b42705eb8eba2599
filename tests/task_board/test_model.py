"""Random histories, on two board workers and a real Redis, against a model that is a few dicts."""

import asyncio
import itertools
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

import msgspec
import pytest
import uvloop
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from bus_schema.base import Caller
from bus_schema.board import BOARD, FINISHED, STATUSES
from bus_schema.calls import ToolCall
from services.lib.bus import Bus, serve_toolbox
from services.lib.config.live import LiveSettings
from services.lib.tools import Failed, Refused
from services.task_board.api.maintenance import Maintenance
from services.task_board.storage import tasks
from services.task_board.storage.board import Board
from services.task_board.worker import build_toolbox

NAMES = ("ann", "bob", "cyd")
names, picks = st.sampled_from(NAMES), st.integers(0, 50)
_prefixes = itertools.count()


class Workers:
    def __init__(self, url):
        self.runner, self.stack, self.boards = asyncio.Runner(loop_factory=uvloop.new_event_loop), AsyncExitStack(), []
        self.run, self.settings = self.runner.run, LiveSettings()
        self.run(self._start(url, f"model{next(_prefixes)}"))

    async def _start(self, url, prefix):
        for _ in range(2):
            bus = await self.stack.enter_async_context(Bus(url, prefix, BOARD))
            self.boards.append(Board(bus, self.settings))
            bus.spawn(serve_toolbox(bus, BOARD, build_toolbox(self.boards[-1])))

    def call(self, name, tool, **args):
        return self.run(self.boards[0].bus.call(BOARD, ToolCall(tool, args), Caller(f"k_{name}", name, ("board",)), 60))

    def attempt(self, name, tool, **args):
        try:
            return self.call(name, tool, **args)
        except Refused:
            return None

    def close(self):
        self.run(self.stack.aclose())
        self.runner.close()


@dataclass
class Expected:
    sender: str
    to: str
    priority: int
    after: list[str]
    state: str = "open"
    holder: str = ""
    lapsed: list[str] = field(default_factory=list)


class BoardAgainstModel(RuleBasedStateMachine):
    url = ""

    def __init__(self):
        super().__init__()
        self.workers, self.tasks = Workers(self.url), dict[str, Expected]()
        self.unread = {name: [] for name in NAMES}

    def teardown(self):
        self.workers.close()

    def status(self, id):
        task = self.tasks[id]
        broken = any(self.tasks[each].state in ("failed", "cancelled") for each in task.after)
        return "blocked" if task.state == "open" and broken else task.state

    def offered(self, name):
        ready = [
            id
            for id, task in self.tasks.items()
            if task.state == "open" and task.to in ("", name) and all(self.status(a) == "done" for a in task.after)
        ]
        return sorted(ready, key=lambda id: -self.tasks[id].priority)

    def pick(self, number, *states):
        ids = [id for id, task in self.tasks.items() if task.state in states] or list(self.tasks)
        return ids[number % len(ids)]

    @rule(
        name=names, to=st.sampled_from(("", "", *NAMES)), priority=st.integers(-1, 1), after=st.lists(picks, max_size=2)
    )
    def delegate(self, name, to, priority, after):
        after = [self.pick(each) for each in after if self.tasks]
        made = self.workers.call(name, "delegate_task", instruction="x", to=to, priority=priority, after=after)
        assert made.task.id == f"T{len(self.tasks) + 1}"
        self.tasks[made.task.id] = Expected(name, to, priority, after)

    @precondition(lambda self: self.tasks)
    @rule(name=names)
    def take(self, name):
        offered, taken = self.offered(name), self.workers.call(name, "take_task")
        assert taken.render().split()[0] == (offered[0] if offered else "No")
        if offered:
            self.tasks[offered[0]].state, self.tasks[offered[0]].holder = "running", name

    @precondition(lambda self: self.tasks)
    @rule(number=picks, name=st.none() | names, status=st.sampled_from(("done", "failed", "blocked")))
    def report(self, number, name, status):
        task = self.tasks[id := self.pick(number, "running", "blocked")]
        name = name or task.holder or "ann"
        allowed = task.holder == name and task.state in ("running", "blocked", status)
        assert bool(self.workers.attempt(name, "update_task", id=id, status=status, note="why")) == allowed
        if allowed:
            task.state = status

    @precondition(lambda self: self.tasks)
    @rule(number=picks)
    def cancel(self, number):
        task = self.tasks[id := self.pick(number)]
        allowed = task.state not in ("done", "failed")
        assert bool(self.workers.attempt(task.sender, "update_task", id=id, status="cancelled")) == allowed
        if allowed:
            task.state = "cancelled"

    @precondition(lambda self: self.tasks)
    @rule(number=picks)
    def reopen(self, number):
        task = self.tasks[id := self.pick(number, "failed", "cancelled", "blocked")]
        assert bool(self.workers.attempt(task.sender, "update_task", id=id, status="open")) == (task.state != "done")
        if task.state == "open":
            task.after = [each for each in task.after if self.tasks[each].state not in ("failed", "cancelled")]
        elif task.state != "done":
            task.state, task.holder, task.lapsed = "open", "", [] if task.state == "failed" else task.lapsed

    @precondition(lambda self: any(task.state == "running" for task in self.tasks.values()))
    @rule(number=picks)
    def lapse(self, number):
        task, board = self.tasks[id := self.pick(number, "running")], self.workers.boards[number % 2]

        async def decide(change):
            await tasks.lapse(change, await board.store.task(id), "silence")

        self.workers.run(board.maintain(decide))
        task.lapsed.append(task.holder)
        task.state, task.holder = "failed" if len(task.lapsed) == 3 else "open", ""

    @rule(name=names, to=st.sampled_from(("all", *NAMES)), text=st.text("abc", min_size=1, max_size=3))
    def send(self, name, to, text):
        self.workers.call(name, "send_message", to=to, text=text)
        for reader in set(NAMES) - {name} if to == "all" else [to]:
            self.unread[reader].append((name, text))

    @rule(name=names)
    def read_and_wait(self, name):
        got = self.workers.call(name, "read_messages").messages
        assert [(mail.sender, mail.text) for mail in got if not mail.task] == self.unread[name]
        self.unread[name] = []
        count = sum(self.tasks[id].to == name or self.tasks[id].sender != name for id in self.offered(name))
        said = self.workers.call(name, "wait_for_work", timeout_sec=0).render()
        assert said.startswith(f"{count} open" if count else "Nothing")

    @invariant()
    def every_view_agrees(self):
        page, statuses = self.workers.call("ann", "get_tasks"), {id: self.status(id) for id in self.tasks}
        assert {task.id: (task.status, task.holder) for task in page.tasks} == {
            id: (statuses[id], task.holder) for id, task in self.tasks.items()
        }
        assert page.counts == {status: list(statuses.values()).count(status) for status in STATUSES}


def test_the_board_behaves_as_its_model(bridge):
    BoardAgainstModel.url = bridge.redis_url
    run_state_machine_as_test(BoardAgainstModel, settings=settings(max_examples=20, stateful_step_count=40))


def test_a_full_board_refuses_and_clearing_spares_unfinished_tasks(bridge):
    workers = Workers(bridge.redis_url)
    board, now = workers.boards[0], workers.settings.now
    workers.settings.now = msgspec.structs.replace(now, redis_max_mb=1)
    try:
        kept, old = (workers.call("ann", "delegate_task", instruction="x" * 200_000).task.id for _ in range(2))
        with pytest.raises(Failed, match="The board is full"):
            workers.call("ann", "delegate_task", instruction="x" * 200_000)
        workers.call("bob", "take_task", id=old)
        assert workers.call("bob", "update_task", id=old, status="done", result="y" * 200_000).task.status in FINISHED

        async def clear(days):
            workers.settings.now = msgspec.structs.replace(
                now, board=msgspec.structs.replace(now.board, keep_finished_days=days)
            )
            await Maintenance(board).clear_old()
            return await board.store.members("all", 0, -1), await board.store.members("mail-log", 0, -1)

        assert workers.run(clear(1)) == ([kept, old], ["1"])
        assert workers.run(clear(0)) == ([kept], [])
        left = workers.call("ann", "get_tasks").tasks[0]
        assert msgspec.json.decode(workers.run(board.store.head()))["size"] == left.size
        assert workers.run(board.bus.read("KEYS", board.bus.key(f"*{old}"))) == []
    finally:
        workers.close()
