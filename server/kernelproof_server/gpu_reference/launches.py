"""Launches the reference's kernels."""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._cuda_tensors import CudaTensor
from kernelproof._dtypes import FLOATS

from ..cuda.accelerator import Accelerator
from ..cuda.program import Launch, Record, Source, ceil_div, source

Fields = tuple[int | float, ...]

THREADS = 128
# These are in the order of DType in basics.cuh.
DTYPES = (*FLOATS, *(np.dtype(f"{kind}{size}") for size in (1, 2, 4, 8) for kind in "iu"), np.dtype(bool))
LARGE = 1 << 30  # Offsets below this, and the sum of two, fit 32 bits.
MOST_FIELDS = 512  # a kernel's arguments may take 4 KiB


class NeedsCpu(Exception):
    """The GPU reference cannot settle this problem, so the CPU's takes over."""


@functools.lru_cache(maxsize=1024)
def kernel_source(file: str, formula: str | None = None, **defines: int) -> Source:
    headers = None if formula is None else {"formula.cuh": formula}
    return source(file, headers, **defines)._replace(package="gpu_reference")


def op_source(folder: str, **defines: int) -> Source:
    """Returns the reference.cu in an op's folder. It may include the headers in kernels/."""
    return kernel_source(f"../../ops/{folder}/reference.cu", None, **defines)


def launch(gpu: Accelerator, code: Source, entry: str, blocks: int, fields: Fields) -> None:
    """Launches a kernel, passing it one struct of 8-byte fields."""
    if len(fields) > MOST_FIELDS:
        raise NeedsCpu
    gpu.launch(Launch(code, entry, blocks, THREADS, (Record(fields),)))


def blocks_for(gpu: Accelerator, count: int) -> int:
    """Returns the number of blocks for a kernel whose threads stride over `count` items."""
    return min(ceil_div(count, THREADS), 64 * gpu.target.multiprocessors)


@functools.lru_cache(maxsize=256)
def is_large(shape: Shape, strides: Shape) -> bool:
    """Returns whether a kernel needs 64 bits to count such a tensor's elements, or for their offsets."""
    span = sum((size - 1) * abs(stride) for size, stride in zip(shape, strides, strict=True))
    return max(span, math.prod(shape)) >= LARGE


def from_corner(tensor: CudaTensor, corner: Sequence[int]) -> CudaTensor:
    """Returns the tensor moved to start at that position of its first axes. Its shape stays as it was."""
    offset = sum(map(operator.mul, corner, tensor.strides))
    return replace(tensor, address=tensor.address + offset * tensor.dtype.itemsize) if offset else tensor


def data_fields(tensor: CudaTensor) -> Fields:
    return tensor.address, DTYPES.index(tensor.dtype)
