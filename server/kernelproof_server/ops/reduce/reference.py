"""Reduce in float64, or exactly for integers and extremes."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._dtypes import INT64, Array

from ...arrays.halves import sortable
from ...arrays.tiling import LARGE_TILE, TILE, Box, Index, Load, Where, extent, split, widen
from ...cancellation import checkpoint
from ...families.selection import SelectedTerms
from ...families.terms import Factors
from ...numerics.formats import is_float
from ...numerics.sums import Sums, added, sums_of

_ADJACENT = 256  # Where neighbouring outputs have neighbouring terms, a tile has this many, to use whole cache lines.


@dataclass(frozen=True, eq=False)
class ReduceReference(SelectedTerms):
    products = False

    x: Array
    kind: str
    axes: tuple[int, ...]
    shape: Shape  # This is the output's, in which a scalar has one axis.
    load: Load = widen  # Integers are left as they are.

    @property
    def term_shape(self) -> Shape:
        return tuple(self.x.shape[axis] for axis in self.axes) or (1,)

    @cached_property
    def cells(self) -> Array:
        """A view of x with the output's axes first, and the terms' after them."""
        kept = [axis for axis in range(self.x.ndim) if axis not in self.axes]
        return self.x.transpose((*kept, *self.axes)).reshape(*self.shape, *self.term_shape)

    def boxes(self, largest: int = LARGE_TILE) -> list[Box]:
        least = 1 if self.x.ndim - 1 in self.axes else _ADJACENT
        return split(self.shape, max(min(largest // max(self.term_count, 1), TILE), least))

    def factors(self, index: Index, part: Box | None = None) -> Factors:
        where: Any = (*index, *(part or self.all_terms))
        cells = self.cells[where]
        return Factors(self.load(cells) if is_float(cells.dtype) else cells, None, np.ones((1,) * cells.ndim, bool))

    def sums(self, box: Box) -> Sums:
        zeros = np.zeros(math.prod(extent(box)))
        sums = functools.reduce(added, (sums_of(self.load(rows)) for rows in self.rows(box)), Sums(zeros, zeros))
        return Sums(*(each.reshape(extent(box)) for each in sums))

    def integer_sums(self, box: Box) -> Array:
        """They wrap around as int64 does, so every order gives the same."""
        zeros = np.zeros(math.prod(extent(box)), INT64)
        return sum((rows.sum(axis=1, dtype=INT64) for rows in self.rows(box)), zeros).reshape(extent(box))

    def selected(self, box: Box) -> Array:
        best = np.column_stack([self.select(sortable(rows)) for rows in self.rows(box)])
        return self.select(best).astype(self.x.dtype).reshape(extent(box))

    def select(self, terms: Array) -> Array:
        """NaN wins."""
        rows = terms.reshape(len(terms), -1)
        return np.asarray(rows.max(axis=1) if self.largest else rows.min(axis=1))

    @property
    def largest(self) -> bool:
        return self.kind in ("max", "argmax")

    @property
    def has_divisor(self) -> bool:
        return self.kind == "mean"

    def divisor_at(self, where: Where) -> Array | None:
        return np.array(float(self.term_count)) if self.has_divisor else None

    def rows(self, box: Box) -> Iterator[Array]:
        """Yields a tile's terms in row-major order and in the dtype of x, a part at a time, as (element, term)."""
        count = math.prod(extent(box))
        for part in split(self.term_shape, max(2 * TILE // count, 1)):
            checkpoint()
            yield self.cells[(*box, *part)].reshape(count, -1)
