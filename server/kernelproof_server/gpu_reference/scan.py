"""Launches the reference's kernels and scan.cu over an output, part by part."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._cuda_tensors import dense_strides
from kernelproof._dtypes import FLOAT64
from kernelproof._errors import DeviceError
from kernelproof._tensors import TensorSpec

from ..cancellation import checkpoint
from ..compare.error_map import BINS
from ..compare.summary import ULP_EDGES
from ..cuda.program import ceil_div
from .launches import DTYPES, THREADS, Fields, NeedsCpu, data_fields, kernel_source, launch
from .readings import BLOCK_FIELDS, Readings, grid_axes
from .reference import GpuReference
from .tape import Formula
from .views import View

_RANKS = (2, 4, 5, 8)  # others are padded, to compile less; the bins of more axes do not fit in shared memory
_BLOCKS_PER_MULTIPROCESSOR = 5  # as many as run at once
_WORD, _CODE = np.dtype(np.uint32), np.dtype(np.uint16)


def scan(reference: GpuReference, formula: Formula, values: View, keep_expected: bool) -> Readings:
    gpu, shape = values.gpu, values.shape
    if (rank := next((rank for rank in _RANKS if rank >= len(shape)), None)) is None:
        raise NeedsCpu
    most_blocks = _blocks(values.size, gpu.target.multiprocessors)
    # One copy brings back the peaks, the flag for wrong indices, and what the blocks report.
    flag, first_block = (BINS + rank) * BINS, (BINS + rank) * BINS + 2
    report = gpu.allocate(TensorSpec((first_block + 2 * most_blocks * BLOCK_FIELDS,), _WORD), 0)
    codes = gpu.allocate(TensorSpec(shape, _CODE))
    expected = gpu.allocate(TensorSpec(shape, FLOAT64)) if keep_expected else None
    results = (report.address + 4 * first_block, report.address, codes.address, expected.address if expected else 0)
    own = [view.broadcast_to(shape).tensor for view in reference.operands()]
    reported = []
    for first, stop, computed in reference.parts(report.address + 4 * flag):
        blocks, operands = _blocks(stop - first, gpu.target.multiprocessors), (values.tensor, *computed, *own)
        fields: list[int | float] = []
        for tensor in operands:
            fields += (*data_fields(tensor), *_padded(tensor.strides, rank, 0))
        fields += (first, stop, *_shape_fields(shape, rank, blocks), *results, *formula.constants)
        dtypes = sum(DTYPES.index(tensor.dtype) << 4 * slot for slot, tensor in enumerate(operands))
        checkpoint()
        launch(gpu, kernel_source("scan.cu", formula.text, RANK=rank, DTYPES=dtypes), "scan", blocks, tuple(fields))
        words = gpu.fetch(report)
        reported.append(words[first_block:].view(FLOAT64).reshape(-1, BLOCK_FIELDS)[:blocks])
    peaks, kept = words[:flag].reshape(-1, BINS), View(gpu, expected) if expected else None
    readings = Readings(np.concatenate(reported), peaks, not words[flag], View(gpu, codes), kept)
    if readings.tally.seen != values.size:
        raise DeviceError("reference: the GPU left part of its scan undone")
    return readings


def _blocks(elements: int, multiprocessors: int) -> int:
    """Returns how many blocks scan that many elements. Each block has at least one."""
    worthwhile = 3 + ceil_div(elements, 16 * THREADS)
    return min(ceil_div(elements, THREADS), worthwhile, _BLOCKS_PER_MULTIPROCESSOR * multiprocessors)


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
