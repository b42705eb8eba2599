"""`get_job`, `stop_job` and `send_job_input`. A job belongs to its key."""

from contextlib import suppress
from typing import Annotated

from bus_schema.base import Reply
from bus_schema.calls import Job, JobOutput, ReadOutput, SendInput, job_id
from bus_schema.streams import machine_name
from services.gateway.calls.context import Gateway
from services.gateway.calls.dispatch import MAX_WAIT_SEC, await_job
from services.gateway.calls.routing import away_notice
from services.lib.bus import Delivery
from services.lib.bus.serving import INTERRUPTED
from services.lib.jobs import find_job, recent_jobs
from services.lib.runtime.text import span
from services.lib.tools import Args, Call, Failed, Invalid, NotFound, Part, about, bind, tool

LISTED = 20
TAIL_BYTES = 2000
OUTPUT_SEC = 2
STOP_SEC = 8


class GetJob(Args):
    id: Annotated[str, about("Omit to list your jobs")] = ""
    offset: Annotated[int | None, about("Read a command's whole output from this byte, without waiting")] = None
    timeout_sec: Annotated[float, about("How long to wait; 0 just looks", ge=0)] | None = None


@tool("", read_only=True, waits=True)
async def get_job(args: GetJob, call: Call, gateway: Gateway) -> Reply | str:
    """Waits for a call that returned a job id, and gives its result, or its latest output if it still runs."""
    if not args.id:
        jobs = await recent_jobs(gateway.bus, call.caller.key, 10 * LISTED)
        jobs.sort(key=lambda each: each[1] is not None)
        lines = [f"{_state(gateway, job, reply)}: {job.tool} {job.title}" for job, reply in jobs[:LISTED]]
        return "\n".join(lines) or "This key has no jobs."
    job, reply = await _own_job(gateway, call, args.id)
    wait = args.timeout_sec
    if wait is None and args.offset is None:
        wait = call.envelope.body.patience
    if reply is None and wait:
        reply = await await_job(gateway, job.id, min(wait, MAX_WAIT_SEC))
    if args.offset is not None:
        with suppress(NotFound):
            return _page(await _output(gateway, call, job, args.offset), _state(gateway, job, reply), reply is None)
    if reply is not None:
        return reply
    state = f"{_state(gateway, job, None)}. Call get_job again to wait"
    if not gateway.approvals.state_of(job.id):
        with suppress(Failed):
            tail = await _output(gateway, call, job, -TAIL_BYTES)
            if tail.size:
                return f"{tail.text}\n[{state}; offset=0 reads all {tail.size} bytes so far.]"
    return f"{state}."


class StopJob(Args):
    id: str


@tool("", destructive=True, idempotent=True, waits=True)
async def stop_job(args: StopJob, call: Call, gateway: Gateway) -> str:
    """Stops a job and every process that it started."""
    job, reply = await _own_job(gateway, call, args.id)
    if reply is None:
        step = gateway.bus.step()
        step.halt("stop_job was called", job.id)
        await gateway.bus.commit(step)
        reply = await await_job(gateway, job.id, min(STOP_SEC, call.envelope.body.patience))
    if reply is None:
        return f"{job_id(job.id)} will stop as soon as {job.target} hears of it."
    return f"{job_id(job.id)} has ended.\n{reply.render()}"


class SendJobInput(Args):
    id: str
    text: Annotated[str, about("End a line with \\n; empty closes the input", max_length=1 << 20)]


@tool("shell", destructive=True)
async def send_job_input(args: SendJobInput, call: Delivery, gateway: Gateway) -> Reply:
    """Writes to the standard input of a command that was started with background."""
    if call.again:
        return INTERRUPTED
    job, reply = await _own_job(gateway, call, args.id)
    if reply is not None:
        raise Invalid(f"{job_id(job.id)} has ended, so it takes no input. get_job gives its result.")
    return await gateway.bus.call(job.target, SendInput(job.id, args.text), call.caller)


async def _own_job(gateway: Gateway, call: Call, id: str) -> tuple[Job, Reply | None]:
    found = await find_job(gateway.bus, id.strip().removeprefix("job_"))
    if not found or found[0].key != call.caller.key:
        raise NotFound(f"This key has no job {id[:40]!r}. Ended jobs are kept a day; get_job without id lists them.")
    return found


async def _output(gateway: Gateway, call: Call, job: Job, offset: int) -> JobOutput:
    if not machine_name(job.target):
        raise NotFound("Only commands have output.")
    return await gateway.bus.call(job.target, ReadOutput(job.id, offset), call.caller, OUTPUT_SEC)


def _page(output: JobOutput, state: str, running: bool) -> str:
    if output.next_offset < output.size or running:
        return f"{output.text}\n[{state}; {output.size} bytes; go on with offset={output.next_offset}]"
    return f"{output.text}\n[{state}; end of its output]"


def _state(gateway: Gateway, job: Job, reply: Reply | None) -> str:
    if reply is not None:
        return f"{job_id(job.id)} has ended ({reply.outcome})"
    offer = gateway.catalogue.offers.get(job.target)
    if away := offer and away_notice(offer):
        return f"{job_id(job.id)} has no result yet. {away.rstrip('.')}"
    state = gateway.approvals.state_of(job.id) or f"still running after {span(gateway.clock.now() - job.sent)}"
    return f"{job_id(job.id)} is {state}"


def install(gateway: Gateway) -> None:
    gateway.toolbox.put("jobs", Part(bind(gateway, get_job, stop_job, send_job_input)))
