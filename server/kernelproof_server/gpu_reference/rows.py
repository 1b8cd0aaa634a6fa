"""The host side of rows.cu."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from kernelproof._arguments import Shape
from kernelproof._cuda_tensors import CudaTensor
from kernelproof._dtypes import FLOAT64, DType
from kernelproof._tensors import TensorSpec

from ..cuda.accelerator import Accelerator
from ..cuda.program import ceil_div
from .launches import DTYPES, THREADS, Fields, NeedsCpu, blocks_for, data_fields, kernel_source, launch
from .slices import added_up, slice_length

_KINDS = ("sum", "powers", "squares", "max", "min")  # in the order of rows.cu
_MOST_AXES = 4
_OWN_TERMS = 16  # A thread takes at least this many of a row's terms, or merging would cost more than reading.
_CROWDING = 4  # Reading at the speed of memory takes this many times the blocks that arithmetic needs.

Axes = list[tuple[int, int]]  # the size and the stride of each, the innermost first


@dataclass(frozen=True, eq=False)
class StridedRows:
    gpu: Accelerator
    address: int
    dtype: DType
    rows: Axes
    terms: Axes

    @classmethod
    def of(cls, gpu: Accelerator, tensor: CudaTensor, shape: Shape, term_axes: Sequence[int]) -> "StridedRows":
        """Takes the part of the tensor that has this shape. Its other axes number the rows."""
        axes = list(zip(shape, tensor.strides, strict=True))
        rows = [axis for number, axis in enumerate(axes) if number not in term_axes]
        return cls(gpu, tensor.address, tensor.dtype, _merged(rows), _merged([axes[number] for number in term_axes]))

    def reduce(self, kind: str, results: Sequence[int], shifts: int = 0, shift_divisor: float = 1.0) -> None:
        """Writes each row's extreme, or its total and its norm, to those addresses. `shifts` is an address too."""
        gpu, count, length = self.gpu, _count(self.rows), _count(self.terms)
        along = count == 1 or abs(self.terms[0][1]) < abs(self.rows[0][1])
        lanes = min(1 << (ceil_div(length, _OWN_TERMS) - 1).bit_length(), THREADS) if along else 1
        blocks = ceil_div(count * lanes, THREADS)
        step = slice_length(gpu, ceil_div(blocks, _CROWDING), length, 4 * _OWN_TERMS * lanes)
        slices = ceil_div(length, step)

        def run(result: int, norm: int = 0) -> None:
            fields = (_KINDS.index(kind), lanes, step, shifts, float(shift_divisor), result, norm, 0, 0, 0)
            self._launch("reduce", slices * blocks, fields)

        if len(results) == 2 or slices == 1:
            with added_up(gpu, slices, count, results) as partial:
                run(*partial)
        else:
            extremes = gpu.allocate(TensorSpec((slices, count), FLOAT64))
            run(extremes.address)
            StridedRows.of(gpu, extremes, extremes.shape, [0]).reduce(kind, results)

    def check_indices(self, indices: CudaTensor, extremes: int, wrong_indices: int) -> None:
        """Sets the word at `wrong_indices` unless each of the dense indices points at its row's extreme."""
        fields = (0, 0, 0, 0, 0.0, extremes, 0, *data_fields(indices), wrong_indices)
        self._launch("point", blocks_for(self.gpu, _count(self.rows)), fields)

    def _launch(self, entry: str, blocks: int, fields: Fields) -> None:
        code = kernel_source("rows.cu", DTYPE=DTYPES.index(self.dtype), ONE_TERM_AXIS=int(len(self.terms) == 1))
        launch(self.gpu, code, entry, blocks, (self.address, *_fields(self.rows), *_fields(self.terms), *fields))


def _merged(axes: Axes) -> Axes:
    """Joins the axes that continue one another in memory, and puts the innermost first."""
    merged: Axes = []
    for size, stride in reversed(axes):
        if merged and stride == math.prod(merged[-1]):
            merged[-1] = merged[-1][0] * size, merged[-1][1]
        elif size > 1:
            merged.append((size, stride))
    if len(merged) > _MOST_AXES:
        raise NeedsCpu
    return merged or [(1, 0)]


def _count(axes: Axes) -> int:
    return math.prod(size for size, _ in axes)


def _fields(axes: Axes) -> Fields:
    sizes, strides = zip(*axes, *[(1, 0)] * (_MOST_AXES - len(axes)), strict=True)
    return _count(axes), len(axes), *sizes, *strides
