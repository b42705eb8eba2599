"""Takes one tool call from a key to a result, a clear error or a job id, within the caller's patience."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from bus_schema.base import Envelope, Note, Reply
from bus_schema.calls import Failure, Text, ToolCall, job_id
from bus_schema.codec import encode
from bus_schema.keys import Key, Secret
from services.gateway.access.usage import Origin
from services.gateway.calls.context import Gateway
from services.gateway.calls.public_addresses import shorten_wait
from services.gateway.calls.routing import JOB_TOOL, Route
from services.lib.bus import Conflict
from services.lib.bus.jobs import await_job, find_job, job_key
from services.lib.bus.step import job_of
from services.lib.secrets.sealing import seal
from services.lib.tools import Failed, Invalid, NotStarted, OutcomeUnknown, Refused
from services.lib.tools.call import digest

BECOMES_JOB_SEC = 1
"""A call that lasts this long is kept, so that it can be found even if this gateway dies."""
BACKGROUND_SEC = 0.3
"""Long enough for a refusal to come back in place of a job id."""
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
    gateway.usage.count(key.id, client.origin)
    origin = {field: value for field, value in msgspec.structs.asdict(client.origin).items() if value}
    try:
        if gateway.pause.paused:
            raise Refused("The owner has paused this bridge. Nothing runs until they use `hawser resume`.")
        if why := gateway.keys.why_ended(key):
            raise Refused(f"This key {why}.")
        route = gateway.router.route(key, name, args)
        if unwrap := gateway.unwrappers.get(name):
            route = unwrap(key, route)
        if client.origin.via and route.spec.waits:
            route = Route(route.target, route.spec, shorten_wait(route.args))
        with gateway.usage.slot(key.id, route.target):
            return await _Flight(gateway, key, route, client, origin).run()
    except Failed as error:
        with suppress(Failed, TimeoutError):
            async with asyncio.timeout(SLACK_SEC / 3):
                fields = {"tool": name[:200], "args": args, "outcome": error.code, "data": origin}
                await gateway.bus.record("refusal", key.caller, detail=str(error), **fields)
        return error.failure


class _Flight:
    """Raises `Failed` only where the call was not sent. After that, its `result` record tells how it ended."""

    def __init__(self, gateway: Gateway, key: Key, route: Route, client: Client, origin: dict[str, str]) -> None:
        self._gateway, self._bus, self._client, self._origin = gateway, gateway.bus, client, origin
        settings, self._spec = gateway.settings.now, route.spec
        controls = route.args if route.spec.definition is None and route.spec.grant != "tools" else {}
        self._request_id, self._background = controls.get("request_id"), controls.get("background")
        patience = self._patience = settings.gateway.patience_sec
        if route.spec.waits:
            self._patience = max(patience, min(controls.get("timeout_sec", 0), MAX_WAIT_SEC)) + SLACK_SEC
        request = ToolCall(
            route.spec.name, route.args, patience, settings.approvals.ask_for, client.wants_progress, client.relay
        )
        id = digest(key.id, self._request_id)[:20] if self._request_id else ""
        self._call = self._bus.envelope(route.target, request, key.caller, max(self._patience, START_WITHIN_SEC), id)
        self._began = time.monotonic()

    async def run(self) -> Reply:
        kept = self._request_id or self._background
        try:
            with self._bus.expecting(self._call, self._client.on_note) as future:
                async with asyncio.timeout(self._patience + SLACK_SEC):
                    reply = await (self._run_kept() if kept else self._run_plain(future))
        except TimeoutError, OutcomeUnknown:
            return NO_ANSWER if self._spec.read_only else NO_OUTCOME
        except asyncio.CancelledError:
            if not self._gateway.closing and (self._client.cancels_on_purpose or not self._request_id):
                self._halt("the client cancelled it")
            raise
        if reply is not None:
            return reply
        if self._spec.waits:
            self._halt("nobody waits for it any more")
            if self._gateway.leaving.done():
                again = f"{self._spec.name} {self._call.body.args.get('id', '')}".strip()
                return Text(f"Nothing yet, and the gateway is restarting. Call {again} again.")
            return NotStarted(f"{self._call.target} did not answer in time. Call again.").failure
        return Text(self._hand_over())

    async def _run_plain(self, future: asyncio.Future[Reply]) -> Reply | None:
        bus, call = self._bus, self._call
        step = bus.step()
        step.begin(call, self._origin)
        await bus.commit(step, min(self._patience, 10))
        if self._spec.waits:
            await self._wait(future, self._left())
        else:
            await asyncio.wait([future], timeout=min(BECOMES_JOB_SEC, self._left()))
        if future.done() or self._spec.waits:
            return future.result() if future.done() else None
        step, receipt = bus.step(), msgspec.structs.replace(call, id=f"{call.id}.kept")
        step.keep(call)
        step.tell(receipt, Text(""))
        with bus.expecting(receipt) as kept:
            with suppress(Failed):  # The call is on its way, and may yet end in time.
                await bus.commit(step, self._left() + SLACK_SEC)
            await self._wait(future, self._left())
            # An id is handed out only once its job is stored, and any reply that came before that has been heard.
            await asyncio.wait([future, kept], return_when=asyncio.FIRST_COMPLETED)
        if not future.done():
            return None
        bus.spawn(self._keep_if_missed(future.result()))
        return future.result()

    async def _keep_if_missed(self, reply: Reply) -> None:
        """The reply may have passed the job's record on its way here. It may be large, so ask before sending it."""
        bus, call = self._bus, self._call
        if not await bus.read("HEXISTS", job_key(bus, call.id), "reply"):
            step, kept = bus.step(), seal(reply, call.seal_to) if isinstance(reply, Secret) else reply
            step.keep_reply(call.id, encode(Envelope(kept)))
            await bus.commit(step)

    async def _run_kept(self) -> Reply | None:
        while True:
            with suppress(Conflict):
                await self._send_once()
                break
        seconds = BACKGROUND_SEC if self._background else self._left()
        ending = asyncio.ensure_future(await_job(self._bus, self._call.id, seconds))
        try:
            await self._wait(ending)
            with suppress(Failed):
                return ending.result() if ending.done() else None
        finally:
            ending.cancel()
        return None

    async def _wait(self, future: asyncio.Future[Any], seconds: float | None = None) -> None:
        await asyncio.wait([future, self._gateway.leaving], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)

    async def _send_once(self) -> None:
        bus, call = self._bus, self._call
        step, record = bus.step(), job_key(bus, call.id)
        if not (earlier := await find_job(bus, call.id)):
            step.expect(0, "EXISTS", record)
        elif earlier[0].digest != job_of(call).digest:
            raise Invalid("This request_id was used for a different call. Use a new one for each new call.")
        elif earlier[1] and earlier[1].outcome == "not_started":
            step.expect(encode(earlier[0]), "HGET", record, "job")
            step.write("DEL", record)
            step.release(call.id)
        else:
            return
        step.begin(call, self._origin)
        step.keep(call)
        await bus.commit(step, min(self._patience, 10))

    def _left(self) -> float:
        return max(0, self._began + self._patience - time.monotonic())

    def _halt(self, reason: str) -> None:
        step = self._bus.step()
        step.halt(reason, self._call.id)
        self._bus.spawn(self._bus.commit(step))

    def _hand_over(self) -> str:
        state = self._gateway.approvals.state_of(self._call.id) or "still running"
        return f"{job_id(self._call.id)} is {state}. Call {JOB_TOOL} with this id to wait for it; don't send it again."
