"""`/metrics`, in Prometheus's text format."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress

from fastapi import FastAPI, Request
from fastapi.responses import PlainTextResponse

from bus_schema.audit import AUDIT, DURATION_BOUNDS_MS, AuditCounts, CountAudit
from bus_schema.streams import machine_name
from services.gateway.calls.context import Gateway
from services.gateway.http.routes import key_of
from services.lib.bus import audit_feed
from services.lib.tools import Failed

ANSWER_SEC = 2
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

type Sample = tuple[dict[str, str], float]


def add_routes(app: FastAPI, gateway: Gateway) -> None:
    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics(request: Request) -> PlainTextResponse:
        """Calls, latency, stream lag and machines. Needs the grant `audit`."""
        key_of(request, "audit")
        offers = dict(gateway.catalogue.offers)
        counts = None
        with suppress(Failed):
            counts = await gateway.bus.call(AUDIT, CountAudit(), timeout=ANSWER_SEC)
        lag = await audit_feed.audit_lag(gateway.bus)
        lengths = await audit_feed.stream_lengths(gateway.bus, offers)
        pending: list[Sample] = [({"target": target}, length) for target, length in lengths.items()]
        machines = {machine_name(target): offer.presence for target, offer in offers.items() if offer.presence}
        online: list[Sample] = [({"machine": name}, presence.online) for name, presence in machines.items()]
        lines = itertools.chain(
            _counted(counts) if counts else (),
            _family("audit_up", "gauge", "Whether the audit worker answers.", [({}, counts is not None)]),
            _family("audit_lag_seconds", "gauge", "Age of the oldest record not known to be on disk.", [({}, lag)]),
            _family("stream_pending", "gauge", "Calls that a target has not answered yet.", pending),
            _family("machine_online", "gauge", "Whether a machine is connected.", online),
            _family("paused", "gauge", "Whether the owner has paused the bridge.", [({}, gateway.pause.paused)]),
        )
        return PlainTextResponse("\n".join(lines) + "\n", media_type="text/plain; version=0.0.4")


def _counted(counts: AuditCounts) -> Iterator[str]:
    calls = (({"tool": each.tool, "outcome": each.outcome}, each.count) for each in counts.calls)
    yield from _family("calls_total", "counter", "Calls that ended. One refused before routing has no tool.", calls)
    kinds = (({"kind": kind}, count) for kind, count in counts.records.items())
    yield from _family("audit_records_total", "counter", "Audit records written to disk.", kinds)
    yield from _family("call_duration_seconds", "histogram", "From a call's sending to its result.", ())
    bounds = [*(f"{bound / 1000:g}" for bound in DURATION_BOUNDS_MS), "+Inf"]
    for bound, count in zip(bounds, itertools.accumulate(counts.durations), strict=True):
        yield _sample("call_duration_seconds_bucket", {"le": bound}, count)
    yield _sample("call_duration_seconds_sum", {}, counts.duration_sum_ms / 1000)
    yield _sample("call_duration_seconds_count", {}, sum(counts.durations))


def _family(name: str, kind: str, meaning: str, samples: Iterable[Sample]) -> Iterator[str]:
    yield f"# HELP hawser_{name} {meaning}"
    yield f"# TYPE hawser_{name} {kind}"
    yield from (_sample(name, labels, value) for labels, value in samples)


def _sample(name: str, labels: dict[str, str], value: float) -> str:
    pairs = ",".join(f'{label}="{text.translate(_ESCAPES)}"' for label, text in labels.items())
    selector = "{" + pairs + "}" if pairs else ""
    return f"hawser_{name}{selector} {+value}"  # The plus makes a number of a bool.
