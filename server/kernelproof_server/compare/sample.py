"""Samples a few elements of an output, and tests whether an explanation reproduces them."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kernelproof._dtypes import BOOL, Array

from ..arrays.picking import spread
from ..arrays.quantiles import distinct
from ..arrays.tiling import Index
from ..families.expectation import Expectation
from ..families.sum import SumExpectation
from ..families.terms import Terms
from ..numerics.formats import Format, format_of
from ..numerics.interval import Interval, bound_ratio, bounds
from ..numerics.sums import Sums
from .ratio_codes import AT_BOUND
from .scan import Scan, in_float64

COSTLY_SUM = 512  # terms: from here on, a quick test of a few elements is worth making first
_TERMS = 1 << 18  # recomputed for one sample, unless that would leave too few elements to judge by
_MOST_TERMS = 1 << 21
_FEWEST_LONG_SUMS = 24


def sample_size(expectation: Expectation, most: int, budget: int = _TERMS) -> int:
    terms = max(expectation.term_count, 1)
    return max(min(max(budget // terms, min(32, _MOST_TERMS // terms)), most), 1)


def spread_index(expectation: Expectation, most: int) -> Index:
    return np.unravel_index(spread(math.prod(expectation.shape), sample_size(expectation, most)), expectation.shape)


@dataclass(frozen=True, eq=False)
class Sample:
    index: Index
    actual: Array
    interval: Interval
    bad: Array
    typical: Array  # chosen without regard to its error
    output: Format
    known: tuple[Terms, Sums] | None = None  # the elements' sums, and the reference that gave them
    _parts: dict[int, "Sample"] = field(default_factory=dict, init=False)

    @classmethod
    def of_failure(cls, expectation: Expectation, actual: Array, scan: Scan, most: int = 96) -> "Sample":
        """Samples mismatches from all over the output, the worst ones, and as many elements regardless of error."""
        size = sample_size(expectation, most, _TERMS // 4)
        if isinstance(expectation, SumExpectation) and expectation.reference.is_long:  # The scan has kept these sums.
            size = max(size, _FEWEST_LONG_SUMS)
        places = np.array([element.index for element in scan.worst[: 1 + size // 16]]).T
        chosen = np.ravel_multi_index(tuple(places), actual.shape), scan.picks[spread(len(scan.picks), size)]
        unbiased = spread(actual.size, size)
        offsets = np.unique(np.concatenate([*chosen, unbiased]))
        index, typical = np.unravel_index(offsets, actual.shape), np.zeros(len(offsets), bool)
        typical[offsets.searchsorted(unbiased)] = True
        known = (expectation.reference, expectation.sums(index)) if isinstance(expectation, SumExpectation) else None
        interval, values, _ = in_float64(_interval(expectation, index, known), actual[index])
        return cls(index, values, interval, scan.codes[index] > AT_BOUND, typical, expectation.arithmetic.output, known)

    def under(self, expectation: Expectation) -> "Sample":
        """Returns the same elements, of which those that a more lenient expectation accepts are no longer bad."""
        interval, output = self.interval_under(expectation), expectation.arithmetic.output
        bad = self.bad & (bound_ratio(interval, self.actual, output) > 1)
        return Sample(self.index, self.actual, interval, bad, self.typical, output, self.known)

    def interval_under(self, expectation: Expectation) -> Interval:
        return _interval(expectation, self.index, self.known).in_float64()

    def sums(self, expectation: SumExpectation) -> Sums:
        return _sums(expectation, self.index, self.known)

    def take(self, which: Array) -> "Sample":
        index, interval = tuple(axis[which] for axis in self.index), self.interval.take(which)
        known = self.known and (self.known[0], Sums(*(part[which] for part in self.known[1])))
        return Sample(index, self.actual[which], interval, self.bad[which], self.typical[which], self.output, known)

    @property
    def expected(self) -> Array:
        return self.interval.value

    @cached_property
    def error(self) -> Array:
        return np.asarray(self.actual - self.expected)

    @cached_property
    def width(self) -> Array:
        """Returns the bound on each element's error."""
        return np.asarray(np.maximum(*bounds(self.interval, self.actual, self.output)))

    @cached_property
    def few_distinct(self) -> bool:
        """Returns whether the mismatches have few expected values, as on constant data. Then many explanations fit."""
        return distinct(self.expected[self.bad]) < 8

    @property
    def repeating(self) -> bool:
        """Returns whether most mismatches share their value with another, and so perhaps their roundings."""
        return bool(2 * distinct(self.expected[self.bad]) < np.count_nonzero(self.bad))

    @cached_property
    def one_way(self) -> bool:
        """Returns whether nearly all mismatches are too small in magnitude, or nearly all too large."""
        growth = (self.error * np.sign(self.expected))[self.bad]
        return bool(abs(np.count_nonzero(growth > 0) - np.count_nonzero(growth < 0)) > 0.8 * growth.size)

    def mismatches(self, most: int) -> "Sample":
        """Returns some of the bad elements, finite ones if there are any."""
        if most not in self._parts:
            finite = self.bad & np.isfinite(self.error)
            offsets = np.flatnonzero(finite if finite.any() else self.bad)
            self._parts[most] = self.take(offsets[spread(len(offsets), most)])
        return self._parts[most]

    def near(self, values: Array) -> Array:
        """Marks the predicted values that are near the output: a lenient test, made before any interval is computed."""
        return np.asarray((np.abs(values - self.actual) <= self._radius) | ~np.isfinite(self.actual))

    def fits(self, values: Array) -> Array:
        """Returns, for each row of predicted values, whether all are near. Of three or more, one may miss."""
        return np.asarray(self.near(values).sum(axis=-1) >= len(self.actual) - (len(self.actual) > 2))

    @cached_property
    def _radius(self) -> Array:
        size = np.abs(self.error)
        return np.asarray(np.fmax(np.minimum(np.maximum(6 * self.width, 0.25 * size), 0.8 * size), 0))

    @property
    def _boolean(self) -> bool:
        return self.output == format_of(BOOL)

    def hits(self, interval: Interval, strictly: bool = False) -> Array:
        """Marks the elements that an interval reproduces. Unless `strictly`, the kernel's own roundings get room."""
        ratio = bound_ratio(interval.in_float64(), self.actual, self.output)
        if strictly or self._boolean:
            return np.asarray(ratio <= 1)
        residual, error = np.abs(self.actual - interval.value), np.abs(self.error)
        beneath_ceiling = self.bad & (error < self.width)  # these stand out from the rest, but many intervals hold them
        hits = ((ratio <= 1) & ~beneath_ceiling) | ((ratio <= 3) & ((residual <= 0.75 * error) | ~self.bad))
        sizes = np.unique(error[self.bad & np.isfinite(error)])
        if len(sizes) >= 16:  # the kernel may also use cheaper arithmetic, which a gross mistake stands far above
            hits |= residual <= 0.12 * np.minimum(sizes[len(sizes) // 2], np.where(self.bad, 8 * error, np.inf))
        return np.asarray(hits)

    def no_worse(self, values: Array) -> bool:
        """Returns whether predicted values fit the typical element at least as well as the reference does."""
        new, old = (np.fmin(np.abs(self.actual - each) / self.width, 4) for each in (values, self.expected))
        return bool(new[self.typical].mean() <= old[self.typical].mean() + 0.05)

    def evidence(self, hits: Array, interval: Interval | None = None) -> Array:
        """Returns, for each distinct mismatch that is reproduced, how unlikely that is by chance, in bits."""
        uncertainty = self.output.ulp(self.expected, 0.5)
        if interval is None:
            uncertainty = np.maximum(uncertainty, self.width)
        else:
            width = np.maximum(*bounds(interval.in_float64(), self.actual, self.output))
            uncertainty = np.fmax(np.maximum(uncertainty, width), np.abs(self.actual - interval.value))
        counts = hits & self.bad & np.isfinite(self.actual)
        if self._boolean:  # A boolean has one wrong value, so each mismatch is a bit of its own.
            return np.ones(np.count_nonzero(counts))
        _, first = np.unique(self.actual[counts] + 1j * self.expected[counts], return_index=True)
        bits = np.log2(np.abs(self.error) / uncertainty)[counts][first]
        return np.where(np.isnan(bits), 8, np.minimum(np.maximum(bits, 0.25), 24))


def _interval(expectation: Expectation, index: Index, known: tuple[Terms, Sums] | None) -> Interval:
    if not isinstance(expectation, SumExpectation):
        return expectation.interval(index)
    return expectation.arithmetic.as_output(expectation.interval_of_sums(index, _sums(expectation, index, known)))


def _sums(expectation: SumExpectation, index: Index, known: tuple[Terms, Sums] | None) -> Sums:
    return known[1] if known and known[0] is expectation.reference else expectation.sums(index)
