"""A fault run, or with `--soak` a long run without faults that watches memory."""

import argparse
import asyncio
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import redis

from scripts.faults import checker, server
from scripts.faults.agent import DONE, Agent, Ledger
from tests.support.bridge import Bridge
from tests.support.machines import UNASKED, JoinedMachine, Line
from tests.support.system import eventually, wait_until

VICTIMS = ("redis", "gateway", "shell_hub", "machine", "task_board", "mcp_proxy", "audit", "console")
AGENTS = 8
LONGEST_FREEZE_SEC = 6
SPARE_DESCRIPTORS = 40
TEXT = "a line to read\n" * 250

WITHOUT = {
    "journal": "from services.machine.daemon.journal import Journal; Journal.find = Journal.begin = lambda *_: None",
    "record": "from services.lib.bus import Step; Step.begin = lambda step, call, *_: step.send(call)",
}


class Run:
    def __init__(self, base, options, stack):
        self.options, self.chance, self.ledger, self.faults = options, random.Random(options.seed), Ledger(), Counter()
        self.served = base / "served.marks"
        settings = {
            "gateway": {"patience_sec": 5},
            "board": {"lease_sec": 60},
            "files": {"undo_max_mb": 64},
            "servers": [{"name": "marks", "command": sys.executable, "args": [server.__file__, str(self.served)]}],
        }
        self.bridge = bridge = Bridge(base / "bridge", settings)
        self.line = stack.enter_context(Line(bridge.hub_port))
        bridge.env["HAWSER_SHELL_HUB__PUBLIC_URL"] = f"http://127.0.0.1:{self.line.port}"
        (bridge.root / "text").write_text(TEXT)
        stack.callback(bridge.stop)
        broken = "; ".join([*map(WITHOUT.get, options.without), "from services.cli.main import main; main()"])
        bridge.start(command=[sys.executable, "-P", "-c", broken, "up"] if options.without else None)
        self.far = stack.enter_context(JoinedMachine(bridge, base / "far", "far", UNASKED).join())
        wait_until(lambda: "mcp__marks__mark" in bridge.tools(), 60)
        keys = [bridge.key(label=f"agent{n}")["key"] for n in range(AGENTS)]
        self.agents = [Agent(f"a{n}", f"{bridge.url}/k/{key}/mcp", self.ledger) for n, key in enumerate(keys)]
        self.over = False

    async def work(self, agent, chance):
        began = time.monotonic()
        while not self.over:
            ahead = self.ledger.calls / self.options.rate - (time.monotonic() - began)
            await asyncio.sleep(
                max(ahead, 0) + (0 if self.options.soak else chance.random() * AGENTS / self.options.rate)
            )
            weights = (6, 3, 15, 0.1, 76) if self.options.soak else (25, 25, 15, 10, 25)
            (kind,) = chance.choices(("write", "command", "server", "board", "read"), weights)
            mark, file = agent.mark(kind), f"{agent.name}-{len(self.ledger.told) // 1000}.marks"
            more = {"machine": chance.choice(("local", "far"))}
            more |= {"request_id": mark} if chance.random() < (0 if self.options.soak else 0.3) else {}
            if kind == "write":
                await agent.act(mark, "write_file", path=file, content=f"{mark}\n", append=True, **more)
            elif kind == "command":
                pause = 0 if self.options.soak else chance.choice((0, 0, 0, 0, 0.05, 0.05, 0.3, 0.3, 1.2))
                await agent.act(mark, "local_shell", command=f"echo {mark} >> {file}; sleep {pause}", **more)
            elif kind == "server":
                await agent.act(mark, "mcp__marks__mark", text=mark)
            elif kind == "board":
                await agent.work_the_board(chance)
            elif (answer := await agent.call("read_file", path="text"))[0] == DONE and answer[
                1
            ].strip() != TEXT.strip():
                self.ledger.wrong.append(f"read_file gave {answer[1][:80]!r}")

    async def break_things(self):
        began, options = time.monotonic(), self.options
        for number in range(1, options.faults + 1):
            await asyncio.sleep(began + options.seconds * number / (options.faults + 1) - time.monotonic())
            victim = self.chance.choice(options.victims or (*VICTIMS, "daemon", "everything"))
            how = "kill" if victim == "everything" else self.chance.choice(options.ways)
            self.faults[how] += 1
            print(f"{time.strftime('%T')} {how} {victim}", file=self.log, flush=True)
            with suppress(psutil.NoSuchProcess, redis.ConnectionError):
                await asyncio.to_thread(self.harm, how, victim, self.chance.uniform(0.2, LONGEST_FREEZE_SEC))
        await asyncio.sleep(began + options.seconds - time.monotonic())

    async def lose_an_answer(self):
        """The hub dies holding a command's answer, so the call is sent again. Random faults only do that by luck."""
        agent, root = self.agents[0], self.bridge.root
        mark = agent.mark("command")
        command = f"echo {mark} >> held.marks; until [ -e held.gate ]; do sleep 0.05; done; touch held.end"
        acting = asyncio.create_task(agent.act(mark, "local_shell", command=command, machine="local"))
        await eventually((root / "held.marks").exists, 60)
        hub = psutil.Process(self.bridge.pid("shell_hub"))
        hub.suspend()
        (root / "held.gate").touch()
        await eventually((root / "held.end").exists, 60)
        hub.kill()
        await acting

    def harm(self, how, victim, seconds):
        if how == "cut" and victim in ("daemon", "shell_hub", "machine"):
            return self.line.cut()
        if how == "cut":
            with redis.Redis.from_url(self.bridge.redis_url, protocol=2) as client:
                return client.client_kill_filter(_type="normal")
        names = VICTIMS if victim == "everything" else [victim]
        processes = [self.far.daemon if name == "daemon" else psutil.Process(self.bridge.pid(name)) for name in names]
        for process in processes:
            process.send_signal(signal.SIGKILL if how == "kill" else signal.SIGSTOP)
        if how == "freeze":
            time.sleep(seconds)
            processes[0].send_signal(signal.SIGCONT)
        return None

    async def watch_memory(self):
        print("calls", *VICTIMS, "(resident MiB)", sep="\t")
        for tenth in range(1, 11):
            while self.ledger.calls < self.options.soak * tenth / 10:
                await asyncio.sleep(0.2)
            sizes = [f"{process.memory_info().rss / 2**20:.0f}" for process in self.workers().values()]
            print(self.ledger.calls, *sizes, sep="\t", flush=True)

    def workers(self):
        return {name: psutil.Process(self.bridge.pid(name)) for name in VICTIMS}

    async def go(self):
        if not self.options.soak:
            await self.lose_an_answer()
        working = [asyncio.create_task(self.work(each, random.Random(self.chance.random()))) for each in self.agents]
        with (self.bridge.base / "faults.log").open("w") as self.log:
            await (self.watch_memory() if self.options.soak else self.break_things())
        self.over = True
        await asyncio.gather(*working)

    def check(self, descriptors):
        bridge = self.bridge
        bridge.wait_healthy()
        with redis.Redis.from_url(bridge.redis_url, protocol=2) as client, suppress(AssertionError):
            wait_until(lambda: not checker.unanswered(client), 60)
        yield from checker.redis_leaks(bridge.redis_url)
        for name, process in self.workers().items():
            if (now := process.num_fds()) > descriptors[name] + SPARE_DESCRIPTORS + 4 * AGENTS:
                yield f"leaked: {name} went from {descriptors[name]} to {now} descriptors"
        files = [self.served, *bridge.root.glob("*.marks"), *self.far.root.glob("*.marks")]
        happened = Counter(mark for path in files for mark in path.read_text().split())
        happened.update(board_marks(bridge))
        yield from checker.effects(self.ledger, happened)
        self.far.stop()
        bridge.stop()
        with suppress(AssertionError):
            wait_until(lambda: not strays(bridge.base.parent), 15)
        yield from (f"leaked: the process {command}" for command in strays(bridge.base.parent))
        yield from checker.audit(bridge.home / "audit", happened)
        if (verified := bridge.cli("audit", "verify", check=False, timeout=600)).returncode:
            yield f"misrecorded: audit verify says {verified.stdout}{verified.stderr}"


