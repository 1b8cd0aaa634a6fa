"""Launches TopK's GPU reference, reference.cu, which proves a kernel's indices right and selects nothing itself."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from kernelproof._dtypes import FLOAT64, Array
from kernelproof._ops import TopK
from kernelproof._tensors import TensorSpec

from ...arrays.halves import sortable
from ...arrays.picking import same, spread
from ...arrays.tiling import Index, Where, positions
from ...cuda.program import ceil_div
from ...families.expectation import Expectation
from ...families.selection import KnownValues
from ...gpu_reference.cross_check import disagreement
from ...gpu_reference.launches import blocks_for, data_fields, launch, op_source
from ...gpu_reference.reference import GpuReference, Part
from ...numerics.arithmetic import Arithmetic
from ...numerics.interval import Interval
from .choice import ranked

_RIVALS = 1024  # the cells of a TopK's row that its chosen ones are held against


class TopKOnGpu(GpuReference):
    def supported(self) -> bool:
        return self.indices is not None

    def expect(self, arithmetic: Arithmetic) -> KnownValues:
        pointed = _Pointed(self.rules.input(0), cast(Array, self.indices), self.rules.signature.op.axis)
        return KnownValues(self.rules.shape, arithmetic, pointed)

    def recomputed(self, expectation: Expectation, index: Index) -> Interval:
        values = _checked_values(self.rules.signature.op, self.rules.input(0), cast(Array, self.indices), index)
        return KnownValues(values.shape, expectation.arithmetic, values).interval((np.arange(len(values)),))

    def parts(self, wrong_indices: int) -> Iterator[Part]:
        assert self.indices is not None
        gpu, op = self.gpu, self.rules.signature.op
        x, indices = gpu.dense(self.input(0).tensor), gpu.dense(self.indices.tensor)
        outer, length, inner = math.prod(x.shape[: op.axis]), x.shape[op.axis], math.prod(x.shape[op.axis + 1 :])
        chosen, cells = outer * op.k * inner, outer * length * inner
        pointed = gpu.allocate(TensorSpec(indices.shape, FLOAT64), 0)
        taken = gpu.allocate(TensorSpec((ceil_div(cells, 32),), np.dtype(np.uint32)), 0)
        weakest = gpu.allocate(TensorSpec((outer * inner,), np.dtype(np.uint64)), 0xFF)
        fields = (
            *(*data_fields(x), *data_fields(indices), outer, length, op.k, inner, op.largest, op.sorted),
            *(pointed.address, taken.address, weakest.address, wrong_indices),
        )
        launch(gpu, op_source("topk"), "chosen", blocks_for(gpu, chosen), fields)
        launch(gpu, op_source("topk"), "left_out", blocks_for(gpu, cells), fields)
        yield Part(0, chosen, (pointed,))


@dataclass(frozen=True, eq=False)
class _Pointed:
    """Reads x[indices] of a TopK, only where it is asked for."""

    x: Array
    indices: Array
    axis: int

    def __getitem__(self, where: Where) -> Array:
        cells = [positions(where, axis) for axis in range(len(where))]
        cells[self.axis] = self.indices[where].astype(np.intp)
        return np.asarray(self.x[tuple(cells)])


def _checked_values(op: TopK, x: Array, indices: Array, index: Index) -> Array:
    """Returns x[indices] at `index`, and raises if the GPU wrongly accepted the indices in the last element's row."""

    def with_row(along: Array, in_row: Array) -> Index:
        more = [in_row if axis == op.axis else part[-1:].repeat(len(in_row)) for axis, part in enumerate(index)]
        return tuple(
            np.concatenate([along if axis == op.axis else index[axis], part]) for axis, part in enumerate(more)
        )

    count, length = len(index[0]), x.shape[op.axis]
    cells = indices[with_row(index[op.axis], np.arange(op.k))].astype(np.intp)
    chosen, rivals = np.sort(cells[count:]), spread(length, _RIVALS)
    if cells.min() >= 0 and cells.max() < length and (chosen[1:] != chosen[:-1]).all():
        rivals = rivals[chosen.take(chosen.searchsorted(rivals), mode="clip") != rivals]
        values = x[with_row(cells[:count], np.concatenate([cells[count:], rivals]))]
        row = sortable(values[count:])
        if same(row[: op.k] if op.sorted else ranked(row[: op.k], op.largest), ranked(row, op.largest)[: op.k]).all():
            return np.asarray(values[:count])
    raise disagreement(f"only the GPU's accepts the indices in the row of {[int(part[-1]) for part in index]}")
