"""Finds the cells of x and w behind chosen terms, by running the op's own reference on the cells' numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kernelproof._dtypes import Array

from ...arrays.tiling import Box, Index
from ...families.terms import Terms
from .operand import Operand


class TermCells(NamedTuple):
    """Holds indices into x and into w, each as (element, *term axes)."""

    x: Index
    w: Index
    present: Array  # This is False where x's cell stands for padding.


@dataclass(eq=False)
class Cells:
    operands: Sequence[Operand]
    reference_on: Callable[[Sequence[Array]], Terms]
    _last: tuple[Index, Box, TermCells] | None = field(default=None, init=False)  # Every hypothesis reads one probe.

    def at(self, index: Index, part: Box) -> TermCells:
        if (last := self._last) is None or last[0] is not index or last[1] != part:
            left, right, present = self._numbered.factors(index, part)
            x, w = map(_cells, (left, right), self.operands)
            self._last = last = index, part, TermCells(x, w, present)
        return last[2]

    def scales_of_sums(self, index: Index) -> Array:
        """Returns the product of all the scales of each sum's first term."""
        x, w, present = self.at(index, self._numbered.all_terms)
        first = np.broadcast_to(present, x[0].shape).reshape(len(index[0]), -1).argmax(axis=1)
        scales = np.broadcast_to(self.operands[0].scale_at(x) * self.operands[1].scale_at(w), x[0].shape)
        return np.asarray(scales.reshape(len(first), -1)[np.arange(len(first)), first])

    @cached_property
    def _numbered(self) -> Terms:
        arrays = [operand.data for operand in self.operands]
        return self.reference_on(
            [np.arange(each.size, dtype=np.min_scalar_type(each.size)).reshape(each.shape) for each in arrays]
        )


def _cells(numbers: Any, operand: Operand) -> Index:
    # NumPy 2.4 unravels a large array wrongly if its last axis has one element, so this one is made flat.
    flat = np.unravel_index(np.asarray(numbers, np.intp).reshape(-1), operand.data.shape)
    return tuple(axis.reshape(numbers.shape) for axis in flat)
