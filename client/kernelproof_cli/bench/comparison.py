"""A figure measured on the host, beside its baseline from the same run."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Comparison:
    group: str
    name: str
    ours: float
    baseline: float
    unit: str  # "s" or "bytes"
    baseline_name: str

    @property
    def advantage(self) -> float:
        return self.baseline / self.ours


def median_seconds(*works: Callable[[], object], repeats: int = 3) -> list[float]:
    """The runs alternate, so that a busy spell of the machine slows all alike."""
    rounds = [[_seconds(work) for work in works] for _ in range(repeats)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
