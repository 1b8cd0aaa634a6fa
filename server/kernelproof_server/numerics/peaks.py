"""Finds the overflows that a chain of + - * / can meet in some order of its steps."""

from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import Array

from .arithmetic import Arithmetic
from .interval import Interval


class Peaks(NamedTuple):
    """Holds the extremes of a chain's partial results. A partial product may leave out any factor."""

    positive: Array  # the most that its positive terms can reach
    negative: Array  # the same for its negative terms
    least: Array  # the least that a product of its factors other than 0 can reach

    @classmethod
    def of(cls, factor: Interval) -> "Peaks":
        most, least = np.maximum(factor.most, 1), factor.least
        zero = least == 0  # It counts with both signs, since its product with an infinity is NaN.
        positive, negative = (np.where(zero | side, most, 0) for side in (factor.value > 0, factor.value < 0))
        return cls(positive, negative, np.where(zero, 1, np.minimum(least, 1)))

    def negated(self) -> "Peaks":
        return Peaks(self.negative, self.positive, self.least)

    def plus(self, other: "Peaks") -> "Peaks":
        return Peaks(
            self.positive + other.positive, self.negative + other.negative, np.minimum(self.least, other.least)
        )

    def times(self, other: "Peaks") -> "Peaks":
        # An infinity times a missing term is NaN here, which fmax drops.
        positive, negative = (
            np.fmax(np.fmax(self.positive * right.positive, self.negative * right.negative), 0)
            for right in (other, other.negated())
        )
        return Peaks(positive, negative, self.least * other.least)


def with_overflows(interval: Interval, peaks: Peaks, limit: float, arithmetic: Arithmetic) -> Interval:
    """Forks to each infinity whose terms can pass `limit`, and to NaN for inf - inf or inf * 0."""
    storage = arithmetic.storage
    up, down, finite = peaks.positive > limit, peaks.negative > limit, np.isfinite(interval.value)
    underflows = peaks.least < max(storage.smallest_normal * storage.unit, arithmetic.compute.smallest_normal)
    nan = (up & down) | ((up | down) & underflows)
    for where, value in ((up & finite, np.inf), (down & finite, -np.inf), (nan, np.nan)):
        interval = arithmetic.path.or_value(interval, where, value)
    return interval
