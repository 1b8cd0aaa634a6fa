"""Holds what the reference expects of one tile, without the cost of computing its whole interval."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from kernelproof._dtypes import FLOAT32, Array

from ..arrays.tiling import Box, widen
from ..numerics.formats import is_float
from ..numerics.interval import Interval

# With half a float32 ulp added or taken first, a rounding to nearest never ends on a power of two from that side.
_UPWARD, _DOWNWARD = np.float64(1 + 2.0**-24), np.float64(1 - 2.0**-25)


def in_float32(values: Array, upward: bool = False) -> Array:
    """Rounds to float32 so that a magnitude below a power of two stays below, or if `upward`, one above stays above.

    Raises FloatingPointError if a value is out of range.
    """
    with np.errstate(under="raise", over="raise"):
        return np.multiply(values, _UPWARD if upward else _DOWNWARD, out=np.empty(values.shape, FLOAT32))


class Margins(NamedTuple):
    """Holds an interval as flat float32 distances from the reference, which stay accurate where its ends would not."""

    magnitude: Array  # the largest magnitude in the interval
    below: Array | None = None  # None for both if the interval is exact
    above: Array | None = None
    nan: bool = False  # NaN is acceptable somewhere.
    forks: bool = False  # So are other results beyond the margins.


class Tile(Protocol):
    @property
    def lopsided(self) -> bool:
        """Returns whether the margins below and above may differ."""

    def value(self) -> Array:
        """Returns the reference exactly, in any dtype that holds it."""

    def margins(self, single: Array) -> Margins:
        """Returns the margins around `single`, the flat reference in float32, which it may overwrite."""

    def interval(self, part: Box) -> Interval:
        """Returns the interval of a part, which counts from the tile's own corner."""

    def keep(self, offsets: Array) -> Callable[[], Interval]:
        """Returns a function that gives the interval of chosen elements later, and holds nothing of the others."""


class ExactTile(NamedTuple):
    expected: Array
    lopsided: bool = False

    def value(self) -> Array:
        return self.expected

    def margins(self, single: Array) -> Margins:
        return Margins(np.abs(single, out=single))

    def interval(self, part: Box) -> Interval:
        return exact_interval(self.expected[part])

    def keep(self, offsets: Array) -> Callable[[], Interval]:
        kept = self.expected.flat[offsets]
        return lambda: exact_interval(kept)


class IntervalTile(NamedTuple):
    whole: Interval

    @property
    def lopsided(self) -> bool:
        return not self.whole.exact

    def value(self) -> Array:
        return self.whole.value

    def margins(self, single: Array) -> Margins:
        value, low, high, nan, *_ = self.whole.map(np.ravel)
        forks = self.whole.forks is not None
        if low is high:
            return Margins(np.abs(single, out=single), nan=nan is not None, forks=forks)
        below, above = (np.subtract(*ends, out=np.empty_like(single)) for ends in ((value, low), (high, value)))
        magnitude = np.multiply(low, -_DOWNWARD, out=single)
        return Margins(
            np.maximum(magnitude, np.multiply(high, _DOWNWARD, out=np.empty_like(single)), out=magnitude),
            below,
            above,
            nan is not None,
            forks,
        )

    def interval(self, part: Box) -> Interval:
        return self.whole.take(part)

    def keep(self, offsets: Array) -> Callable[[], Interval]:
        kept = self.whole._replace(forks=None).map(lambda part: part.flat[offsets])  # Forks hold the tile's inputs.
        return lambda: kept


def exact_interval(values: Array) -> Interval:
    return Interval.exactly(widen(values) if is_float(values.dtype) else values)
