"""A figure measured on the host, beside its baseline from the same run."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kernelproof import InvalidArgument, Unavailable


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


def torch_for(group: str, on_gpu: bool) -> Any:
    """Imports PyTorch, which is the group's baseline."""
    try:
        import torch
    except ImportError:
        raise InvalidArgument(f"GROUPS: {group} is measured beside PyTorch, which is not installed") from None
    if on_gpu and not torch.cuda.is_available():
        raise Unavailable(f"GROUPS: {group} needs a GPU, and PyTorch with CUDA")
    return torch


def median_seconds(*works: Callable[[], object], repeats: int = 3, calls: int = 1) -> list[float]:
    """The works take turns of `calls` runs, so that a busy spell of the machine slows all alike."""
    rounds = [[statistics.median(_seconds(work) for _ in range(calls)) for work in works] for _ in range(repeats)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
