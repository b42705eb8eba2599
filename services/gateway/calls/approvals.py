"""Calls that wait for the owner: held in Redis, and sent on or ended exactly once."""

import asyncio
import logging
import math
from contextlib import suppress
from typing import Any

import msgspec

from bus_schema.approvals import (
    ALWAYS,
    Allowance,
    Approval,
    ApprovalList,
    ApprovalsChanged,
    Approve,
    Deny,
    ListApprovals,
)
from bus_schema.base import Caller, Envelope
from bus_schema.calls import Failure, Halt, Hold, Progress, Resync
from bus_schema.codec import decode_envelope, decode_message, encode
from bus_schema.streams import LOCAL, machine_name
from services.gateway.calls.approval_notices import announce_request
from services.gateway.calls.clock import Clock
from services.gateway.calls.pause import Pause
from services.lib.bus import Bus, Conflict, Delivery, Step
from services.lib.bus.bus import OUTAGE_SEC, decode_stored
from services.lib.bus.serving import halt_reason
from services.lib.config.live import LiveSettings
from services.lib.jobs import make_job
from services.lib.runtime.text import span
from services.lib.tools import Failed, Invalid, NotFound, Refused, Toolbox, digest

log = logging.getLogger(__name__)

MAX_WAITING_PER_KEY = 50
MAX_APPROVALS_PER_CALL = 8
MAX_ALLOWANCE_SEC = 30 * 86400
START_WITHIN_SEC = 60


