"""Calls that wait for the owner: held in Redis, and sent on or ended exactly once."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from bus_schema.approvals import Allowance, Approval, ApprovalList, ApprovalsChanged, Approve, Deny, ListApprovals
from bus_schema.base import Caller, Envelope
from bus_schema.calls import Failure, Halt, Hold, Progress, Resync
from bus_schema.codec import decode_envelope, decode_message, encode
from bus_schema.streams import LOCAL, machine_name
from services.gateway.calls.approval_notices import announce_request
from services.lib.bus import Bus, Conflict, Delivery, Step
from services.lib.bus.serving import halted
from services.lib.config.live import LiveSettings
from services.lib.runtime.text import span
from services.lib.tools import Failed, Invalid, NotFound, Refused, Toolbox
from services.lib.tools.call import digest

MAX_WAITING_PER_KEY = 50
MAX_ALLOWANCE_SEC = 30 * 86400
START_WITHIN_SEC = 60


class Approvals:
    def __init__(self, bus: Bus, settings: LiveSettings, is_paused: Callable[[], bool]) -> None:
        self._bus, self._settings, self._is_paused = bus, settings, is_paused
        self._waiting, self._held, self._allowed = bus.key("approvals"), bus.key("held"), bus.key("allowances")
        self._known = ApprovalList()
        self._news = asyncio.Event()

    def install(self, toolbox: Toolbox) -> None:
        toolbox.on(Hold, self._hold)
        toolbox.on(Approve, self._approve)
        toolbox.on(Deny, self._deny)
        toolbox.on(ListApprovals, self._list)
        for kind in (ApprovalsChanged, Halt, Resync):
            self._bus.on(kind, lambda _: self._news.set())
        self._bus.spawn(self._keep_up())

    def state_of(self, call_id: str) -> str:
        """What to tell an agent whose call waits; empty if it does not."""
        approval = next((each for each in self._known.waiting if each.call == call_id), None)
        return _waiting_words(approval) if approval else ""

    async def _load(self) -> ApprovalList:
        waiting, allowed = await asyncio.gather(
            *(self._bus.read("HVALS", key) for key in (self._waiting, self._allowed))
        )
        self._known = ApprovalList(
            sorted((msgspec.msgpack.decode(each, type=Approval) for each in waiting), key=lambda each: each.asked),
            [msgspec.msgpack.decode(each, type=Allowance) for each in allowed],
        )
        return self._known

    async def _list(self, request: ListApprovals, call: Delivery) -> ApprovalList:
        known, now = await self._load(), time.time()
        return ApprovalList(
            [each for each in known.waiting if each.expires > now],
            [each for each in known.allowances if each.expires > now],
        )

    async def _hold(self, hold: Hold, delivery: Delivery) -> str:
        call, need, step, now = decode_envelope(hold.call), hold.need, delivery.step, time.time()
        approval = Approval(
            id=digest(call.id, need.digest)[:10],
            call=call.id,
            key=call.caller.key,
            label=call.caller.label,
            machine=machine_name(call.target) or LOCAL,
            tool=call.body.describe()[0],
            reason=need.reason,
            preview=need.preview,
            kind=need.kind,
            asked=now,
            expires=now + self._settings.now.approvals.timeout_sec,
        )
        while True:
            with suppress(Failed):  # A failure here would leave the held call without an end.
                known = await self._load()
                break
        if need.digest in call.approved or len(call.approved) > 8:
            step.end(call, Failure("error", "The call kept asking for approval, so it was ended. Send it again."))
        elif any(each.id == _allowance_id(approval) and each.expires > now for each in known.allowances):
            _send_on(step, call, need.digest)
            _record(step, approval, "allowed", "the owner allows this kind of call for now")
        elif sum(each.key == approval.key for each in known.waiting) >= MAX_WAITING_PER_KEY:
            too_many = f"{MAX_WAITING_PER_KEY} calls of this key already wait for the owner. Wait for their answers."
            step.end(call, Failure("not_started", too_many))
        else:
            step.write("HSET", self._waiting, approval.id, encode(approval))
            step.write("HSET", self._held, approval.id, encode(hold))
            step.keep(call)
            step.tell(call, Progress(0, message=_waiting_words(approval)))
            step.publish(ApprovalsChanged())
            _record(step, approval, "asked", need.reason)
            if await delivery.settle(ApprovalList()):
                self._bus.spawn(announce_request(approval, self._settings.now.approvals))
        return ""

    async def _take(self, id: str, step: Step) -> tuple[Approval, Envelope[Any], str]:
        """Adds to `step` the removal of a waiting call, so that only one answer can count."""
        approval, held = await asyncio.gather(*(self._bus.read("HGET", key, id) for key in (self._waiting, self._held)))
        if not (approval and held and isinstance(hold := decode_message(held), Hold)):
            raise NotFound(f"No request {id[:40]!r} is waiting: it was answered or ran out. See `hawser approvals`.")
        step.expect(approval, "HGET", self._waiting, id)
        step.write("HDEL", self._waiting, id)
        step.write("HDEL", self._held, id)
        step.publish(ApprovalsChanged())
        return msgspec.msgpack.decode(approval, type=Approval), decode_envelope(hold.call), hold.need.digest

    async def _approve(self, request: Approve, delivery: Delivery) -> str:
        if not 0 <= request.for_sec <= MAX_ALLOWANCE_SEC:
            raise Invalid(f"An allowance lasts at most {span(MAX_ALLOWANCE_SEC)}.")
        if self._is_paused():
            raise Refused("The bridge is paused. Resume it first, with `hawser resume`.")
        step = delivery.step
        approval, call, agreed = await self._take(request.id, step)
        if approval.expires <= time.time():
            raise Refused(f"Request {approval.id} ran out. The agent must send the call again.")
        _send_on(step, call, agreed)
        said = f"Approved {approval.id}."
        if request.for_sec:
            until = time.time() + request.for_sec
            allowance = Allowance(
                _allowance_id(approval), approval.key, approval.label, approval.machine, approval.kind, until
            )
            step.write("HSET", self._allowed, allowance.id, encode(allowance))
            said += (
                f" For {span(request.for_sec)}, {approval.label} may do this unasked on {approval.machine}: "
                f"{approval.kind}. Withdraw that with `hawser deny {allowance.id}`."
            )
        _record(step, approval, "approved", said)
        return said

    async def _deny(self, request: Deny, delivery: Delivery) -> str:
        step = delivery.step
        if await self._bus.read("HEXISTS", self._allowed, request.id):
            step.write("HDEL", self._allowed, request.id)
            step.publish(ApprovalsChanged())
            step.record("approval", delivery.caller, outcome="withdrawn", detail=f"allowance {request.id}")
            return f"Withdrew allowance {request.id}."
        reason = f" Their reason: {request.reason[:2000]}" if request.reason else " Ask them what to do instead."
        await self._end(request.id, step, "denied", Failure("refused", f"The owner denied this call.{reason}"))
        return f"Denied {request.id}."

    async def _end(self, id: str, step: Step, outcome: str, failure: Failure) -> None:
        approval, call, _ = await self._take(id, step)
        _record(step, approval, outcome, failure.message)
        step.end(call, failure)

    async def _keep_up(self) -> None:
        """Ends what ran out or was stopped."""
        while True:
            self._news.clear()
            next_look = 1.0
            with suppress(Failed, Conflict):
                known = await self._load()
                for approval in known.waiting:
                    await self._end_if_over(approval)
                for allowance in [each for each in known.allowances if each.expires <= time.time()]:
                    step = self._bus.step()
                    step.expect(encode(allowance), "HGET", self._allowed, allowance.id)
                    step.write("HDEL", self._allowed, allowance.id)
                    step.publish(ApprovalsChanged())
                    await self._bus.commit(step)
                ends = [each.expires for each in known.waiting] + [each.expires for each in known.allowances]
                next_look = min(min(ends, default=math.inf) - time.time(), 10)
            with suppress(TimeoutError):
                async with asyncio.timeout(max(next_look, 0.01)):
                    await self._news.wait()

    async def _end_if_over(self, approval: Approval) -> None:
        step = self._bus.step()
        if reason := await halted(self._bus, approval.call, approval.key):
            await self._end(approval.id, step, "stopped", Failure("stopped", f"Stopped before it ran: {reason}."))
        elif approval.expires <= time.time():
            waited = span(approval.expires - approval.asked)
            denial = f"Denied: the owner did not answer in {waited}, so it never ran. Ask them, then send it again."
            await self._end(approval.id, step, "expired", Failure("refused", denial))
        else:
            return
        await self._bus.commit(step)


def _waiting_words(approval: Approval) -> str:
    return (
        f"waiting for the owner's approval ({approval.reason.rstrip('.')}); they can run `hawser approve {approval.id}`"
    )


def _allowance_id(approval: Approval) -> str:
    return digest(approval.key, approval.machine, approval.tool, approval.kind)[:12]


def _send_on(step: Step, call: Envelope[Any], agreed: str) -> None:
    step.send(msgspec.structs.replace(call, approved=(*call.approved, agreed), deadline=time.time() + START_WITHIN_SEC))


def _record(step: Step, approval: Approval, outcome: str, detail: str) -> None:
    step.record(
        "approval",
        Caller(approval.key, approval.label),
        call=approval.call,
        tool=approval.tool,
        outcome=outcome,
        detail=detail,
        data={"id": approval.id},
    )
