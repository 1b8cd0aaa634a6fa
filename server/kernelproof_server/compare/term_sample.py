"""Samples a few sums with all their terms, to ask what rounding can do to them and what their errors follow."""

import itertools
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from kernelproof._dtypes import Array

from ..arrays.quantiles import distinct
from ..arrays.tiling import Index, widen
from ..families.sum import SumExpectation
from ..numerics.formats import FLOAT32, TF32
from ..numerics.interval import bound_ratio
from ..numerics.partial_sums import drift, exposure, orders, partial_sums
from ..numerics.sums import Sums, sums_of
from ..numerics.tf32 import tf32_products
from .recheck import rechecked_ratios

LONGEST_SUM = 1 << 22  # beyond this, even one element's terms are too many to hold
_UNIT = FLOAT32.unit
_VARIED = 0.01  # With this share of it left beside an offset, a change has a pattern of its own.
_FEWEST_DISTINCT = 4  # Fewer errors than this follow some pattern by chance.


@dataclass(frozen=True, eq=False)
class TermSample:
    expectation: SumExpectation
    index: Index
    actual: Array
    terms: Array
    operands: tuple[Array, Array] | None  # if the terms are products
    tf32_terms: dict[str, Array] = field(default_factory=dict)  # shared by the samples that are made from this one

    @classmethod
    def at(cls, expectation: SumExpectation, index: Index, actual: Array) -> "TermSample":
        x, w, _ = factors = expectation.reference.factors(index)
        return cls(expectation, index, widen(actual[index]), factors.terms, None if w is None else (x, w))

    @cached_property
    def in_tf32(self) -> dict[str, "TermSample"]:
        if self.operands is None or self.expectation.data != FLOAT32:
            return {}
        if not self.tf32_terms:
            self.tf32_terms.update(tf32_products(*self.operands))
        return {name: replace(self, terms=terms) for name, terms in self.tf32_terms.items()}

    @cached_property
    def sums(self) -> Sums:
        return sums_of(self.terms)

    @cached_property
    def size(self) -> Array:
        return np.asarray(self.sums.norm + np.abs(self.sums.total))

    @cached_property
    def expected(self) -> Array:
        return self.expectation.values_of(self.index, self.sums.total)

    @cached_property
    def error(self) -> Array:
        return np.asarray(self.actual - self.expected)

    @cached_property
    def count(self) -> Array:
        """Returns one more than the number of nonzero terms. Adding a zero is exact in any order."""
        return np.asarray(np.count_nonzero(self.terms.reshape(len(self.terms), -1), axis=1) + 1)

    @cached_property
    def peak(self) -> Array:
        """Returns the largest magnitude of a partial sum."""
        peaks = [np.abs(sums).max(axis=1) for sums in partial_sums(orders(self.terms), (1, 2))]
        return np.asarray(np.max(peaks, axis=0))

    @cached_property
    def rounding_slack(self) -> Array:
        """Returns what rounding to nearest does to these terms in any usual order: a random walk, and a drift."""
        reference = self.expectation.reference
        bias, divisor = reference.bias_at(self.index), reference.divisor_at(self.index)
        peak = self.peak + (0 if bias is None else np.abs(bias))
        pull = drift(self.terms, peak, FLOAT32)
        if divisor is not None:  # each term may be divided before it is added
            shares = self.terms / divisor.reshape(-1, *[1] * (self.terms.ndim - 1))
            pull = np.maximum(pull, drift(shares, peak / divisor, FLOAT32) * divisor)
        if self.operands is not None:  # a subnormal operand may be flushed
            flushable = np.minimum(*map(np.abs, self.operands)) < FLOAT32.smallest_normal
            pull += sums_of(np.abs(self.terms) * flushable).total
        walk = np.sqrt(self.count) * peak + 4 * self.size
        return np.asarray(_UNIT * walk + pull + reference.term_count * FLOAT32.smallest_normal)

    def reproduces(self) -> bool:
        """Returns whether many elements are far closer than another way of rounding to TF32 would leave them."""
        noise = np.abs(self.effect(TF32.unit * self.sums.norm))  # an epilogue that saturates fits any rounding
        telling = (self.expected != 0) & np.isfinite(self.error) & (noise > 8 * FLOAT32.ulp(self.expected))
        close = ~self.outside(self.sums.total, TF32.unit / 8 * self.sums.norm)
        return bool(np.count_nonzero(close & telling) >= max(0.4 * np.count_nonzero(telling), 12))

    def beyond_tf32_noise(self) -> Array:
        """Marks the errors beyond five standard deviations of TF32's noise, plus what float32 sums are allowed."""
        count, bias = self.expectation.term_count, self.expectation.reference.bias_at(self.index)
        result = np.abs(self.sums.total) + (0 if bias is None else np.abs(bias))
        slack = _UNIT * (4 * np.sqrt(count) * self.size + count * result) + count * FLOAT32.smallest_normal
        slack += 3 * TF32.unit * self.sums.norm
        far = self.outside(self.sums.total, slack) & np.isfinite(self.error)
        if far.any():
            far &= self.outside(self.sums.total, slack + _UNIT * exposure(orders(self.terms), (1, 2)))
        return np.asarray(far)

    def effect(self, change: Array) -> Array:
        """Returns how the result moves when the sum changes by that much."""
        return np.asarray(self.expectation.values_of(self.index, self.sums.total + change) - self.expected)

    def misfit(self) -> float:
        """Returns the size of the errors, in which a common factor counts for little."""
        rest = self.actual - self.expected * common_factor(self.actual, self.expected)
        return float(np.nansum((np.abs(rest) + np.abs(self.error) / 64) / self.sums.norm))

    def accurate(self) -> bool:
        return is_accurate(self.expectation, self.index, self.actual, self.sums)

    def grossly_wrong(self) -> bool:
        """Returns whether an error is beyond any usual order's. Then the scan fails, and the diagnosis says more."""
        screen = self.expectation.slack(self.index, self.sums)
        if self.outside(self.sums.total, screen + _UNIT * self.expectation.term_count**1.5 * self.sums.norm).any():
            return True
        far = self.outside(self.sums.total, screen * (1 if self.expectation.reference.is_long else 4))
        if far.mean() < 0.5:
            return False
        worst = np.argmax(np.abs(self.error) / self.size * far, keepdims=True)
        return bool(
            rechecked_ratios(self.expectation, tuple(axis[worst] for axis in self.index), self.actual[worst]) > 1
        )

    def many_beyond(self, slack: Array, shrink: Array | float = 0.0) -> bool:
        """Returns whether too many elements for chance lie beyond `slack`, and a further `shrink` toward zero."""
        finite, total = np.isfinite(self.error), self.sums.total
        many = distinct(self.expected[finite]) >= 16
        beyond = self.outside(total - np.copysign(shrink, total) / 2, slack * (1 if many else 2) + shrink / 2) & finite
        return bool(beyond.any() and np.count_nonzero(beyond) >= np.count_nonzero(finite) / 4)

    def beyond_rounding(self, times: Array | float = 1) -> bool:
        count, total = self.count, np.abs(self.sums.total)
        if not self.many_beyond(_UNIT * np.sqrt(count) * np.maximum(total, self.sums.norm / 2)):
            return False
        if self.operands is None:
            return self.many_beyond(times * self.rounding_slack)
        # Tensor cores truncate, which shrinks every partial sum: the total too, if they all have its sign.
        # They do so once for a block of four terms or more, unless all are zero, and may start from the bias.
        every, bias = self.expectation.term_count, self.expectation.reference.bias_at(self.index)
        cut = np.minimum(4 * count, every)
        either_way = np.maximum(exposure(orders(self.terms), (1, 2)) * cut / every - 0.48 * cut * total, 0)
        either_way += 0 if bias is None else cut * np.abs(bias) / 2
        return self.many_beyond(times * self.rounding_slack + _UNIT * either_way, _UNIT * cut * total / 2)

    def follows(self, change: Array) -> bool:
        """Returns whether the errors are those that this change to the sum would give."""
        # Equal sums share their rounding, so they are one piece of evidence whatever bias is added to each.
        if len(np.unique((self.sums.total + 1j * change).astype(np.complex64))) < _FEWEST_DISTINCT:
            return False
        if not self._matches(self.error, self.effect(change), self.expected):
            return False
        if np.nansum(np.abs(self.effect(change))) > 16 * np.nansum(np.abs(self.error)):
            return False  # it is far too large, and matches only with the common factor set aside
        # A correct kernel, too, loses whatever is too small to change its running sum, which may start at the bias.
        bias = self.expectation.reference.bias_at(self.index)
        starts = [np.zeros(len(change)), *([] if bias is None else [bias])]
        for rows, start in itertools.product(orders(self.terms), starts):
            total = np.column_stack([start, rows]).astype(np.float32).cumsum(axis=1)[:, -1] - start
            if self._matches(total - self.sums.total, change, self.sums.total + start):
                return False

        def shows_beside(peak: Array) -> bool:
            return bool(np.mean(np.abs(change) > 4 * _UNIT * (peak + np.abs(starts[-1]))) > 0.25)

        return shows_beside(np.sqrt(self.expectation.term_count) * self.sums.norm) or shows_beside(self.peak)

    def _matches(self, error: Array, predicted: Array, expected: Array) -> bool:
        """Returns whether the errors match too well for chance.

        A common factor is set aside: truncation gives one, as do most faults on one-signed data.
        """
        usable = np.isfinite(error + predicted + expected + self.size) & (self.size > 0)
        _, distinct = np.unique(expected[usable].astype(np.float32), return_index=True)
        error, predicted, expected = ((part / self.size)[usable][distinct] for part in (error, predicted, expected))
        if len(error) < _FEWEST_DISTINCT or not expected.any():
            return False
        unit = expected / np.linalg.norm(expected)
        error, predicted = error - unit * (unit @ error), predicted - unit * (unit @ predicted)
        # Truncation also gives an offset, where partial sums grow and cancel. Only the rest of a change is evidence.
        level = (1 / self.size)[usable][distinct]
        level -= unit * (unit @ level)
        level /= np.linalg.norm(level)
        if np.linalg.norm(varying := predicted - level * (level @ predicted)) > _VARIED * np.linalg.norm(predicted):
            error, predicted = error - level * (level @ error), varying
        # Errors that few elements carry are few pieces of evidence, however many elements there are.
        carriers = np.abs(error).sum() ** 2 / (error @ error)
        left = np.linalg.norm(error - predicted) / np.linalg.norm(error)
        return bool(left < 0.6 and left ** (min(1.5 * carriers, len(error)) - 1) < 1e-7)

    def outside(self, total: Array, slack: Array) -> Array:
        return outside(self.expectation, self.index, self.actual, total, slack)


def is_accurate(expectation: SumExpectation, index: Index, actual: Array, sums: Sums) -> bool:
    """Returns whether every error is within what even a short sum is allowed."""
    return not outside(expectation, index, actual, sums.total, 8 * _UNIT * (sums.norm + np.abs(sums.total))).any()


def outside(expectation: SumExpectation, index: Index, actual: Array, total: Array, slack: Array) -> Array:
    """Marks the values that no sum within `slack` of `total` gives."""
    interval = expectation.arithmetic.as_output(expectation.finish(index, total, slack))
    return np.asarray(bound_ratio(interval, actual, expectation.arithmetic.output) > 1)


def common_factor(actual: Array, expected: Array) -> float:
    usable = np.isfinite(actual + expected)
    return float(np.sum(actual * np.sign(expected), where=usable) / np.sum(np.abs(expected), where=usable))
