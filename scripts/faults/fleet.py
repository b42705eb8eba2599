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
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import redis
import uvloop

from bus_schema.calls import Describe
from bus_schema.keys import CreateKey
from bus_schema.link import LINK_PATH
from bus_schema.mcp import PROXY
from bus_schema.streams import GATEWAY
from scripts.benchmark.client import FAILURES, STATELESS, Client
from scripts.faults import checker
from scripts.faults.agent import DONE, Agent, Ledger
from scripts.faults.hosts import SITE, STANDBYS, WORKERS, Hosts
from services.lib.bus import Bus, Catalogue
from services.lib.config.live import LiveSettings
from services.lib.tools import Args, Call, Failed, Part, bind, tool
from services.machine.daemon.hub_connection import HubConnection
from services.machine.daemon.journal import Journal
from services.machine.tools.context import Machine
from tests.support.bridge import HAWSER
from tests.support.system import eventually

AWAY_SEC = 120
HUNG_SEC = 60
"""Above the default patience."""
SERVED = "mcp__marks__mark"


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
        self.catalogue, self.acting_since = Catalogue(bus), {}

    async def key(self, label, **allowed):
        while True:
            with suppress(Failed):
                return (await self.bus.call(GATEWAY, CreateKey(label, **allowed))).secret

    async def machine(self, name, settings):
        machine = Machine(name, self.hosts.base, settings, joined=True)
        machine.toolbox.put("marks", Part(bind(self.happened, write_file)))
        self.links.append(link := HubConnection(machine, Journal(Path(":memory:"))))

        async def locate():
            return SITE.replace("http", "ws") + LINK_PATH

        await link.hold(locate, await self.key(name, offers=("files",)))

    async def agent(self, number):
        url = f"{SITE}/k/{await self.key(f'a{number}', grants=('agent',))}/mcp"
        agent = Agent(f"a{number}", url, self.ledger, Client(url, revision=STATELESS, timeout=HUNG_SEC))
        chance = random.Random(number)
        while not self.over:
            await asyncio.sleep(chance.random() * self.options.agents / self.options.rate * 2)
            text, began = agent.mark("call"), time.monotonic()
            self.acting_since[number] = began
            if (kind := chance.random()) < 0.1:
                await agent.work_the_board(chance)
            elif kind < 0.2:
                await agent.act(text, SERVED, text=text)
            else:
                once = {"request_id": text} if kind < 0.6 else {}
                await agent.act(text, "write_file", text=text, machine=f"m{chance.randrange(len(self.links))}", **once)
                self.seconds.append(time.monotonic() - began)

    async def all_serve(self, but=()):
        """Each machine has a link and is listed as online, and each kind of worker answers."""

        def all_online():
            for name, process in self.hosts.processes.items():
                assert name in but or process.poll() is None, f"{name} ended by itself, with {process.returncode}"
            online = sum(bool(offer.presence and offer.presence.online) for offer in self.catalogue.offers.values())
            return online == len(self.links) and not any(each.trouble for each in self.links)

        await eventually(all_online, AWAY_SEC)
        await asyncio.gather(*(self.bus.call(role, Describe(), timeout=AWAY_SEC) for role in set(WORKERS.values())))

    async def lose(self, names, how):
        """Everything must work again while these workers are still away."""
        hosts, ledger = self.hosts, self.ledger
        calls, errors, began = ledger.calls, ledger.errors.copy(), time.monotonic()
        for name in names:
            hosts.processes[name].send_signal(how)
        for name in names:
            await asyncio.to_thread(hosts.processes[name].wait)
        await asyncio.sleep(self.options.pause / 2)
        await self.all_serve(but=names)
        took, served = time.monotonic() - began, len(self.seconds)
        await eventually(lambda: len(self.seconds) > served + 10, AWAY_SEC)
        for name in names:
            hosts.start(name)
        for name in names:
            if name.startswith(("gateway", "hub")):
                await hosts.listening(name)
        await asyncio.sleep(self.options.pause / 2)
        back = time.monotonic()  # An error that comes late must count for this fault, and not for the next.
        await eventually(lambda: min(self.acting_since.values()) > back, AWAY_SEC)
        errors = ledger.errors - errors
        report = f"all serve by {took:.0f} s; {errors.total()} of {ledger.calls - calls} calls failed"
        print(f"{how.name} {', '.join(names)}: {report}", flush=True)
        if how == signal.SIGTERM and errors:
            ledger.wrong.append(f"restarting {', '.join(names)} lost calls: {dict(errors)}")

    async def run(self):
        bus, options, settings, began = self.bus, self.options, LiveSettings(), time.monotonic()
        await self.catalogue.open()
        for name in ("gateway-1", "gateway-2", "hub-1", "hub-2"):
            await self.hosts.listening(name)
        await self.all_serve()
        await eventually(lambda: PROXY in self.catalogue.offers, AWAY_SEC)
        await eventually(lambda: any(spec.name == SERVED for spec in self.catalogue.offers[PROXY].tools), AWAY_SEC)
        for name in STANDBYS:
            self.hosts.start(name)
        for number in range(options.machines):
            bus.spawn(self.machine(f"m{number}", settings))
            await asyncio.sleep(0.01)
        await eventually(lambda: len(self.links) == options.machines, AWAY_SEC)
        await self.all_serve()
        print(f"{options.machines} machines joined {time.monotonic() - began:.0f} s after the start", flush=True)
        agents = asyncio.gather(*map(self.agent, range(options.agents)))
        await eventually(lambda: self.seconds, AWAY_SEC)
        for how, victims in ((signal.SIGKILL, options.kill), (signal.SIGTERM, options.restart)):
            for names in victims:
                await self.lose(names, how)
        self.over = True
        await agents
        await self.lose_a_session()
        self.happened.update([*await self.board_marks(), *self.hosts.served.read_text().split()])

    async def lose_a_session(self):
        """A client of an older revision keeps its session when its gateway is gone."""
        async with AsyncExitStack() as stack:
            # Caddy spreads keys by their hash, so some of these are on each gateway.
            urls = [f"{SITE}/k/{await self.key(f'old{number}')}/mcp" for number in range(12)]
            clients = [await stack.enter_async_context(Client(url, timeout=60)) for url in urls]
            self.hosts.processes["gateway-1"].terminate()
            await asyncio.to_thread(self.hosts.processes["gateway-1"].wait)
            for client in clients:
                try:
                    await client.call("get_status")
                except FAILURES as error:
                    self.ledger.wrong.append(f"a session whose gateway left got {error}")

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
    if b"hwk_" in (base / "hosts.log").read_bytes():
        faults.append("leaked: a key is in hosts.log")
    waits = statistics.quantiles([(each - 0.1) * 1000 for each in fleet.seconds], n=100)
    print(f"{fleet.ledger.calls} calls; beyond the tool's own time: median {waits[49]:.0f} ms, 99th {waits[98]:.0f} ms")
    for error, count in fleet.ledger.errors.most_common(10):
        print(f"  {count} x {error}")
    return faults


