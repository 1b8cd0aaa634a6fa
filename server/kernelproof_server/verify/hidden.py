"""Direct tests, on a sample, for the faults that a bound must be wide enough to hide. They are part of the verdict."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Finding, Stats

from ..reference.conv import ConvReference
from ..reference.sums import Sums, sums_of
from ..reference.tiling import Index, widen
from . import causes
from .band import Band, bound_ratio
from .causes import Cause
from .findings import wrong
from .formats import BFLOAT16, FLOAT16, FLOAT32, Format
from .partial_sums import drift, exposure, orders, partial_sums
from .sample import follows, spread_index
from .subject import Subject
from .sums import TF32_ROUNDINGS, SumSubject

_LONGEST_SUM = 1 << 22  # beyond this, even one element's terms are too many to hold


def hidden_in_sums(subject: Subject, actual: Array) -> Cause | None:
    """A long sum's bound allows for the worst order and the worst data. These tests ask what this data allows."""
    if not isinstance(subject, SumSubject) or not actual.size or not 0 < subject.term_count <= _LONGEST_SUM:
        return None
    arithmetic, count = subject.arithmetic, subject.term_count
    roomy = count >= 128 and count * arithmetic.compute.unit > arithmetic.output.unit / 2
    if arithmetic.compute != FLOAT32 or not (roomy or arithmetic.tf32):
        return None
    index = spread_index(subject, 48)
    values = widen(actual[index])
    return _SumSample(subject, index, values).cause() if np.isfinite(values).any() else None


