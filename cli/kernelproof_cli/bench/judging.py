"""The verdict on each problem's kernel, which comes before its timing."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import cupy

from kernelproof import Matmul
from kernelproof._call import Call
from kernelproof._criteria import Criteria
from kernelproof._cuda_tensors import CudaTensor
from kernelproof._dtypes import Array
from kernelproof._problem import Problem
from kernelproof._progress import progress_bar
from kernelproof._quantized import map_parts
from kernelproof._signature import Signature
from kernelproof._tensors import Tensor
from kernelproof_server.backend import Backend, carry_on
from kernelproof_server.cores import usable_cores
from kernelproof_server.cuda.gpu import Gpu
from kernelproof_server.engine import Engine

_COPIES = 4  # A problem's scratch and its reference's need less than this many times its tensors.
_SAMPLED_ROWS = 256  # This is about how many are judged, and no fewer than the tallest tile has.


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
    """Kernels give the same bits in every run, so this holds for the timed runs too."""
    if _can_be_sampled(problem.signature):
        return _verdict_of_sample(gpu, problem)
    call = Call(problem.op, problem.inputs, problem.out_dtype, f"cuda:{gpu.index}")
    return Engine().verify(call, None, Criteria(reference="gpu")).verdict


def _can_be_sampled(signature: Signature[Any]) -> bool:
    """Whether it is a quantised product, which only the CPU can judge, whose rows depend on those of x alone."""
    if not signature.quantized or not isinstance(signature.op, Matmul) or signature.op.transpose_x:
        return False
    are_matrices = [len(spec.shape) for spec in signature.inputs if spec] == [2, 2]
    return are_matrices and all(part.spec.size == 1 for part in signature.parameters)


def _verdict_of_sample(gpu: Gpu, problem: Problem) -> str:
    """Runs the whole problem, and judges evenly spaced rows. An odd step falls on every place within a tile."""
    rows = problem.signature.input(0).shape[0]
    step = rows // _SAMPLED_ROWS | 1

    def sample(matrix: CudaTensor) -> Array:
        shape, strides = (len(range(0, rows, step)), matrix.shape[1]), (matrix.strides[0] * step, 1)
        return gpu.fetch(replace(matrix, shape=shape, strides=strides))

    def fetched(name: str, part: Tensor) -> Array:
        return (sample if name == "x" else gpu.fetch)(gpu.place(part))

    with gpu.stream():
        [output] = gpu.compute(problem.signature, problem.tensors, carry_on).outputs
        inputs = tuple(map_parts(fetched, name, operand) for name, operand in zip("xw", problem.inputs, strict=False))
        actual = (sample(output),)
    return Engine().verify(Call(problem.op, inputs, problem.out_dtype), actual, Criteria(reference="cpu")).verdict