def workers(text):
    if not set(names := text.split("+")) <= set(WORKERS):
        raise argparse.ArgumentTypeError(f"the workers are {', '.join(WORKERS)}")
    return names


def main():
    parser = argparse.ArgumentParser(prog="scripts/fleet", description=__doc__)
    parser.add_argument("--machines", type=int, default=1000)
    parser.add_argument("--agents", type=int, default=200)
    parser.add_argument("--rate", type=float, default=50, help="acts a second, at most")
    parser.add_argument("--pause", type=float, default=4, help="seconds between faults, at least")
    for flag, how in (("--kill", "by SIGKILL"), ("--restart", "by SIGTERM, which must lose no call")):
        each, help = [[name] for name in WORKERS], f"workers to end in turn {how}; hub-1+board-1 ends two at once"
        parser.add_argument(flag, nargs="*", type=workers, default=each, metavar="NAME", help=help)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.inside:
        os.execvp("unshare", ["unshare", "--net", sys.executable, "-m", __spec__.name, "--inside", *sys.argv[1:]])
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the hosts are ended too.
    base = Path(tempfile.mkdtemp(prefix="hawser-fleet-"))
    os.environ["HAWSER_HOME"] = str(base / "machines")
    if faults := uvloop.run(run(base, options)):
        sys.exit("\n".join([*faults[:30], f"The checker found {len(faults)} faults. Everything is kept in {base}."]))
    shutil.rmtree(base)
    print("The checker is clean.")


if __name__ == "__main__":
    main()
