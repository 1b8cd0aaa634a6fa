"""Reads the terms behind chosen output elements. One element may have billions, so they are read in parts."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._dtypes import Array

from ..arrays.tiling import LARGE_TILE, Box, Index, Load, Where, split
from ..cancellation import checkpoint
from ..numerics.sums import LONG_SUM, Sums, added, sums_of

_PART = 1 << 17  # The terms read at a time, over all elements, stay in the cache.

Order = tuple[int, ...]  # the term axes, outermost first
ReadTerms = Callable[[Index, Box], Array]


class Factors(NamedTuple):
    """Holds the operands of chosen elements' terms. Each is (element, *term axes), or broadcasts to that."""

    left: Array
    right: Array | None  # None if the terms are not products
    present: Array  # False where `left` stands for padding

    @property
    def terms(self) -> Array:
        return self.left if self.right is None else self.left * self.right


class Unit(NamedTuple):
    """Names a way to count a sum's terms, such as by channel."""

    noun: str
    order: Order  # in which each unit's terms follow one another
    size: int  # how many there are


class Terms(ABC):
    """Computes the float64 reference of an op whose elements are made of terms. A subclass is a frozen dataclass."""

    products: ClassVar[bool]  # Each term is a product, so the sum may run on tensor cores.
    x: Array  # the first input
    load: Load  # turns stored values into the float64 ones that are summed

    @property
    @abstractmethod
    def term_shape(self) -> Shape: ...

    @abstractmethod
    def factors(self, index: Index, part: Box | None = None) -> Factors:
        """Reads the operands of chosen elements. `part` slices the term axes; without it, all are read at once."""

    @abstractmethod
    def boxes(self, largest: int = LARGE_TILE) -> list[Box]:
        """Cuts the output into tiles of at most about `largest` elements."""

    @abstractmethod
    def sums(self, box: Box) -> Sums:
        """Computes a whole tile, by the quickest means that the op has."""

    def prepare(self) -> None:  # noqa: B027
        """Computes what all tiles share, before each thread would."""

    def bias_at(self, where: Where) -> Array | None:
        return None

    def divisor_at(self, where: Where) -> Array | None:
        return None

    @property
    def has_bias(self) -> bool:
        return False

    @property
    def has_divisor(self) -> bool:
        return False

    @property
    def term_nouns(self) -> tuple[str, str]:
        """Names a position along the first term axis, and one along all the others."""
        return "input channel", "tap"

    @property
    def units(self) -> list[Unit]:
        """Returns the ways in which a kernel may count the terms, and so lose some."""
        return [Unit("term", self.orders[0], self.term_count)]

    def changed(self, **fields: Any) -> Self:
        return cast(Self, replace(cast(Any, self), **fields))

    def of_magnitudes(self) -> Self:
        """Returns the same sums over the terms' absolute values."""
        return self.changed(load=lambda values: np.abs(self.load(values)))

    @property
    def term_count(self) -> int:
        return math.prod(self.term_shape)

    @property
    def is_long(self) -> bool:
        return self.term_count > LONG_SUM

    @property
    def all_terms(self) -> Box:
        return tuple(slice(0, size) for size in self.term_shape)

    @property
    def orders(self) -> list[Order]:
        """Returns the usual orders of a loop over the terms: as they are, and with the first axis innermost."""
        natural, (first, *rest) = tuple(range(len(self.term_shape))), self.term_shape
        return [natural, (*natural[1:], 0)] if first > 1 < math.prod(rest) else [natural]

    def terms(self, index: Index, part: Box | None = None) -> Array:
        return self.factors(index, part).terms

    def parts(self, index: Index, order: Order | None = None, most: int = _PART) -> Iterator[Box]:
        """Covers the terms with parts that follow one another in that order. A short sum is one part."""
        if not self.is_long:
            yield self.all_terms
            return
        order = order or self.orders[0]
        for part in split(tuple(self.term_shape[axis] for axis in order), min(most, _PART // len(index[0]) + 1024)):
            checkpoint()
            yield tuple(part[order.index(axis)] for axis in range(len(order)))

    def runs(self, index: Index, order: Order, most: int = _PART) -> Iterator[tuple[int, Array]]:
        """Yields the terms in that order as (element, term) arrays, each with the number of terms before it."""
        done = 0
        for part in self.parts(index, order, most):
            rows = self.terms(index, part).transpose(0, *(axis + 1 for axis in order)).reshape(len(index[0]), -1)
            yield done, rows
            done += rows.shape[1]

    def sums_at(self, index: Index, read: ReadTerms | None = None) -> Sums:
        """Returns the sums of chosen elements. `read` may give other terms in place of the right ones."""
        return functools.reduce(added, (sums_of((read or self.terms)(index, part)) for part in self.parts(index)))

    def running_totals(self, index: Index, order: Order, cuts: Array) -> Array:
        """Returns, for each of the sorted `cuts`, the sum of that many first terms, as (cut, element)."""
        totals, carried = np.zeros((len(cuts), len(index[0]))), np.zeros(len(index[0]))
        for done, rows in self.runs(index, order):
            first, stop = cuts.searchsorted((done, done + rows.shape[1]), "right")
            starts = np.append(0, cuts[first:stop] - done)
            running = carried + np.add.reduceat(rows, starts[starts < rows.shape[1]], axis=1).T.cumsum(axis=0)
            totals[first:stop], carried = running[: stop - first], running[-1]
        return totals
