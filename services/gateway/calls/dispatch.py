"""Takes one call from a key to a result, a clear error or a job id, within the caller's patience."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from bus_schema.base import Envelope, Note, Reply
from bus_schema.calls import Failure, JobStored, ReplyStored, Resync, Text, ToolCall, job_id
from bus_schema.codec import encode
from bus_schema.keys import Key
from bus_schema.mcp import McpRequest
from bus_schema.streams import GATEWAY
from services.gateway.access.usage import Origin
from services.gateway.calls.context import Gateway
from services.gateway.calls.public_addresses import shorten_wait
from services.gateway.calls.routing import JOB_TOOL, Route, away_notice
from services.lib.bus import Conflict, Step
from services.lib.bus.bus import OUTAGE_SEC
from services.lib.jobs import find_job, job_of, make_job
from services.lib.tools import Failed, Invalid, NotStarted, OutcomeUnknown, Refused, digest

BECOMES_JOB_SEC = 1
"""A call that lasts this long becomes a job, so that it can be found even if this gateway dies."""
BACKGROUND_SEC = 0.3
"""A background call waits this long, so that a refusal comes back in place of a job id."""
START_WITHIN_SEC = 30
MAX_WAIT_SEC = 600
SLACK_SEC = 3

NO_ANSWER = Failure("error", "Hawser's Redis stopped answering. Call again in a moment.")
NO_OUTCOME = Failure("unknown", "Outcome unknown: Hawser's Redis stopped answering. Check before you repeat this.")


class Client(msgspec.Struct):
    """The other end of one call."""

    origin: Origin = msgspec.field(default_factory=Origin)
    on_note: Callable[[Note], object] | None = None
    wants_progress: bool = False
    relay: dict[str, Any] = {}
    cancels_on_purpose: bool = True  # False where a lost connection looks the same as a cancellation


async def call_tool(gateway: Gateway, key: Key, name: str, args: dict[str, Any], client: Client) -> Reply:
    async def send() -> Reply:
        route = gateway.router.route(key, name, args)
        if unwrap := gateway.unwrappers.get(name):  # The tool only passes a call on to an MCP server.
            route = unwrap(gateway, key, route)
        if client.origin.via and route.spec.waits:
            route = Route(route.target, route.spec, shorten_wait(route.args))
        with gateway.usage.slot(key.id, route.target):
            return await _send_tool_call(gateway, key, route, client)

    return await _admit(gateway, key, name, args, client, send)


async def call_server(
    gateway: Gateway, key: Key, target: str, request: McpRequest, client: Client, seconds: float = 0
) -> Reply:
    """Sends an MCP request other than a tool call. It never becomes a job, since no client could fetch one."""
    patience = seconds or gateway.settings.now.gateway.patience_sec

    async def send() -> Reply:
        offer = gateway.catalogue.offers.get(target)
        if away := offer and away_notice(offer):
            raise NotStarted(away)
        call = gateway.bus.envelope(target, request, key.caller, patience)
        with gateway.usage.slot(key.id):
            reply = await _Dispatch(gateway, client, call, patience, may_become_job=False).run()
        return reply or Failure("unknown", f"{request.server or target} did not answer in time. Try again.")

    return await _admit(gateway, key, request.method, request.params, client, send)


async def _admit(
    gateway: Gateway, key: Key, name: str, args: dict[str, Any], client: Client, send: Callable[[], Awaitable[Reply]]
) -> Reply:
    """Every call passes here. One that is not sent gets a `refusal` record in place of `call` and `result`."""
    gateway.usage.count(key.id, client.origin)
    try:
        if gateway.pause.paused:
            raise Refused("The owner has paused this bridge. Nothing runs until they use `hawser resume`.")
        if why := gateway.keys.why_ended(key.id):
            raise Refused(f"This key {why}.")
        return await send()
    except Failed as error:
        await record_refusal(gateway, key, name, args, error, client.origin)
        return error.failure


async def record_refusal(
    gateway: Gateway, key: Key, name: str, args: dict[str, Any], error: Failed, origin: Origin | None = None
) -> None:
    fields = {"tool": name[:200], "args": args, "outcome": error.code, "data": origin and _audit_data(origin)}
    with suppress(Failed, TimeoutError):
        async with gateway.clock.timeout(1):
            await gateway.bus.record("refusal", key.caller, detail=str(error), **fields)


def _audit_data(origin: Origin) -> dict[str, str]:
    return {name: value for name, value in msgspec.structs.asdict(origin).items() if value}


async def _send_tool_call(gateway: Gateway, key: Key, route: Route, client: Client) -> Reply:
    settings = gateway.settings.now
    spec = route.spec
    patience = settings.gateway.patience_sec
    request = ToolCall(spec.name, route.args, patience, settings.approvals.ask_for, client.wants_progress, client.relay)
    # In a server's tool or a declared command, an argument of the same name means something else.
    controls = route.args if spec.definition is None and spec.grant != "tools" else {}
    if spec.waits:
        asked = controls.get("timeout_sec")
        patience = max(patience, min(asked, MAX_WAIT_SEC) if isinstance(asked, int | float) else 0) + SLACK_SEC
    request_id = controls.get("request_id")
    id = digest(key.id, request_id)[:20] if request_id else ""
    sealed = route.target == GATEWAY and "keys" in key.grants
    call = gateway.bus.envelope(route.target, request, key.caller, max(patience, START_WITHIN_SEC), id, sealed)
    dispatch = _Dispatch(
        gateway,
        client,
        call,
        patience,
        may_become_job=not spec.waits,
        read_only=spec.read_only,
        has_request_id=bool(request_id),
        background=bool(controls.get("background")),
    )
    if reply := await dispatch.run():
        return reply
    if not spec.waits:
        state = gateway.approvals.state_of(call.id) or "still running"
        return Text(f"{job_id(call.id)} is {state}. Call {JOB_TOOL} with this id to wait for it; don't send it again.")
    if gateway.leaving.done():
        again = f"{spec.name} {route.args.get('id', '')}".strip()
        return Text(f"Nothing yet, and the gateway is restarting. Call {again} again.")
    return Failure("not_started", f"{route.target} did not answer in time. Call again.")


@dataclass
class _Dispatch:
    """One call on its way. It raises `Failed` only where the call was not sent."""

    gateway: Gateway
    client: Client
    call: Envelope[Any]
    patience: float
    may_become_job: bool
    read_only: bool = False
    has_request_id: bool = False
    background: bool = False

    def __post_init__(self) -> None:
        self._bus = self.gateway.bus
        self._clock = self.gateway.clock
        self._patience_ends = self._clock.monotonic() + self.patience
        self._job_stored: asyncio.Future[None] = asyncio.Future()

    async def run(self) -> Reply | None:
        """Returns None if no reply came in time. The call is then a job, or else it has been stopped."""
        try:
            with self._bus.expecting(self.call, self._on_note) as future:
                async with self._clock.timeout(self.patience + SLACK_SEC):
                    if self.has_request_id or self.background:
                        reply = await self._run_as_job()
                    else:
                        reply = await self._run_direct(future)
        except TimeoutError, OutcomeUnknown:
            return NO_ANSWER if self.read_only else NO_OUTCOME
        except asyncio.CancelledError:
            may_come_back = self.has_request_id and not self.client.cancels_on_purpose
            if not (self.gateway.closing or may_come_back):
                self._halt("the client cancelled it")
            raise
        if reply is None and not self.may_become_job:
            self._halt("nobody waits for it any more")
        return reply

    async def _run_direct(self, future: asyncio.Future[Reply]) -> Reply | None:
        """Most calls end within a second, and Redis is spared a job's record for those."""
        await self._send(self._bus.step())
        if self.may_become_job:
            await self._clock.wait(min(BECOMES_JOB_SEC, self._seconds_left()), future)
            if not future.done():
                await self._wait_as_job(future)
        else:
            await self._clock.wait(self._seconds_left(), future, self.gateway.leaving)
        return future.result() if future.done() else None

    async def _wait_as_job(self, future: asyncio.Future[Reply]) -> None:
        """Makes a job of a call that is running.

        A reply that reaches Redis before the job's record is not stored, and only this process will ever hear it.
        It arrives ahead of the note `JobStored`. So the job's id is safe to hand out once that note has come.
        """
        step = self._bus.step()
        make_job(step, self.call)
        step.tell(self.call, JobStored())
        with suppress(Failed):  # The call may yet end in time.
            await self._bus.commit(step, self._seconds_left() + SLACK_SEC)
        await self._clock.wait(self._seconds_left(), future, self.gateway.leaving)
        await self._clock.wait(None, future, self._job_stored)
        if future.done():
            self._bus.spawn(self._store_if_missed(future.result()))

    async def _store_if_missed(self, reply: Reply) -> None:
        """The reply may be large, so this asks before it sends."""
        if not await self._bus.read("HEXISTS", self._bus.streams.stored(self.call.id), "reply"):
            step = self._bus.step()
            step.tell(msgspec.structs.replace(self.call, reply_to=""), reply, store=True)
            await self._bus.commit(step)

    async def _run_as_job(self) -> Reply | None:
        """The reply is read from the job's record, since an earlier request may have sent the call."""
        while True:
            with suppress(Conflict):
                await self._send_unless_sent()
                break
        seconds = BACKGROUND_SEC if self.background else self._seconds_left()
        ending = asyncio.create_task(await_job(self.gateway, self.call.id, seconds))
        try:
            await self._clock.wait(None, ending, self.gateway.leaving)
            return ending.result() if ending.done() else None
        except Failed:
            return None
        finally:
            ending.cancel()

    async def _send_unless_sent(self) -> None:
        step = self._bus.step()
        record = self._bus.streams.stored(self.call.id)
        job, reply = await find_job(self._bus, self.call.id) or (None, None)
        if not job:
            step.expect(0, "EXISTS", record)
        elif job.digest != job_of(self.call).digest:
            raise Invalid("This request_id was used for a different call. Use a new one for each new call.")
        elif reply and reply.outcome == "not_started":
            step.expect(encode(job), "HGET", record, "job")
            step.write("DEL", record)
            step.release(self.call.id)
        else:
            return
        await self._send(step, as_job=True)

    async def _send(self, step: Step, as_job: bool = False) -> None:
        step.begin(self.call, _audit_data(self.client.origin))
        if as_job:
            make_job(step, self.call)
        await self._bus.commit(step, min(self.patience, OUTAGE_SEC))

    def _on_note(self, note: Note) -> None:
        if isinstance(note, JobStored):
            self._job_stored.set_result(None)
        elif self.client.on_note:
            self.client.on_note(note)

    def _seconds_left(self) -> float:
        return max(0, self._patience_ends - self._clock.monotonic())

    def _halt(self, reason: str) -> None:
        step = self._bus.step()
        step.halt(reason, self.call.id)
        self._bus.spawn(self._bus.commit(step))


async def await_job(gateway: Gateway, call_id: str, seconds: float) -> Reply | None:
    """Returns the job's reply, or None if it has not ended in time."""
    news = asyncio.Event()
    deadline = gateway.clock.monotonic() + seconds
    with (
        gateway.bus.on(ReplyStored, lambda stored: news.set() if stored.id == call_id else None),
        gateway.bus.on(Resync, lambda _: news.set()),
        suppress(TimeoutError),
    ):
        while True:
            news.clear()
            _, reply = await find_job(gateway.bus, call_id) or (None, None)
            if reply:
                return reply
            async with gateway.clock.timeout(deadline - gateway.clock.monotonic()):
                await news.wait()
    return None
