"""What is recorded of each call: Prometheus metrics, and a line in the log."""

import functools
import itertools
import logging
import time
import typing
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from kernelproof._errors import OUTCOMES
from kernelproof._report import Verdict

from .exchange import Exchange
from .gate import Gate
from .logs import log

_SECONDS = (0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 25, 100, 600)
_STATUSES = ("OK", "CANCELLED", *(outcome.status for outcome in OUTCOMES.values()))


class Metrics:
    def __init__(self, gate: Gate, rpcs: Iterable[str]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        calls = Counter("kernelproof_calls", "Finished calls.", ["rpc", "status"], registry=registry)
        seconds = Histogram(
            "kernelproof_call_seconds", "Time a call, queueing included.", ["rpc"], buckets=_SECONDS, registry=registry
        )
        self._calls, self._seconds = functools.cache(calls.labels), functools.cache(seconds.labels)
        self._verdicts = Counter(
            "kernelproof_verdicts", "Verdicts, by whose output was judged.", ["subject", "verdict"], registry=registry
        )
        self._stalled = Counter("kernelproof_stalled_calls", "Calls dropped for stalling.", registry=registry)
        for name, description, read in (
            ("calls_in_flight", "Admitted calls.", lambda: gate.calls),
            ("bytes_in_flight", "Tensors and working memory of the admitted calls.", lambda: gate.bytes),
            ("queued_calls", "Calls waiting to be admitted.", lambda: gate.queued),
        ):
            Gauge(f"kernelproof_{name}", description, registry=registry).set_function(read)
        # Prometheus sees no increase in a series that first appears at 1.
        for rpc, status in itertools.product(rpcs, _STATUSES):
            self._calls(rpc, status)
            self._seconds(rpc)
        for subject, verdict in itertools.product(("node", "caller"), typing.get_args(Verdict)):
            self._verdicts.labels(subject, verdict)

    def record(self, exchange: Exchange, status: str) -> None:
        seconds, facts = time.monotonic() - exchange.started, exchange.facts
        self._calls(exchange.rpc, status).inc()
        self._seconds(exchange.rpc).observe(seconds)
        if "verdict" in facts:
            self._verdicts.labels(facts["subject"], facts["verdict"]).inc()
        if exchange.stalled:
            self._stalled.inc()
            facts["stalled"] = True
        level = logging.INFO if status == "OK" else logging.WARNING
        if log.isEnabledFor(level):
            call = {"rpc": exchange.rpc, "status": status, "seconds": round(seconds, 6), "peer": exchange.peer}
            log.log(level, "call", extra={"facts": call | facts})
