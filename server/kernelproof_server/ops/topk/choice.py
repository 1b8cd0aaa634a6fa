"""Checks the indices of TopK by their properties, so that any choice among ties is accepted."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._ops import TopK

from ...arrays.halves import sortable
from ...arrays.picking import same
from ...arrays.tiling import TILE, Box, in_parallel, split
from .reference import top_values


def ranked(values: Array, largest: bool) -> Array:
    """Sorts the values best first, along the last axis."""
    ascending = np.sort(sortable(values))
    return ascending[..., ::-1] if largest else ascending


@dataclass(frozen=True, eq=False)
class TopKChoice:
    """Holds a TopK problem and a kernel's answer, all with the op's axis moved last."""

    op: TopK
    x: Array
    values: Array | None
    indices: Array | None

    @classmethod
    def of(cls, op: TopK, x: Array, values: Array | None, indices: Array | None) -> "TopKChoice":
        x = np.moveaxis(x, op.axis, -1)
        values, indices = (None if given is None else np.moveaxis(given, op.axis, -1) for given in (values, indices))
        return cls(op, x, values, indices)

    def restore(self, moved: Array) -> Array:
        return np.moveaxis(moved, -1, self.op.axis)

    @cached_property
    def out_of_range(self) -> Array:
        assert self.indices is not None
        return np.asarray((self.indices < 0) | (self.indices >= self.x.shape[-1]))

    @cached_property
    def repeated(self) -> Array:
        """Marks the rows in which an index repeats."""
        assert self.indices is not None
        return np.asarray((np.diff(np.sort(self.indices)) == 0).any(axis=-1))

    @cached_property
    def pointed(self) -> Array:
        """Returns x[indices], with index 0 for any that is out of range."""
        assert self.indices is not None
        return np.take_along_axis(self.x, np.where(self.out_of_range, 0, self.indices).astype(np.intp), -1)

    @cached_property
    def best(self) -> Array:
        """Returns the right values, best first."""
        if self._nothing_better_left_out:
            return self._ranked.astype(self.x.dtype)
        return top_values(self.x, self.op.k, self.op.largest)

    @cached_property
    def indices_right(self) -> bool:
        return self.indices is None or self.accepts(self.indices)

    def accepts(self, indices: Array) -> bool:
        other = self if indices is self.indices else replace(self, indices=indices)
        if not other._distinct_and_in_range:
            return False
        return bool(same(sortable(other.pointed) if self.op.sorted else other._ranked, sortable(self.best)).all())

    @cached_property
    def _distinct_and_in_range(self) -> bool:
        return self.indices is not None and not self.out_of_range.any() and not self.repeated.any()

    @cached_property
    def _ranked(self) -> Array:
        return ranked(self.pointed, self.op.largest)

    @property
    def _nothing_better_left_out(self) -> bool:
        """Proves the chosen set right in one pass over x, which is far quicker than selecting afresh."""
        if not self._distinct_and_in_range or not self.pointed.size:
            return False
        last = self._ranked[..., -1:]

        def better(values: Array, than: Array) -> int:
            if self.op.largest:
                return values.size - int(np.count_nonzero(values <= than))  # NaN counts as better
            return int(np.count_nonzero(values < than))

        def in_tile(box: Box) -> int:
            return better(sortable(self.x[box]), last[box[:-1]])

        first = (0,) * (self.x.ndim - 1)  # a wrong kernel seldom gets even its first row right
        row, chosen, edge = self.x[first], self._ranked[first], last[first]
        if row.size < self.x.size // 16 and better(sortable(row), edge) != better(chosen, edge):
            return False
        in_x = in_parallel(in_tile, split(self.x.shape, 4 * TILE))
        return bool((last == last).all()) and sum(in_x) == better(self._ranked, last)

    def expected(self) -> Array:
        """Returns the right values, in the kernel's own order if the order is free."""
        if self.op.sorted:
            return self.best
        if self.indices is not None and self.indices_right:
            return self.pointed
        order = np.argsort(sortable(self.pointed if self.values is None else self.values), kind="stable")
        arranged = np.empty_like(self.best)
        np.put_along_axis(arranged, order, self.best[..., ::-1] if self.op.largest else self.best, -1)
        return arranged
