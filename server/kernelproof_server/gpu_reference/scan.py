"""Launches the reference's kernels and scan.cu over an output, part by part."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from kernelproof._arguments import Shape
from kernelproof._cuda_tensors import CudaTensor, dense_strides
from kernelproof._dtypes import Array
from kernelproof._errors import DeviceError
from kernelproof._tensors import TensorSpec

from ..cancellation import checkpoint
from ..compare.error_map import BINS
from ..compare.sampled_tests import SAMPLED_SUMS
from ..compare.summary import ULP_EDGES
from ..cuda.program import Source, ceil_div
from . import reference as limits
from .launches import DTYPES, LARGE, THREADS, Fields, NeedsCpu, data_fields, is_large, kernel_source, launch
from .readings import BLIND, TALLY_FIELDS, Readings, ScanMemory, blind_offsets, grid_axes
from .reference import GpuReference, Part
from .tape import Formula
from .views import View

_RANKS = (2, 4, 5, 8)  # others are padded, to compile less; the bins of more axes do not fit in shared memory
_BLOCKS_PER_MULTIPROCESSOR = 4  # as many as run at once
_SPARE_BLOCKS = 8  # This much room is left for the kernels that fetch what the CPU reads meanwhile.
_ROUNDS = 8  # A thread takes at least this many elements, since a block's report costs as much.


def scan(
    reference: GpuReference,
    formula: Formula,
    values: View,
    picks: Sequence[int] = (),
    codes: Array | None = None,
    expected: Array | None = None,
    meanwhile: Callable[[], None] | None = None,
) -> Readings:
    """Reads the operands at the flat offsets `picks` too, and fills the host arrays `codes` and `expected`.

    The CPU runs `meanwhile` while the GPU scans. That may read the inputs and the output through their views.
    """
    gpu, shape = values.gpu, values.shape
    if (rank := next((rank for rank in _RANKS if rank >= len(shape)), None)) is None:
        raise NeedsCpu
    gpu.wait()  # The tensors must be there for `meanwhile` too.
    most_blocks = _blocks(values.size, gpu.target.multiprocessors)
    report = ScanMemory(gpu, shape, rank, (len(picks), formula.operands), most_blocks)
    results = (*report.addresses, *_padded(picks, SAMPLED_SUMS, -1))
    results += _padded(blind_offsets(values.size).tolist(), BLIND, -1)
    own = [view.broadcast_to(shape).tensor for view in reference.operands()]
    hosts, reporting = (codes, expected), 0
    most = LARGE if codes is None and expected is None else limits.PART
    for first, stop, computed in _cut(reference.parts(report.wrong_indices), most):
        blocks, operands = _blocks(stop - first, gpu.target.multiprocessors), (values.tensor, *computed, *own)
        kept = [None if host is None else gpu.allocate(TensorSpec((stop - first,), host.dtype)) for host in hosts]
        fields: list[int | float] = [first, stop, reporting, *(each.address if each else 0 for each in kept)]
        for tensor in operands:
            fields += (*data_fields(tensor), *_padded(tensor.strides, rank, 0))
        fields += (*_shape_fields(shape, rank, blocks), *results, *formula.constants)
        checkpoint()
        launch(gpu, _source(formula, shape, rank, operands), "scan", blocks, tuple(fields))
        reporting = max(reporting, blocks)
        for host, found in zip(hosts, kept, strict=True):
            if host is not None and found is not None:
                host.reshape(-1)[first:stop] = gpu.fetch(found, pinned=True)
    if reporting > 1:
        launch(gpu, kernel_source("merge.cu"), "merge", TALLY_FIELDS + 1, (report.addresses.blocks, reporting))
    if meanwhile:
        with gpu.aside():
            meanwhile()
            _ = reference.rules.weaknesses  # A pass reports these, and finding them reads the inputs.
    if (readings := report.read()).tally.seen != values.size:
        raise DeviceError("reference: the GPU left part of its scan undone")
    return readings


def _source(formula: Formula, shape: Shape, rank: int, operands: Sequence[CudaTensor]) -> Source:
    dtypes = sum(DTYPES.index(tensor.dtype) << 4 * slot for slot, tensor in enumerate(operands))
    large = any(is_large(shape, tensor.strides) for tensor in operands)
    return kernel_source("scan.cu", formula.text, RANK=rank, DTYPES=dtypes, LARGE=int(large))


def _cut(parts: Iterator[Part], most: int) -> Iterator[Part]:
    for first, stop, operands in parts:
        for start in range(first, stop, most):
            yield Part(start, min(start + most, stop), operands)


def _blocks(elements: int, multiprocessors: int) -> int:
    resident = max(_BLOCKS_PER_MULTIPROCESSOR * multiprocessors - _SPARE_BLOCKS, _BLOCKS_PER_MULTIPROCESSOR)
    return min(ceil_div(elements, _ROUNDS * THREADS), resident)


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
