"""The verdict on each problem's kernel, which comes before its timing."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import cupy
import numpy as np

from kernelproof import LayerNorm, Reduce, RMSNorm, Softmax
from kernelproof._call import Call
from kernelproof._criteria import Criteria
from kernelproof._cuda_tensors import CudaTensor
from kernelproof._dtypes import Array
from kernelproof._problem import Problem
from kernelproof._progress import progress_bar
from kernelproof._signature import Signature
from kernelproof_server.backend import Backend, carry_on
from kernelproof_server.cores import usable_cores
from kernelproof_server.cuda.gpu import Gpu
from kernelproof_server.engine import Engine

_COPIES = 4  # A problem's scratch and its reference's need less than this many times its tensors.
_SAMPLED_VALUES = 1 << 18  # The CPU's reference takes a tenth of a second over this many.


def verdicts_of(gpu: Backend, problems: Sequence[Problem]) -> list[str]:
    """Most of the time goes to compiling, so as many are judged at once as the cores and the GPU's memory allow."""
    assert isinstance(gpu, Gpu)
    with gpu.stream():
        free_bytes, _ = cupy.cuda.runtime.memGetInfo()
    largest = _COPIES * max(problem.signature.nbytes for problem in problems)
    verdicts = []
    with (
        ThreadPoolExecutor(max(min(usable_cores(), free_bytes // largest), 1)) as pool,
        progress_bar("Verifying", len(problems)) as advance,
    ):
        for verdict in pool.map(partial(_verdict_of, gpu), problems):
            verdicts.append(verdict)
            advance()
    with gpu.stream():
        cupy.get_default_memory_pool().free_all_blocks()  # Each stream has kept its own, and the peer needs room.
    return verdicts


def _verdict_of(gpu: Gpu, problem: Problem) -> str:
    """The data stays on the GPU. Kernels give the same bits in every run, so this holds for the timed runs too."""
    if _is_by_rows(problem.signature):
        return _verdict_of_sample(gpu, problem)
    call = Call(problem.op, problem.inputs, problem.out_dtype, f"cuda:{gpu.index}")
    return Engine().verify(call, None, Criteria(reference="gpu")).verdict


def _is_by_rows(signature: Signature[Any]) -> bool:
    """Whether the op has no GPU reference, and takes each row of a matrix on its own."""
    op = signature.op
    is_row_op = isinstance(op, Softmax | LayerNorm | RMSNorm | Reduce)
    return is_row_op and len(signature.input(0).shape) == 2 and getattr(op, "axis", 1) in (1, (1,))


def _verdict_of_sample(gpu: Gpu, problem: Problem) -> str:
    """Runs the whole problem, and judges rows from its start, its middle and its end."""
    rows, length = problem.signature.input(0).shape
    count = min(max(_SAMPLED_VALUES // (3 * length), 1), rows)

    def sample(tensor: CudaTensor) -> Array:
        part, pitch = replace(tensor, shape=(count, *tensor.shape[1:])), tensor.strides[0] * tensor.dtype.itemsize
        firsts = (0, (rows - count) // 2, rows - count)
        return np.concatenate([gpu.fetch(replace(part, address=part.address + first * pitch)) for first in firsts])

    with gpu.stream():
        x, *others = problem.tensors
        assert x is not None
        placed = gpu.place(x)
        [output] = gpu.compute(problem.signature, [placed, *others], carry_on).outputs
        call, actual = Call(problem.op, (sample(placed), *others), problem.out_dtype), (sample(output),)
    return Engine().verify(call, actual, Criteria(reference="cpu")).verdict