class Approvals:
    def __init__(self, bus: Bus, settings: LiveSettings, pause: Pause, clock: Clock) -> None:
        self._bus = bus
        self._settings = settings
        self._pause = pause
        self._clock = clock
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
        self._bus.supervise(self._expire_forever())

    def state_of(self, call_id: str) -> str:
        """Says what a call waits for. The text is empty if it does not wait."""
        approval = next((each for each in self._known.waiting if each.call == call_id), None)
        return _waiting_text(approval) if approval else ""

    async def _load(self, patience: float = OUTAGE_SEC) -> ApprovalList:
        waiting, allowed = await asyncio.gather(
            *(self._bus.read("HVALS", key, patience=patience) for key in (self._waiting, self._allowed))
        )
        oldest_first = sorted(decode_stored(Approval, waiting), key=lambda each: each.asked)
        self._known = ApprovalList(oldest_first, list(decode_stored(Allowance, allowed)))
        return self._known

    async def _list(self, request: ListApprovals, call: Delivery) -> ApprovalList:
        known = await self._load()
        now = self._clock.now()
        return ApprovalList(
            [each for each in known.waiting if each.expires > now],
            [each for each in known.allowances if each.expires > now],
        )

    async def _hold(self, hold: Hold, delivery: Delivery) -> str:
        known = await self._load(patience=math.inf)
        call = decode_envelope(hold.call)
        need = hold.need
        step = delivery.step
        now = self._clock.now()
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
            lasting=need.lasting,
        )
        if need.digest in call.approved or len(call.approved) > MAX_APPROVALS_PER_CALL:
            step.end(call, Failure("error", "The call kept asking for approval, so it was ended. Send it again."))
        elif any(each.id == _allowance_id(approval) and each.expires > now for each in known.allowances):
            _resend(step, call, need.digest, now)
            _record(step, approval, "allowed", "the owner allows this kind of call for now")
        elif sum(each.key == approval.key for each in known.waiting) >= MAX_WAITING_PER_KEY:
            too_many = f"{MAX_WAITING_PER_KEY} calls of this key already wait for the owner. Wait for their answers."
            step.end(call, Failure("not_started", too_many))
        else:
            step.write("HSET", self._waiting, approval.id, encode(approval))
            step.write("HSET", self._held, approval.id, encode(hold))
            make_job(step, call)
            step.tell(call, Progress(0, message=_waiting_text(approval)))
            step.publish(ApprovalsChanged())
            _record(step, approval, "asked", need.reason)
            if await delivery.settle(ApprovalList()):  # Only the replica that commits may announce it.
                self._bus.spawn(announce_request(approval, self._settings.now.approvals))
        return ""

    async def _take(self, id: str, step: Step) -> tuple[Approval, Envelope[Any], str]:
        """Adds to `step` the removal of a waiting call, so that only one answer can count."""
        approval, held = await asyncio.gather(*(self._bus.read("HGET", key, id) for key in (self._waiting, self._held)))
        hold = decode_message(held) if held else None
        if not (approval and isinstance(hold, Hold)):
            raise NotFound(f"No request {id[:40]!r} is waiting: it was answered or ran out. See `hawser approvals`.")
        step.expect(approval, "HGET", self._waiting, id)
        step.write("HDEL", self._waiting, id)
        step.write("HDEL", self._held, id)
        step.publish(ApprovalsChanged())
        return msgspec.msgpack.decode(approval, type=Approval), decode_envelope(hold.call), hold.need.digest

    async def _approve(self, request: Approve, delivery: Delivery) -> str:
        if not 0 <= request.for_sec <= MAX_ALLOWANCE_SEC:
            raise Invalid(f"An allowance lasts at most {span(MAX_ALLOWANCE_SEC)}.")
        if self._pause.paused:
            raise Refused("The bridge is paused. Resume it first, with `hawser resume`.")
        step = delivery.step
        approval, call, agreed = await self._take(request.id, step)
        if approval.expires <= self._clock.now():
            raise Refused(f"Request {approval.id} ran out. The agent must send the call again.")
        said = f"Approved {approval.id}."
        if request.always:
            if not approval.lasting:
                raise Invalid(
                    f"No setting stands for request {approval.id}. Approve it without --always, or with --for."
                )
            call = msgspec.structs.replace(call, approved=(*call.approved, ALWAYS + agreed))
            said += f" As the call goes on, it saves {approval.lasting}."
        _resend(step, call, agreed, self._clock.now())
        if request.for_sec:
            until = self._clock.now() + request.for_sec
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

    async def _expire_forever(self) -> None:
        while True:
            self._news.clear()
            next_look = self._clock.now() + 1
            with suppress(Failed, Conflict):
                next_look = min(await self._expire(), self._clock.now() + 10)
            with suppress(TimeoutError):
                async with self._clock.timeout(max(next_look - self._clock.now(), 0.01)):
                    await self._news.wait()

    async def _expire(self) -> float:
        """Ends what ran out or was stopped, and returns when the next thing runs out."""
        known = await self._load()
        ends = [each.expires for each in known.allowances]
        for approval in known.waiting:
            try:
                await self._end_if_over(approval)
                ends.append(approval.expires)
            except NotFound:  # It was answered meanwhile.
                continue
            except ValueError as error:
                log.warning("request %s could not be ended: %s", approval.id, error)
        for allowance in known.allowances:
            if allowance.expires <= self._clock.now():
                step = self._bus.step()
                step.expect(encode(allowance), "HGET", self._allowed, allowance.id)
                step.write("HDEL", self._allowed, allowance.id)
                step.publish(ApprovalsChanged())
                await self._bus.commit(step)
        return min(ends, default=math.inf)

    async def _end_if_over(self, approval: Approval) -> None:
        step = self._bus.step()
        if reason := await halt_reason(self._bus, approval.call, approval.key):
            await self._end(approval.id, step, "stopped", Failure("stopped", f"Stopped before it ran: {reason}."))
        elif approval.expires <= self._clock.now():
            waited = span(approval.expires - approval.asked)
            denial = f"Denied: the owner did not answer in {waited}, so it never ran. Ask them, then send it again."
            await self._end(approval.id, step, "expired", Failure("refused", denial))
        else:
            return
        await self._bus.commit(step)


def _waiting_text(approval: Approval) -> str:
    reason = approval.reason.rstrip(".")
    return f"waiting for the owner's approval ({reason}); they can run `hawser approve {approval.id}`"


def _allowance_id(approval: Approval) -> str:
    return digest(approval.key, approval.machine, approval.tool, approval.kind)[:12]


def _resend(step: Step, call: Envelope[Any], agreed: str, now: float) -> None:
    step.send(msgspec.structs.replace(call, approved=(*call.approved, agreed), deadline=now + START_WITHIN_SEC))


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
