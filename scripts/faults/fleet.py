"""Many machines and agents on the replicas of deploy/, through the loss of each worker and a rolling restart."""

import argparse
import asyncio
import json
import os
import random
import resource
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import redis

from bus_schema.keys import CreateKey
from bus_schema.link import LINK_PATH
from bus_schema.streams import GATEWAY
from scripts.benchmark.client import FAILURES, Client
from scripts.faults import checker
from scripts.faults.agent import DONE, Agent, Ledger
from scripts.faults.hosts import SITE, WORKERS, Hosts
from services.bus import Bus, Catalogue
from services.config.live import LiveSettings
from services.machine.context import Machine
from services.machine.journal import Journal
from services.machine.link import Link
from services.toolkit import Args, Call, Failed, Part, bind, tool
from tests.support.bridge import HAWSER
from tests.support.system import eventually

AWAY_SEC = 120


class Mark(Args):
    text: str
    request_id: str = ""


@tool("write")
async def write_file(args: Mark, call: Call, happened: Counter) -> str:
    """Counts its text, in place of writing it."""
    happened[args.text] += 1
    await asyncio.sleep(0.1)  # So that calls are in flight when a worker goes.
    return "marked"


class Fleet:
    """A simulated machine is the daemon's own link and journal, with one tool."""

    def __init__(self, hosts, bus, options):
        self.hosts, self.bus, self.options = hosts, bus, options
        self.happened, self.ledger, self.links, self.seconds, self.over = Counter(), Ledger(), [], [], False
        self.outcomes = Counter()

    async def key(self, label, **allowed):
        while True:
            with suppress(Failed):
                return (await self.bus.call(GATEWAY, CreateKey(label, **allowed))).secret

    async def machine(self, name, settings):
        machine = Machine(name, self.hosts.base, settings, joined=True)
        machine.toolbox.put("marks", Part(bind(self.happened, write_file)))
        self.links.append(link := Link(machine, Journal(Path(":memory:"))))

        async def locate():
            return SITE.replace("http", "ws") + LINK_PATH

        await link.hold(locate, await self.key(name, offers=("files",)))

    async def agent(self, number):
        agent = Agent(f"a{number}", f"{SITE}/k/{await self.key(f'a{number}', grants=('agent',))}/mcp", self.ledger)
        chance = random.Random(number)
        while not self.over:
            await asyncio.sleep(chance.random() * self.options.agents / self.options.rate * 2)
            text, began = agent.mark("machine"), time.monotonic()
            if chance.random() < 0.1:
                await agent.work_the_board(chance)
                continue
            await agent.act(
                text, "write_file", text=text, request_id=text, machine=f"m{chance.randrange(len(self.links))}"
            )
            self.seconds.append(time.monotonic() - began)
            self.outcomes[self.ledger.told[text]] += 1

    async def all_there(self, catalogue):
        def online():
            return sum(bool(offer.presence and offer.presence.online) for offer in catalogue.offers.values())

        await eventually(
            lambda: online() == self.options.machines and not any(each.trouble for each in self.links), AWAY_SEC
        )

    async def lose(self, name, how, catalogue):
        """Everything must work again while the worker is still away."""
        process, before = self.hosts.processes[name], self.outcomes.copy()
        process.send_signal(how)
        began = time.monotonic()
        await asyncio.to_thread(process.wait)
        await asyncio.sleep(self.options.pause / 2)
        await self.all_there(catalogue)
        served = self.outcomes[DONE]
        await eventually(lambda: self.outcomes[DONE] > served + 10, AWAY_SEC)
        took = time.monotonic() - began
        self.hosts.start(name)
        await asyncio.sleep(self.options.pause / 2)
        if name.startswith(("gateway", "hub")):
            await self.hosts.listening(name)
        outcomes = self.outcomes - before
        print(f"{how.name} {name}: all machines served by {took:.0f} s; calls {dict(outcomes)}", flush=True)
        if how == signal.SIGTERM and set(outcomes) != {DONE}:
            self.ledger.wrong.append(f"restarting {name} lost calls: {dict(outcomes)}")

    async def run(self):
        bus, options, settings, began = self.bus, self.options, LiveSettings(), time.monotonic()
        catalogue = await Catalogue(bus).open()
        for name in ("gateway-1", "gateway-2", "hub-1", "hub-2"):
            await self.hosts.listening(name)
        for number in range(options.machines):
            bus.spawn(self.machine(f"m{number}", settings))
            await asyncio.sleep(0.01)
        await self.all_there(catalogue)
        print(f"{options.machines} machines joined {time.monotonic() - began:.0f} s after the start", flush=True)
        agents = asyncio.gather(*map(self.agent, range(options.agents)))
        for how in (signal.SIGKILL, signal.SIGTERM):
            for name in options.victims:
                await self.lose(name, how, catalogue)
        await self.lose_a_session()
        self.over = True
        await agents
        self.happened.update(await self.board_marks())

    async def lose_a_session(self):
        """A client of an older revision keeps its session when its gateway is gone."""
        url, complaints = f"{SITE}/k/{await self.key('old')}/mcp", []
        for name in ("gateway-1", "gateway-2"):
            async with Client(url, timeout=60) as client:
                for _ in range(10):
                    await client.call("get_status")
                self.hosts.processes[name].terminate()
                await asyncio.to_thread(self.hosts.processes[name].wait)
                try:
                    await client.call("get_status")
                except FAILURES as error:
                    complaints.append(str(error))
            self.hosts.start(name)
            await self.hosts.listening(name)
            await asyncio.sleep(2.5)  # Caddy's `fail_duration`.
        if complaints:
            self.ledger.wrong.append(f"a session whose gateway left got {complaints}")

    async def board_marks(self):
        reader, marks = Agent("reader", f"{SITE}/k/{await self.key('reader', grants=('board',))}/mcp", Ledger()), []
        while (answer := await reader.call("get_tasks", id=f"T{len(marks) + 1}"))[0] == DONE:
            marks.append(checker.MARK.search(answer[1])[0])
        return marks


