"""Follows the separate ways that a correct kernel may take through an expression.

A step forks where it may give either of two values that lie far apart, as when it may overflow or stay finite. One
interval over both would admit all that lies between them. So an interval follows the reference's side of each fork,
and an element that falls outside it is tried on the other paths.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from kernelproof._dtypes import Array

from ..cancellation import checkpoint
from .formats import Format
from .interval import Interval, bound_ratio, select

_MOST_PATHS = 32  # Each costs an evaluation. An element with more is held to one interval over all of them.


class Path:
    """Takes both sides of every fork, and so gives one interval over all paths."""

    def or_value(self, interval: Interval, where: Array, value: Array | float) -> Interval:
        """Forks to `value` at the chosen elements."""
        return select(where, interval.or_in(_point(value)), interval)

    def rounded(self, before: Interval, after: Interval) -> Interval:
        """Forks where an optional rounding, which widens `before` to `after`, leaves the range of its format."""
        return after

    def either(self, formulas: Sequence[Callable[[], Interval]]) -> Interval:
        """Joins the intervals of several formulas for one value. The first gives the reference."""
        return functools.reduce(Interval.or_in, (formula() for formula in formulas))


ALL_PATHS = Path()


class MainPath(Path):
    """Stays on the reference's side of every fork, and marks the elements that meet one."""

    def __init__(self, has_pole: bool) -> None:
        self.has_pole = has_pole  # Only a pole puts an underflow to 0 far from the exact result.
        self.forked: Array | None = None

    def or_value(self, interval: Interval, where: Array, value: Array | float) -> Interval:
        if where.any():
            self.forked = where if self.forked is None else self.forked | where
        return interval

    def rounded(self, before: Interval, after: Interval) -> Interval:
        finite = after is before or (after.low.min() > -np.inf and after.high.max() < np.inf)
        if finite and (after is before or not self.has_pole or (after.low.all() and after.high.all())):
            return after
        low, high = self._jumps(before.low, after.low), self._jumps(before.high, after.high)
        kept = after._replace(low=np.where(low, before.low, after.low), high=np.where(high, before.high, after.high))
        return self.or_value(self.or_value(kept, low, after.low), high, after.high)

    def _jumps(self, end: Array, rounded: Array) -> Array:
        lost = np.isinf(rounded) | (rounded == 0) if self.has_pole else np.isinf(rounded)
        jumps: Array = lost & (rounded != end)
        return jumps


class _OtherPath(MainPath):
    """Takes the forks that the binary digits of each element's `position`, from 0 up to 1, choose in turn."""

    def __init__(self, has_pole: bool, position: Array) -> None:
        super().__init__(has_pole)
        self._position = position
        self._last_digit = np.ones_like(position)
        self._taken = np.zeros_like(position)

    @property
    def next_position(self) -> Array:
        """Counts on at the last digit that was read, which visits every path once and reaches 1 after the last."""
        return np.asarray(self._position + self._last_digit)

    def or_value(self, interval: Interval, where: Array, value: Array | float) -> Interval:
        if not where.any():
            return interval
        self._last_digit = np.where(where, self._last_digit / 2, self._last_digit)
        takes = where & (self._position % (2 * self._last_digit) >= self._last_digit)
        self._taken = self._taken + takes
        return select(takes, _point(value), interval)

    def either(self, formulas: Sequence[Callable[[], Interval]]) -> Interval:
        """Gives a formula's own interval where it takes a fork, since that then lies apart from the others."""
        intervals, apart = [], []
        for formula in formulas:
            taken = self._taken
            intervals.append(formula())
            apart.append(self._taken > taken)
        interval = functools.reduce(Interval.or_in, intervals)
        for where, other in zip(apart, intervals, strict=True):
            interval = select(where, other, interval)
        return interval


def least_ratio(
    evaluate: Callable[[Array, Path], Interval], has_pole: bool, offsets: Array, actual: Array, output: Format
) -> Array:
    """Returns each element's bound ratio on a path that admits it, or its least one if none does."""
    least = np.full(len(offsets), np.inf)
    left, position = np.arange(len(offsets)), np.zeros(len(offsets))
    for _ in range(_MOST_PATHS):
        checkpoint()
        path = _OtherPath(has_pole, position)
        least[left] = np.minimum(least[left], bound_ratio(evaluate(offsets[left], path), actual[left], output))
        undecided = (least[left] > 1) & (path.next_position < 1)
        left, position = left[undecided], path.next_position[undecided]
        if not left.size:
            return least
    least[left] = bound_ratio(evaluate(offsets[left], ALL_PATHS), actual[left], output)
    return least


def _point(value: Array | float) -> Interval:
    return Interval.exactly(np.array([value]) if isinstance(value, float) else value)
