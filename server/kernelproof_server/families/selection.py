"""Expects exact values of an op that only selects cells of its input."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from kernelproof._dtypes import Array

from ..arrays.tiling import LARGE_TILE, Box, Index, Where, is_box
from ..numerics.formats import is_float
from ..numerics.interval import Interval
from .expectation import LEAN_TILE_BYTES, TILE_BYTES, Expectation
from .terms import ReadTerms, Terms
from .tile import ExactTile, Tile, exact_interval


class SelectedTerms(Terms):
    """Describes an op in which each element is one of its terms, such as the largest."""

    @abstractmethod
    def selected(self, box: Box) -> Array:
        """Returns a tile's results in the input's dtype."""

    @abstractmethod
    def select(self, terms: Array) -> Array:
        """Picks one from each element's terms."""

    def selected_at(self, index: Index, read: ReadTerms | None = None) -> Array:
        """Returns the results of chosen elements. `read` may give other terms in place of the right ones."""
        by_part = [self.select((read or self.terms)(index, part)) for part in self.parts(index)]
        return self.select(np.column_stack(by_part))


@dataclass(frozen=True, eq=False)
class Selection(Expectation):
    """Expects exact values, so any error is seen, unless the output's type is too narrow for the input's."""


@dataclass(frozen=True, eq=False)
class TermSelection(Selection):
    reference: SelectedTerms

    @property
    def term_count(self) -> int:
        return self.reference.term_count

    def boxes(self, largest: int = LARGE_TILE) -> list[Box]:
        return self.reference.boxes(largest)

    def tile(self, box: Box) -> Tile:
        return ExactTile(self.reference.selected(box)) if self._usual_arithmetic else super().tile(box)

    @property
    def bytes_per_element(self) -> int:
        return LEAN_TILE_BYTES if self._usual_arithmetic and self.reference.x.itemsize < 8 else TILE_BYTES

    @property
    def input_bytes(self) -> int:
        return self.reference.x.nbytes

    def _interval(self, where: Where) -> Interval:
        if is_box(where):
            return exact_interval(self.reference.selected(where))
        return self.interval_of_terms(cast(Index, where), self.reference.terms)

    def interval_of_terms(self, index: Index, read: ReadTerms) -> Interval:
        return Interval.exactly(self.values_of_terms(index, read))

    def values_of_terms(self, index: Index, read: ReadTerms) -> Array:
        return self.reference.selected_at(index, read)


@dataclass(frozen=True, eq=False)
class KnownValues(Selection):
    expected: Any  # an array, or anything that is indexed like one

    def tile(self, box: Box) -> Tile:
        return ExactTile(self.expected[box]) if self._usual_arithmetic else super().tile(box)

    def _interval(self, where: Where) -> Interval:
        values = self.expected[where]
        return Interval.exactly(self.arithmetic.load(values) if is_float(values.dtype) else values)
