"""Rows of values, which a formula maps and reduces. A row may have billions, so a long one is read in parts."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import Array

from ...arrays.tiling import Box, split
from ...cancellation import checkpoint
from ...numerics.noise import Noise

LONG_ROW = 1 << 18  # No more of a row than this is held at once.


class Rows(NamedTuple):
    """The rows lie along the last axis of what `read` gives for some columns. A reduction keeps that axis."""

    read: Callable[[slice], Array]
    length: int

    @classmethod
    def of(cls, values: Array) -> "Rows":
        return cls(lambda columns: values[..., columns], values.shape[-1])

    def map(self, step: Callable[..., Array], *others: "Rows") -> "Rows":
        """Applies a step to these rows and any others. For long rows it runs again whenever they are read."""
        mapped = Rows(lambda columns: step(*(rows.read(columns) for rows in (self, *others))), self.length)
        return mapped if self.length > LONG_ROW else Rows.of(mapped.read(slice(0, self.length)))

    def first(self, length: int | None) -> "Rows":
        """The first columns, or all of them for None."""
        return self if length is None else Rows(self.read, length)

    def max(self) -> Array:
        return np.asarray(np.max([part.max(-1, keepdims=True) for part in self._parts()], axis=0))

    def exact_sum(self) -> Array:
        return np.asarray(sum(part.sum(-1, keepdims=True) for part in self._parts()))

    def sum(self, noise: Noise) -> Array:
        if self.length <= LONG_ROW:
            return np.asarray(noise.sum(self.read(slice(0, self.length)), -1))
        return np.asarray(noise.total(self.map(lambda part: noise.terms(part, self.length)).exact_sum(), self.length))

    def reader(self, axis: int) -> Callable[[Box], Array]:
        """Gives these rows, for any box of them, in a tensor in which they lie along that axis."""
        return lambda box: np.moveaxis(self.read(box[axis]), -1, axis)

    def _parts(self) -> Iterator[Array]:
        for (columns,) in split((self.length,), LONG_ROW):
            checkpoint()
            yield self.read(columns)


def input_rows(noise: Noise, tensor: Array, axis: int = -1) -> Rows:
    return Rows.of(np.moveaxis(tensor, axis, -1)).map(noise.input)
