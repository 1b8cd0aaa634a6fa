"""What is recorded of each call: Prometheus metrics, and a line in the log."""

import functools
import logging
import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from .exchange import Exchange
from .gate import Gate
from .logs import log

_SECONDS = (0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 25, 100, 600)


class Metrics:
    def __init__(self, gate: Gate) -> None:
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
            ("bytes_in_flight", "Bytes of the admitted calls' tensors.", lambda: gate.bytes),
            ("queued_calls", "Calls waiting to be admitted.", lambda: gate.queued),
        ):
            Gauge(f"kernelproof_{name}", description, registry=registry).set_function(read)

    def record(self, exchange: Exchange, status: str) -> None:
        seconds, facts = time.monotonic() - exchange.started, exchange.facts
        self._calls(exchange.rpc, status).inc()
        self._seconds(exchange.rpc).observe(seconds)
        if "verdict" in facts:
            self._verdicts.labels("node" if facts["kernel"] else "caller", facts["verdict"]).inc()
        if exchange.stalled:
            self._stalled.inc()
            facts["stalled"] = True
        level = logging.INFO if status == "OK" else logging.WARNING
        if log.isEnabledFor(level):
            call = {"rpc": exchange.rpc, "status": status, "seconds": round(seconds, 6), "peer": exchange.peer}
            log.log(level, "call", extra={"facts": call | facts})
