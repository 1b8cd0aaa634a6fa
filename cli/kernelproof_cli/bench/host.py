"""The measurements that are timed on the host."""

import itertools
import operator
from collections.abc import Iterator

from kernelproof import Elementwise
from kernelproof._problem import Problem
from kernelproof._progress import progress_bar

from ..fills import filled
from ..ops import workloads_for
from .calls import measure_calls
from .comparison import Comparison
from .footprint import measure_memory, measure_startup
from .problems import grouped_problems, with_batch
from .verdicts import DEVICES, measure_verdict
from .wire import measure_wire

# These would take a CPU minutes.
_ONLY_ON_GPU = ("matmul-bfloat16", "softmax", "layer-norm", "rms-norm", "reduce")
_SMALL = filled("relu of 1,024 floats", Elementwise("relu(a)"), [(1024,)], "float32")


def measure_host(names: list[str], shrink: int) -> list[Comparison]:
    problems = [(group, with_batch(problem, 1 / shrink)) for group, problem in grouped_problems()]
    verified = [(group, problem) for group, problem in problems if group in workloads_for(problem.op).VERIFIED_GROUPS]
    on_gpu = [*verified, *(pair for pair in problems if pair[0] in _ONLY_ON_GPU), ("small", _SMALL)]
    rows = measure_calls() if "run" in names else []
    for name, device in DEVICES.items():
        if name in names:
            rows += _measure_verdicts(name, on_gpu if device == "cuda" else verified)
    if "memory" in names:
        for group, in_group in itertools.groupby(verified, operator.itemgetter(0)):
            rows += measure_memory(f"memory {group}", next(in_group)[1])
    if "wire" in names:
        rows += measure_wire()
    if "startup" in names:
        rows.append(measure_startup())
    return rows


def _measure_verdicts(name: str, problems: list[tuple[str, Problem]]) -> Iterator[Comparison]:
    with progress_bar("Verifying", len(problems)) as advance:
        for group, problem in problems:
            yield measure_verdict(name, group, problem)
            advance()
