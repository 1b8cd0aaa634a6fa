"""Searches the ways of keeping a sum in 16 bits for the one whose replay comes closest to a sample."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import BFLOAT16, FLOAT16, Array, DType

from ...arrays.picking import spread
from ...arrays.quantiles import median
from ...compare.sample import Sample
from ...families.sum import SumExpectation
from ...numerics.formats import Format, format_of
from ...numerics.partial_sums import orders
from ...numerics.sums import Sums
from .half_schemes import Scheme, schemes

_PROBE, _FINAL = 10, 29  # mismatches on which every scheme is tried, and the best few again
_PEAK_SAMPLE = 8  # elements whose partial sums stand for all
_EXACT, _UNRELATED = 0.02, 0.9  # misfits, as shares of the errors


class Match(NamedTuple):
    misfit: float
    rank: int  # of the scheme, the likeliest first
    dtype: DType
    scheme: Scheme


@dataclass(frozen=True, eq=False)
class HalfSearch:
    expectation: SumExpectation
    sample: Sample

    @cached_property
    def terms(self) -> Array:
        return self.expectation.reference.terms(self.sample.index)

    @cached_property
    def sums(self) -> Sums:
        return self.sample.sums(self.expectation)

    @cached_property
    def _bias(self) -> Array | None:
        return self.expectation.reference.bias_at(self.sample.index)

    @cached_property
    def _magnitude(self) -> Array:
        return self.expectation.magnitude(self.sample.index, self.sums)

    @cached_property
    def sum_error(self) -> Array:
        """Returns the error in the sum that would give each element's error."""
        return np.asarray(self.sample.error / self.expectation.slope(self.sample.index, self.sums))

    def shares(self, errors: Array, which: Array | slice = slice(None)) -> Array:
        """Divides errors by the sums' magnitudes, and keeps the finite ones, or else a zero."""
        shares = np.abs(errors) / self._magnitude[which]
        return shares[np.isfinite(shares)] if np.isfinite(shares).any() else np.zeros(1)

    @cached_property
    def seen(self) -> float:
        """Returns the typical mismatch's error, as a share of its sum's magnitude."""
        return median(self.shares(self.sum_error[self.sample.bad], self.sample.bad))

    @cached_property
    def drifts(self) -> bool:
        """Returns whether the errors go one way on one-signed data, as those of a stalled sum do."""
        if not self.sample.one_way:
            return False
        sums = self.sample.mismatches(5).sums(self.expectation)
        return bool(median(np.abs(sums.total) / sums.norm) > 2.5)

    @cached_property
    def accumulators(self) -> list[DType]:
        """Returns the types that the sums may have been kept in. A long sum is replayed in long_sum.py."""
        data = self.expectation.data.name
        if self.expectation.arithmetic.compute.bits > 24 or self.expectation.reference.is_long:
            return []
        if data != "float16" and np.max(self._magnitude) < 2.0**-14:
            return [BFLOAT16]  # Float16 would lose such sums altogether, which is no mere imprecision.
        return [BFLOAT16, FLOAT16] if data == "bfloat16" else [FLOAT16, BFLOAT16]

    @cached_property
    def best(self) -> Match | None:
        bad, output = np.flatnonzero(self.sample.bad), self.sample.output
        exposed = self.sample.typical & (self.sums.norm > 0) & (self.sample.expected != 0)
        gross = self.seen > 64 * output.unit and output.bits < 24
        spares_most = gross and exposed.sum() >= 32 and self.sample.bad[exposed].mean() < 0.2
        if spares_most or not self.accumulators:  # Noise of that size would spare few elements.
            return None
        probe, final = (bad[spread(len(bad), count)] for count in (_PROBE, _FINAL))
        ordered, matches = orders(self.terms[probe]), []
        for dtype in self.accumulators:
            for rank, scheme in self._plausible(dtype):
                matches.append(Match(self._misfit(scheme, dtype, probe, ordered), rank, dtype, scheme))
                if rank < 2 and not matches[-1].misfit and not (match := self._refined(matches[-1], final)).misfit:
                    return match  # A plain loop is by far the most common, and then the search is spared.
        matches.sort(key=lambda match: match[:2])
        finalists = [
            self._refined(match, final)
            for place, match in enumerate(matches)
            if (place < 3 and match.misfit < 0.75) or (match.rank < 2 and match.misfit < 0.95)
        ]
        best = min(finalists, key=lambda match: match[:2], default=None)
        return best if best and best.misfit < _UNRELATED else None

    def replay(self, scheme: Scheme, dtype: DType, which: Array, ordered: list[Array] | None = None) -> Array:
        bias = None if self._bias is None else self._bias[which]
        return scheme.replay(dtype, ordered or orders(self.terms[which]), bias)

    def values(self, which: Array, totals: Array) -> Array:
        index = tuple(axis[which] for axis in self.sample.index)
        return self.sample.output.round(self.expectation.values_of(index, totals))

    def _plausible(self, dtype: DType) -> Iterator[tuple[int, Scheme]]:
        """Yields the schemes whose noise can be of the size seen, with their ranks."""
        accumulator, data = format_of(dtype), self.expectation.data
        foreign = data.bits < 24 and data != accumulator  # Only a few split sums are kept in another 16-bit type.
        if foreign and accumulator.bits > data.bits:
            return
        ordered = orders(self.terms[:_PEAK_SAMPLE])
        peaks = np.max([np.abs(rows.cumsum(axis=1)).max(axis=1) for rows in ordered], axis=0)
        swing, may_run = max(self.shares(peaks, slice(_PEAK_SAMPLE)).max(), 1), self._totals_fit(accumulator)
        drifts = self.drifts or self.sample.few_distinct
        # Where the output's rounding hides most errors, the mismatches are the largest only.
        selected = 2 if self.sample.bad[self.sample.typical].mean() < 0.6 or self.sample.few_distinct else 0
        for rank, scheme in enumerate(schemes(self.terms.shape[1:], len(ordered))):
            most = max((selected + math.sqrt(scheme.roundings)) * swing, drifts * (scheme.roundings + 2))
            sized = self.seen <= most * accumulator.unit if self.seen else rank < 2  # Overflows have no size.
            if sized and (may_run or scheme.roundings == 1) and not (foreign and scheme.roundings > 32):
                yield rank, scheme

    def _totals_fit(self, accumulator: Format) -> bool:
        """Returns whether the sums behind a wide output can have come out of that accumulator."""
        if self.sample.output.bits < 24 or self.expectation.epilogue:
            return True
        candidates = (self.sums.total + self.sum_error)[self.sample.bad], self.sample.actual[self.sample.bad]
        off = (np.abs(accumulator.round(values) - values) > accumulator.ulp(values, 1 / 16) for values in candidates)
        return any(each.mean() < 0.4 for each in off)

    def _refined(self, match: Match, which: Array) -> Match:
        """Tries the scheme on more elements, and also starting at the bias, and fused."""
        scheme, ordered = match.scheme, orders(self.terms[which])

        def best_of(variants: list[Scheme]) -> Match:
            misfits = [self._misfit(variant, match.dtype, which, ordered) for variant in variants]
            return match._replace(misfit=min(misfits), scheme=variants[int(np.argmin(misfits))])

        variants = [scheme, scheme._replace(bias_first=True)] if scheme.running and self._bias is not None else [scheme]
        best = best_of(variants)
        # A fused loop is slow to replay, so it is tried only if the unfused one is close but not exact.
        if len(scheme.starts) == self.expectation.term_count < 1 << 15 and _EXACT < best.misfit < 0.93:
            best = min(
                best, best_of([variant._replace(fused=True) for variant in variants]), key=lambda each: each.misfit
            )
        return best

    def _misfit(self, scheme: Scheme, dtype: DType, which: Array, ordered: list[Array]) -> float:
        predicted, actual = self.values(which, self.replay(scheme, dtype, which, ordered)), self.sample.actual[which]
        left = np.fmin(np.abs((predicted - actual) / self.sample.error[which]), 1.5)
        return float(np.where(predicted == actual, 0, left).mean())