def hidden_truncation(subject: Subject, actual: Array, stats: Stats) -> Cause | None:
    """Two roundings are allowed a whole ulp between them, and so one truncation fits."""
    arithmetic = subject.arithmetic
    misrounded = stats.count - sum(list(stats.ulp_histogram.values())[:2])
    if arithmetic.output.bits >= arithmetic.compute.bits or misrounded < max(8, stats.count // 20):
        return None
    index = spread_index(subject, 192)
    values, fused = widen(actual[index]), subject.under(replace(arithmetic, storage=arithmetic.compute)).band(index)
    telling = bound_ratio(fused, values, arithmetic.output) > 1
    if len(np.unique(fused.value[telling])) >= 8 and is_truncated(fused, values, arithmetic.output).all():
        return Cause(causes.truncation(arithmetic.output), replace(arithmetic, truncation=True))
    return None


def is_truncated(band: Band, actual: Array, output: Format) -> Array:
    single = band.or_after(FLOAT32.round) if output.bits < FLOAT32.bits else band
    within = (output.truncate(single.low) <= actual) & (actual <= output.truncate(single.high))
    return np.asarray(within | ~(np.abs(band.value) <= output.largest))


@dataclass(frozen=True, eq=False)
class _SumSample:
    subject: SumSubject
    index: Index
    actual: Array

    def cause(self) -> Cause | None:
        subject, arithmetic = self.subject, self.subject.arithmetic
        if narrow := self._narrow_output():
            return narrow
        # The smallest error worth a closer look is that of a short sum.
        plain = subject.finish(self.index, self.sums.total, 4 * FLOAT32.unit * self.size)
        if not self._outside(plain).any() or self._grossly_wrong():
            return None
        if not arithmetic.tf32:
            for rounding, terms in self._tf32_terms():
                if self._follows(sums_of(terms).total - self.sums.total):
                    return Cause(causes.tf32(rounding), replace(arithmetic, tf32=True))
        for finding, change in self._small_mistakes():
            if self._follows(change):
                return Cause(finding)
        return self._beyond_any_order()

    @cached_property
    def operands(self) -> tuple[Array, Array] | None:
        reference = self.subject.reference
        return reference.operands(self.index)[:2] if isinstance(reference, ConvReference) else None

    @cached_property
    def terms(self) -> Array:
        """Where TF32 is permitted, from the operands that the kernel seems to have used."""
        exact = self.subject.reference.terms(self.index) if self.operands is None else np.multiply(*self.operands)
        if not self.subject.arithmetic.tf32:
            return exact

        def misfit(terms: Array) -> float:
            sums = sums_of(terms)
            expected = self.subject.values_of(self.index, sums.total)
            error = self.actual - expected * _common_factor(self.actual, expected)
            return float(np.nansum(np.abs(error) / sums.norm))

        return min([exact, *(terms for _, terms in self._tf32_terms())], key=misfit)

    @cached_property
    def sums(self) -> Sums:
        return sums_of(self.terms)

    @cached_property
    def size(self) -> Array:
        return np.asarray(self.sums.norm + np.abs(self.sums.total))

    @cached_property
    def expected(self) -> Array:
        return self.subject.values_of(self.index, self.sums.total)

    def _tf32_terms(self) -> Iterator[tuple[str, Array]]:
        if self.operands is not None and self.subject.data == FLOAT32:
            for name, rounding in TF32_ROUNDINGS.items():
                yield name, rounding(self.operands[0]) * rounding(self.operands[1])

    def _outside(self, band: Band) -> Array:
        return np.asarray(bound_ratio(band, self.actual, self.subject.arithmetic.output) > 1)

    def _grossly_wrong(self) -> bool:
        """Then the scan will fail, and the diagnosis has more to say than these tests."""
        ceiling = (
            self.subject.slack(self.index, self.sums) + FLOAT32.unit * self.subject.term_count**1.5 * self.sums.norm
        )
        return bool(self._outside(self.subject.finish(self.index, self.sums.total, ceiling)).any())

    def _follows(self, change: Array) -> bool:
        predicted = self.subject.values_of(self.index, self.sums.total + change) - self.expected
        if not follows(self.actual - self.expected, predicted, self.expected, self.size):
            return False
        # A correct kernel also loses whatever is too small to change its running sum.
        running = FLOAT32.unit * np.abs(self.terms).reshape(len(change), -1).sum(axis=1)
        for rows in orders(self.terms):
            lost = rows.astype(np.float32).cumsum(axis=1)[:, -1] - self.sums.total
            if follows(lost, change, self.sums.total, self.size):
                return False
        return bool(
            np.nanmean(np.abs(change) > 4 * running) > 0.25 or np.nanmax(np.abs(self.sums.total) / self.size) < 0.9
        )

    def _small_mistakes(self) -> Iterator[tuple[Finding, Array]]:
        count, channels = self.terms.shape[:2]
        by_tap = self.terms.reshape(count, channels, -1)
        for end, which in ((-1, "last"), (0, "first")):
            yield causes.dropped_terms(f"the {which} term of each sum"), -by_tap[:, end, end]
            yield causes.dropped_terms(f"the {which} tap"), -by_tap[:, :, end].sum(axis=1)
            yield causes.dropped_terms(f"the {which} input channel"), -by_tap[:, end].sum(axis=1)
        if (bias := self.subject.reference.bias_at(self.index)) is not None:
            yield causes.bias("left out"), -bias
            yield causes.bias("added twice"), bias

    def _narrow_output(self) -> Cause | None:
        arithmetic = self.subject.arithmetic
        for narrow in (BFLOAT16, FLOAT16):
            if narrow.bits >= arithmetic.output.bits or not np.array_equal(narrow.round(self.actual), self.actual):
                continue
            # Cancellation also leaves results with few bits, but only as few as the partial sums' spacing explains.
            spacing = self.subject.values_of(self.index, self.sums.total + FLOAT32.ulp(self.peak)) - self.expected
            lost_bits = np.abs(self.actual - self.expected) > 16 * np.abs(spacing) + 16 * FLOAT32.ulp(self.expected)
            cheaper = replace(arithmetic, output=narrow, storage=narrow)
            fits = bound_ratio(self.subject.under(cheaper).band(self.index), self.actual, narrow) <= 1
            telling = len(np.unique(self.expected[lost_bits & (self.actual != 0)]))
            if fits.all() and telling >= 3 and self._varied_enough(lost_bits):
                return Cause(causes.narrow_output(narrow, arithmetic.output, "cast up afterwards"), cheaper)
        return None

    def _varied_enough(self, which: Array) -> bool:
        """Sums of nearly equal terms can round to one short value in a correct kernel too."""
        return len(np.unique(self.actual[which])) >= 3 or self._quorum(self.close_slack)

    @cached_property
    def peak(self) -> Array:
        return np.asarray(
            np.max([np.abs(partials).max(axis=1) for partials in partial_sums(self.terms, (1, 2))], axis=0)
        )

    @cached_property
    def close_slack(self) -> Array:
        """What rounding to nearest does to these terms in any usual order: a random walk, and a drift."""
        reference, count = self.subject.reference, self.subject.term_count
        bias, divisor = reference.bias_at(self.index), reference.divisor_at(self.index)
        peak = self.peak + (0 if bias is None else np.abs(bias))
        pull = drift(self.terms, peak, FLOAT32)
        if divisor is not None:  # each term may be divided before it is added
            shares = self.terms / divisor.reshape(-1, *[1] * (self.terms.ndim - 1))
            pull = np.maximum(pull, drift(shares, peak / divisor, FLOAT32) * divisor)
        return np.asarray(
            FLOAT32.unit * (np.sqrt(count) * peak + 4 * self.size) + pull + count * FLOAT32.smallest_normal
        )

    def _quorum(self, slack: Array, toward_zero: Array | float = 0.0) -> bool:
        """Whether so many elements are beyond a close bound that chance cannot be why."""
        finite, total = np.isfinite(self.actual + self.expected), self.sums.total
        distinct = len(np.unique(self.expected[finite]))
        shift = np.copysign(toward_zero, total) / 2
        band = self.subject.finish(self.index, total - shift, slack * (1 if distinct >= 16 else 2) + np.abs(shift))
        beyond = self._outside(band) & finite
        return bool(beyond.any() and np.count_nonzero(beyond) >= np.count_nonzero(finite) / 4)

    def _beyond_any_order(self) -> Cause | None:
        if not self._quorum(FLOAT32.unit * np.sqrt(self.subject.term_count) * np.abs(self.sums.total)):
            return None
        slack, shrink = self.close_slack, np.zeros(len(self.actual))
        if self.operands is not None:  # tensor cores truncate, which shrinks every partial sum
            shrink = FLOAT32.unit * self.subject.term_count * np.abs(self.sums.total) / 2
            slack = slack + FLOAT32.unit * np.maximum(exposure(self.terms, (1, 2)) - 0.9 * shrink / FLOAT32.unit, 0)
            tiny = np.minimum(*map(np.abs, self.operands)) < FLOAT32.smallest_normal
            slack = slack + np.abs(self.terms * tiny).reshape(len(slack), -1).sum(axis=1)
        if not self._quorum(slack, shrink):
            return None
        factor, error = _common_factor(self.actual, self.expected), self.actual - self.expected
        if np.nansum(np.abs(self.actual - factor * self.expected)) < 0.2 * np.nansum(np.abs(error)):
            return Cause(causes.scale(float(f"{factor - 1:.2g}") + 1))
        if self.subject.arithmetic.tf32:  # its operands may have been rounded in some way that is not modelled
            return None
        message = "Errors all over the output are larger than any usual order of summation gives on this data."
        return Cause(wrong("region", message, pattern="everywhere"))


def _common_factor(actual: Array, expected: Array) -> float:
    usable = np.isfinite(actual + expected)
    return float(np.sum(actual * np.sign(expected), where=usable) / np.sum(np.abs(expected), where=usable))
