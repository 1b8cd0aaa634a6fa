"""How Verify's memory and time grow with the tensors, and how soon the command answers."""

import subprocess
import sys
import time
import tracemalloc
from collections.abc import Iterator
from functools import partial

import kernelproof as kp
from kernelproof._problem import Problem
from kernelproof_server.inputs import host_inputs

from .comparison import Comparison, median_seconds
from .problems import with_batch

GROWTH = 10
_ALLOWANCE = 512 << 20


def measure_memory(group: str, problem: Problem) -> Iterator[Comparison]:
    small_seconds, _, _ = _verify(with_batch(problem, 1 / GROWTH))
    seconds, peak, tensors = _verify(with_batch(with_batch(problem, 1 / GROWTH), GROWTH))
    yield Comparison(group, f"{problem.name}: peak", peak, 2 * tensors + _ALLOWANCE, "bytes", "2 x tensors + 512 MiB")
    yield Comparison(group, f"{problem.name}: time", seconds, GROWTH * small_seconds, "s", "10 x a tenth of the batch")


def measure_startup() -> Comparison:
    commands = (["-m", "kernelproof_cli", "--help"], ["-c", "import numpy"])
    runs = [partial(subprocess.run, [sys.executable, *words], check=True, capture_output=True) for words in commands]
    ours, baseline = median_seconds(*runs, repeats=7)
    return Comparison("startup", "kernelproof --help", ours, baseline, "s", "import numpy")


def _verify(problem: Problem) -> tuple[float, int, int]:
    """Seconds; the peak of bytes held, tensors included; and the tensors' bytes."""
    client, signature = kp.Client("local"), problem.signature
    inputs = host_inputs(problem.tensors)
    verify = partial(client.verify, problem.op, *inputs, actual=client.run(problem.op, *inputs))
    tracemalloc.start()
    try:
        verify()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    start = time.perf_counter()
    verify()
    return time.perf_counter() - start, signature.nbytes + peak, signature.nbytes
