"""Defines the range in which a correct kernel's result lies, and the one rule that holds an output to it.

The GPU reference compiles this code, so it is elementwise, and NaN never takes a shortcut.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernelproof._dtypes import Array

from .formats import FLOAT16, FLOAT32, FLOAT64, Format

JUST_OVER = 1 + 2.0**-30  # the least bound ratio of a mismatch
GAP_KEPT = 1 - 2.0**-6  # the share of a gap that is left after a step, whatever its rounding or approximation


class Forks(NamedTuple):
    """Leads to the results that lie apart from an interval, such as that of a step which overflows. See paths.py."""

    offsets: Array  # These identify the elements that meet a fork, and are -1 for the others.
    ratio: Callable[[Array, Array, Format], Array]  # It takes some offsets, their actual values and the output.


class Interval(NamedTuple):
    """Bounds a result before the output's own rounding. `low` and `high` are NaN where only NaN will do."""

    value: Array  # the reference
    low: Array
    high: Array
    nan: Array | None = None  # where NaN is acceptable although the reference is a number
    gap: Array | None = None  # across a pole, where an end is infinite: no result has a smaller magnitude
    forks: Forks | None = None

    @classmethod
    def exactly(cls, value: Array) -> "Interval":
        return cls(value, value, value)

    @classmethod
    def around(cls, value: Array, slack: Array) -> "Interval":
        return cls.exactly(value).widened(slack)

    @property
    def exact(self) -> bool:
        return self.low is self.high

    @property
    def least(self) -> Array:
        """Returns the least magnitude in the interval."""
        least: Array = np.maximum(np.maximum(self.low, -self.high), 0 if self.gap is None else self.gap)
        return least

    @property
    def most(self) -> Array:
        """Returns the largest magnitude in the interval."""
        most: Array = np.abs(self.low) if self.exact else np.maximum(self.high, -self.low)
        return most

    @property
    def may_be_nan(self) -> Array:
        nan: Array = np.isnan(self.value)
        return nan if self.nan is None else nan | self.nan

    def widened(self, slack: Array) -> "Interval":
        if not np.isfinite(slack.max()):  # an infinite value must stay one
            slack = np.fmin(slack, FLOAT64.largest)
        return self._replace(low=self.low - slack, high=self.high + slack)

    def stretched(self, share: float) -> "Interval":
        """Widens the interval by that share of each end, so that neither changes its sign, even at 0."""
        low, high = ([end * (1 - share), end * (1 + share)] for end in (self.low, self.high))
        return self._replace(low=np.minimum(*low), high=np.maximum(*high))

    def or_after(self, step: Callable[[Array], Array]) -> "Interval":
        """Widens the interval for an optional step that never reorders values, such as a rounding."""
        low = step(self.low)
        high = low if self.exact else step(self.high)
        return self._replace(low=np.minimum(self.low, low), high=np.maximum(self.high, high))

    def or_flushed(self, format: Format) -> "Interval":
        """Widens the interval to 0 where an end is subnormal."""
        for edge in (self.low,) if self.exact else (self.low, self.high):
            if ((np.abs(edge) < format.smallest_normal) & (edge != 0)).any():
                return self.or_after(format.flush)
        return self

    def or_nan(self, where: Array | None) -> "Interval":
        return self if where is None else self._replace(nan=where if self.nan is None else self.nan | where)

    def or_in(self, other: "Interval") -> "Interval":
        """Widens the interval to hold what another way to the same value may give."""
        low, high, gap = np.fmin(self.low, other.low), np.fmax(self.high, other.high), None
        if not (np.isfinite(low.min()) and np.isfinite(high.max())):
            gap = gap_of(low, high, np.fmin(self.least, other.least))
        return Interval(self.value, low, high, self.nan, gap).or_nan(other.may_be_nan)

    def map(self, change: Callable[[Array], Array]) -> "Interval":
        value = change(self.value)
        low = value if self.low is self.value else change(self.low)
        nan, gap = (None if part is None else change(part) for part in (self.nan, self.gap))
        forks = self.forks and self.forks._replace(offsets=change(self.forks.offsets))
        return Interval(value, low, low if self.exact else change(self.high), nan, gap, forks)

    def scaled(self, factor: Array | float) -> "Interval":
        ends = self.low * factor, self.high * factor
        return Interval(self.value * factor, np.minimum(*ends), np.maximum(*ends), self.nan)

    def in_float64(self) -> "Interval":
        """Converts an interval of integers to float64. Any other is in float64 already."""
        return self if self.value.dtype == np.float64 else Interval.exactly(self.value.astype(np.float64))

    def take(self, which: Any) -> "Interval":
        return self.map(lambda part: part[which])