def trespasses(hosts):
    """What the ACL should have refused."""
    for user, command in (
        ("task_board", "HGETALL hawser:gateway:keys"),
        ("gateway", "CONFIG GET dir"),
        ("ops", "XLEN hawser:events"),
    ):
        url = hosts.env(user, "owner")["HAWSER_REDIS_URL"]
        with redis.Redis.from_url(url, protocol=2) as client, suppress(redis.exceptions.NoPermissionError):
            client.execute_command(*command.split())
            yield f"wrong: {user} may {command}"


async def run(base, options):
    with Hosts(base) as hosts:
        owner = hosts.env("console", "owner")
        await hosts.listening("redis")
        async with Bus(owner["HAWSER_REDIS_URL"], "hawser", "owner") as bus:
            fleet = Fleet(hosts, bus, options)
            await fleet.run()
            status = await asyncio.to_thread(subprocess.check_output, [HAWSER, "status", "--json"], env=owner)
        faults = [*checker.effects(fleet.ledger, fleet.happened), *trespasses(hosts)]
        if len(json.loads(status)["machines"]) != options.machines:
            faults.append("wrong: hawser status lacks machines")
        with suppress(TimeoutError):
            await eventually(lambda: not any(checker.audit(base / "audit" / "audit", fleet.happened)), 30)
        faults += checker.audit(base / "audit" / "audit", fleet.happened)
        if subprocess.run([HAWSER, "audit", "verify"], env=hosts.env("audit", "audit")).returncode:
            faults.append("misrecorded: audit verify fails")
    waits = statistics.quantiles([(each - 0.1) * 1000 for each in fleet.seconds], n=100)
    print(f"{fleet.ledger.calls} calls; beyond the tool's own time: median {waits[49]:.0f} ms, 99th {waits[98]:.0f} ms")
    for error, count in fleet.ledger.errors.most_common(10):
        print(f"  {count} x {error}")
    return faults


def main():
    parser = argparse.ArgumentParser(prog="scripts/fleet", description=__doc__)
    parser.add_argument("--machines", type=int, default=1000)
    parser.add_argument("--agents", type=int, default=200)
    parser.add_argument("--rate", type=float, default=100, help="acts a second, at most")
    parser.add_argument("--pause", type=float, default=6, help="seconds between faults, at least")
    parser.add_argument("--victims", nargs="+", choices=WORKERS, default=WORKERS)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.inside:
        os.execvp("unshare", ["unshare", "--net", sys.executable, "-m", __spec__.name, "--inside", *sys.argv[1:]])
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    base = Path(tempfile.mkdtemp(prefix="hawser-fleet-"))
    os.environ["HAWSER_HOME"] = str(base / "machines")
    if faults := asyncio.run(run(base, options)):
        sys.exit("\n".join([*faults[:30], f"The checker found {len(faults)} faults. Everything is kept in {base}."]))
    shutil.rmtree(base)
    print("The checker is clean.")


if __name__ == "__main__":
    main()
