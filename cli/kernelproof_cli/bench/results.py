"""What the benchmark finds."""

import statistics
from dataclasses import dataclass

from kernelproof._report import Device


@dataclass(frozen=True)
class Row:
    group: str
    name: str
    problem: str
    kernel: str
    verdict: str
    # A kernel that does not pass is not timed.
    seconds: float | None = None
    peer_seconds: float | None = None
    speedup: float | None = None  # the peer's time over ours
    limited_by: str | None = None  # "bandwidth" or "flops"
    share_of_limit: float | None = None


@dataclass(frozen=True)
class Summary:
    group: str
    mean_speedup: float | None  # geometric, as is the mean share
    worst_speedup: float | None
    mean_share_of_limit: float


@dataclass(frozen=True)
class Results:
    device: Device
    peer: str | None
    limits: dict[str, float]  # "bandwidth" in bytes a second; an arithmetic's name in FLOP/s
    rows: list[Row]


def summarise(rows: list[Row]) -> list[Summary]:
    summaries = []
    for group in dict.fromkeys(row.group for row in rows if row.seconds):
        speedups = [row.speedup for row in rows if row.group == group and row.speedup]
        shares = [row.share_of_limit for row in rows if row.group == group and row.share_of_limit]
        mean = statistics.geometric_mean(speedups) if speedups else None
        summaries.append(Summary(group, mean, min(speedups, default=None), statistics.geometric_mean(shares)))
    return summaries