def select(where: Array, chosen: Interval, other: Interval) -> Interval:
    """Takes each element from one of two intervals."""

    def pick(first: Array | None, second: Array | None, absent: float) -> Array | None:
        if first is None and second is None:
            return None
        return np.where(where, absent if first is None else first, absent if second is None else second)

    value = low = high = np.where(where, chosen.value, other.value)
    if not (chosen.exact and other.exact):
        low, high = np.where(where, chosen.low, other.low), np.where(where, chosen.high, other.high)
    return Interval(value, low, high, pick(chosen.nan, other.nan, False), pick(chosen.gap, other.gap, 0.0))


def gap_of(low: Array, high: Array, least: Array | float) -> Array:
    """Returns the gap around 0, given the least exact magnitude, or 0 if that may be subnormal in some type."""
    return np.where(np.isinf(high - low) & (least > FLOAT16.smallest_normal), least * GAP_KEPT, 0)


def own_rounding(magnitude: Array, actual: Array, output: Format) -> Array:
    """Returns what the output's own rounding may add to an error. It overwrites `magnitude`, the interval's largest."""
    # Just under a power of two the spacing halves, and a value on one side gets no credit from the other.
    return output.ulp(np.minimum(magnitude, np.abs(actual), out=magnitude), 0.5)


def bounds(interval: Interval, actual: Array, output: Format) -> tuple[Array, Array]:
    """Returns how far below and above the reference each element may lie."""
    rounding = own_rounding(interval.most, actual, output)
    if interval.exact:
        return rounding, rounding
    return interval.value - interval.low + rounding, interval.high - interval.value + rounding


def bound_ratio(interval: Interval, actual: Array, output: Format, error: Array | None = None) -> Array:
    """Returns error over bound, never NaN; above 1 is a mismatch. `error` is actual - interval.value, if known."""
    error = actual - interval.value if error is None else error
    if interval.exact and error.size and not error.max() and not error.min():
        return np.zeros_like(error)
    below, above = bounds(interval, actual, output)
    ratio: Array = np.abs(error) / above if interval.exact else np.maximum(error / above, -error / below)
    np.abs(ratio, out=ratio)
    if ratio.size and not ratio.max() < 1:  # a ratio of 1 is a tie, which only goes to even
        unflushed = (actual != 0) | (np.abs(interval.value) > 2.0**-100)
        unclear = ~(ratio < 1) & ~((ratio > 1.001) & (ratio < np.inf) & unflushed)
        if unclear.any():
            found = ratio[unclear]
            good = _admits(interval.take(unclear), actual[unclear], output)
            excused = np.where(found <= 1.001, 1.0, 0.0)
            ratio[unclear] = np.where(good, excused, np.where(np.isnan(found), np.inf, np.maximum(found, JUST_OVER)))
    if interval.gap is not None:
        ratio[np.abs(actual) < output.round(interval.gap)] = np.inf
    if (forks := interval.forks) and (retried := (ratio > 1) & (forks.offsets >= 0)).any():
        ratio[retried] = np.minimum(ratio[retried], forks.ratio(forks.offsets[retried], actual[retried], output))
    return ratio


def unlimited(interval: Interval, output: Format) -> Array:
    """Marks where the interval has an infinite end, and finite values of any size would pass."""
    endless: Array = np.isinf(interval.high - interval.low) & (interval.least <= output.largest)
    return endless


def _admits(interval: Interval, actual: Array, output: Format) -> Array:
    """Applies the full rule, for what division cannot settle: NaN, infinities, flushed zeros and the very edge."""
    if output.bits < FLOAT32.bits:
        interval = interval.or_after(FLOAT32.round)  # casts to 16 bits commonly pass through float32
    low, high = output.round(interval.low), output.round(interval.high)
    tiny = (FLOAT64 if output == FLOAT64 else FLOAT32).smallest_normal
    flushed = (actual == 0) & (interval.low < tiny) & (interval.high > -tiny)
    within = ((low <= actual) & (actual <= high)) | (actual == interval.value)
    admitted: Array = within | flushed | (interval.may_be_nan & np.isnan(actual))
    return admitted