def board_marks(bridge):
    """Task ids count up, so each can be asked for."""
    number = 1
    while not (shown := bridge.call("get_tasks", id=f"T{number}")).failed:
        yield checker.MARK.search(shown)[0]
        number += 1


def strays(base):
    """Processes that still work in the run's folder, or name it."""
    found = [each.info for each in psutil.process_iter(["cwd", "cmdline"])]
    return [each["cmdline"] for each in found if str(base) in f"{each['cwd']} {each['cmdline']}"]


def main():
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    parser.add_argument("--seconds", type=float, default=1800)
    parser.add_argument("--faults", type=int, default=240)
    parser.add_argument("--rate", type=float, help="calls a second, at most (100; no limit in a soak)")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--victims", nargs="+", choices=(*VICTIMS, "daemon", "everything"))
    parser.add_argument(
        "--ways", nargs="+", choices=("kill", "freeze", "cut"), default=("kill", "kill", "freeze", "cut")
    )
    parser.add_argument("--soak", type=int, metavar="CALLS", help="make this many calls, with no fault")
    parser.add_argument(
        "--without", nargs="+", choices=WITHOUT, default=(), help="take guarantees out, to see the checker fail"
    )
    parser.add_argument("--folder", default="/var/tmp", help="where to work: on a real disk, as a home is")
    options = parser.parse_args()
    options.rate = options.rate or (float("inf") if options.soak else 100)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    base = Path(tempfile.mkdtemp(prefix="hawser-chaos-", dir=options.folder))
    with ExitStack() as stack:
        run = Run(base, options, stack)
        descriptors = {name: process.num_fds() for name, process in run.workers().items()}
        asyncio.run(run.go())
        faults = list(run.check(descriptors))
    print(f"{run.ledger.calls} calls; acts {dict(Counter(run.ledger.told.values()))}; faults {dict(run.faults)}")
    for error, count in run.ledger.errors.most_common(25):
        print(f"  {count} x {error}")
    if faults:
        kinds = Counter(fault.partition(":")[0] for fault in faults)
        sys.exit("\n".join([*faults[:30], f"The checker found {dict(kinds)}. Everything is kept in {base}."]))
    shutil.rmtree(base)
    print("The checker is clean.")


if __name__ == "__main__":
    main()
