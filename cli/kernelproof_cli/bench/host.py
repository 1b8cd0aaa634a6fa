"""The measurements that are timed on the host."""

from kernelproof._problem import Problem
from kernelproof._progress import progress_bar

from ..ops import workloads_for
from .comparison import Comparison
from .footprint import measure_memory, measure_startup
from .problems import grouped_problems, with_batch
from .verdicts import measure_verdicts
from .wire import measure_wire

_REFERENCES = {"verify": "cpu", "verify-gpu": "gpu"}


def measure_host(names: list[str], shrink: int) -> list[Comparison]:
    by_op: dict[str, list[Problem]] = {}
    for group, problem in grouped_problems():
        if group in workloads_for(problem.op).VERIFIED_GROUPS:
            by_op.setdefault(group, []).append(with_batch(problem, 1 / shrink))
    rows = []
    if references := [reference for name, reference in _REFERENCES.items() if name in names]:
        with progress_bar("Verifying", sum(map(len, by_op.values()))) as advance:
            for group, problems in by_op.items():
                for problem in problems:
                    rows += measure_verdicts(group, problem, references)
                    advance()
        rows.sort(key=lambda row: row.group.startswith("verify-gpu"))
    if "memory" in names:
        rows += [row for group, problems in by_op.items() for row in measure_memory(f"memory {group}", problems[0])]
    if "wire" in names:
        rows += measure_wire()
    if "startup" in names:
        rows.append(measure_startup())
    return rows
