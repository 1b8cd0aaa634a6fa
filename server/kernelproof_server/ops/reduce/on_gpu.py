"""Launches Reduce's GPU reference, which is gpu_reference's rows.cu."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from kernelproof._cuda_tensors import CudaTensor
from kernelproof._dtypes import Array
from kernelproof._ops.reduce import ADDING_KINDS

from ...arrays.tiling import Index, extent
from ...families.expectation import Expectation
from ...families.selection import KnownValues
from ...gpu_reference.cross_check import disagreement
from ...gpu_reference.launches import from_corner
from ...gpu_reference.reference import GpuReference, Part
from ...gpu_reference.rows import StridedRows
from ...gpu_reference.views import View
from ...numerics.arithmetic import Arithmetic
from ...numerics.interval import Interval
from .indices import are_right
from .reference import ReduceReference
from .rules import IntegerSumRules, ReduceRules


@dataclass(frozen=True, eq=False)
class _GivenIndices(KnownValues):
    """Expects the kernel's own indices, which the GPU proves right."""

    terms: int

    @property
    def term_count(self) -> int:
        return self.terms


class ReduceOnGpu(GpuReference):
    def supported(self) -> bool:
        return not isinstance(self.rules, IntegerSumRules)  # float64 does not hold every such sum.

    def expect(self, arithmetic: Arithmetic) -> Expectation:
        if self.indices is None:
            return super().expect(arithmetic)
        given = np.broadcast_to(cast(Array, self.indices), self.rules.shape)
        return _GivenIndices(self.rules.shape, arithmetic, given, self._terms.term_count)

    def recomputed(self, expectation: Expectation, index: Index) -> Interval:
        interval = expectation.interval(index)
        if self.indices is not None and not are_right(self._terms, index, interval.value):
            raise disagreement("only the GPU's accepts the indices")
        return interval

    def parts(self, wrong_indices: int) -> Iterator[Part]:
        gpu, terms, shape = self.gpu, self._terms, self.rules.shape
        cells: CudaTensor = cast(View, terms.cells).tensor
        kind = "sum" if terms.kind in ADDING_KINDS else "max" if terms.largest else "min"
        further = self._divisor() if terms.has_divisor else ()
        indices = None if self.indices is None else gpu.dense(self.indices.broadcast_to(shape).tensor)
        for box, results, part in self.pieces(2 if kind == "sum" else 1):
            corner, sizes = [side.start for side in box], (*extent(box), *terms.term_shape)
            rows = StridedRows.of(gpu, from_corner(cells, corner), sizes, range(len(shape), len(sizes)))
            rows.reduce(kind, results)
            if indices is None:
                yield part._replace(operands=part.operands + further)
            else:
                rows.check_indices(from_corner(indices, corner), results[0], wrong_indices)
                yield part._replace(operands=(indices,))

    @property
    def _terms(self) -> ReduceReference:
        return cast(ReduceRules, self.rules).reference

    def _divisor(self) -> tuple[CudaTensor]:
        count = self.gpu.place(np.array([float(self._terms.term_count)]))
        return (View(self.gpu, count).broadcast_to(self.rules.shape).tensor,)
