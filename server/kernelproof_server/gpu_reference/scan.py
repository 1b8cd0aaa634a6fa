"""Launches the reference's kernels and scan.cu over an output, part by part."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._cuda_tensors import CudaTensor, dense_strides
from kernelproof._dtypes import FLOAT64, Array
from kernelproof._errors import DeviceError
from kernelproof._tensors import TensorSpec

from ..cancellation import checkpoint
from ..compare.error_map import BINS
from ..compare.sampled_tests import SAMPLED_SUMS
from ..compare.summary import ULP_EDGES
from ..cuda.program import ceil_div
from . import reference as limits
from .launches import DTYPES, THREADS, Fields, NeedsCpu, data_fields, kernel_source, launch
from .readings import BLOCK_FIELDS, Readings, grid_axes
from .reference import GpuReference, Part
from .tape import Formula
from .views import View

_RANKS = (2, 4, 5, 8)  # others are padded, to compile less; the bins of more axes do not fit in shared memory
_BLOCKS_PER_MULTIPROCESSOR = 4  # as many as run at once
_ROUNDS = 8  # A thread takes at least this many elements, since a block's report costs as much.
_LARGE = 1 << 30  # Offsets below this, and the sum of two, fit 32 bits.
_WORD = np.dtype(np.uint32)


def scan(
    reference: GpuReference,
    formula: Formula,
    values: View,
    picks: Sequence[int] = (),
    codes: Array | None = None,
    expected: Array | None = None,
) -> Readings:
    """Reads the operands at the flat offsets `picks` too, and fills the host arrays `codes` and `expected`."""
    gpu, shape = values.gpu, values.shape
    if (rank := next((rank for rank in _RANKS if rank >= len(shape)), None)) is None:
        raise NeedsCpu
    # One copy brings back the peaks, the flag for wrong indices, the picks, and the first block's report.
    flag = (BINS + rank) * BINS
    first_pick = flag + 2
    first_block = first_pick + 2 * len(picks) * formula.operands
    most_blocks = _blocks(values.size, gpu.target.multiprocessors)
    report = gpu.allocate(TensorSpec((first_block + 2 * most_blocks * BLOCK_FIELDS,), _WORD), 0)
    blocks_at = report.address + 4 * first_block
    results = (blocks_at, report.address, report.address + 4 * first_pick, *_padded(picks, SAMPLED_SUMS, -1))
    own = [view.broadcast_to(shape).tensor for view in reference.operands()]
    hosts, reporting = (codes, expected), 0
    parts = reference.parts(report.address + 4 * flag)
    for number, (first, stop, computed) in enumerate(_cut(parts, _LARGE if codes is expected is None else limits.PART)):
        blocks, operands = _blocks(stop - first, gpu.target.multiprocessors), (values.tensor, *computed, *own)
        kept = [None if host is None else gpu.allocate(TensorSpec((stop - first,), host.dtype)) for host in hosts]
        fields: list[int | float] = [first, stop, number, reporting, *(each.address if each else 0 for each in kept)]
        for tensor in operands:
            fields += (*data_fields(tensor), *_padded(tensor.strides, rank, 0))
        fields += (*_shape_fields(shape, rank, blocks), *results, *formula.constants)
        if not number:
            dtypes = sum(DTYPES.index(tensor.dtype) << 4 * slot for slot, tensor in enumerate(operands))
            large = values.size >= _LARGE or any(_span(shape, tensor.strides) >= _LARGE for tensor in operands)
            code = kernel_source("scan.cu", formula.text, RANK=rank, DTYPES=dtypes, LARGE=int(large))
        checkpoint()
        launch(gpu, code, "scan", blocks, tuple(fields))
        reporting = max(reporting, blocks)
        for host, found in zip(hosts, kept, strict=True):
            if host is not None and found is not None:
                host.reshape(-1)[first:stop] = gpu.fetch(found, pinned=True)
    if reporting > 1:
        launch(gpu, kernel_source("merge.cu"), "merge", 1, (blocks_at, reporting))
    words = gpu.fetch(CudaTensor(report.device, report.address, (first_block + 2 * BLOCK_FIELDS,), (1,), _WORD, report))
    picked = words[first_pick:first_block].view(FLOAT64).reshape(-1, formula.operands)
    readings = Readings(
        shape, words[first_block:].view(FLOAT64), words[:flag].reshape(-1, BINS), picked, not words[flag]
    )
    if readings.tally.seen != values.size:
        raise DeviceError("reference: the GPU left part of its scan undone")
    return readings


def _cut(parts: Iterator[Part], most: int) -> Iterator[Part]:
    for first, stop, operands in parts:
        for start in range(first, stop, most):
            yield Part(start, min(start + most, stop), operands)


def _blocks(elements: int, multiprocessors: int) -> int:
    return min(ceil_div(elements, _ROUNDS * THREADS), _BLOCKS_PER_MULTIPROCESSOR * multiprocessors)


@lru_cache(maxsize=256)
def _span(shape: Shape, strides: Shape) -> int:
    return sum((size - 1) * abs(stride) for size, stride in zip(shape, strides, strict=True))


@lru_cache(maxsize=256)
def _shape_fields(shape: Shape, rank: int, blocks: int) -> Fields:
    stride = [blocks * THREADS // step % size for size, step in zip(shape, dense_strides(shape), strict=True)]
    scales = [ceil_div(BINS << 64, size) if size > BINS else 0 for size in shape]
    rows, columns = grid_axes(shape)
    return (
        *(*_padded(shape, rank, 1), *_padded(stride, rank, 0)),
        *_padded([scale - (scale >> 63 << 64) for scale in scales], rank, 0),
        *(1 if axis == columns else BINS * (axis == rows) for axis in range(rank)),
        *map(float, ULP_EDGES),
    )


def _padded(values: Sequence[int], length: int, filler: int) -> tuple[int, ...]:
    return (*values, *[filler] * (length - len(values)))
