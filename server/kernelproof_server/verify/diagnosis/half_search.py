"""Searches the ways of keeping a sum in 16 bits for the one whose replay comes closest to a sample."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelproof._dtypes import BFLOAT16, FLOAT16, Array, DType

from ...reference.sums import Sums
from ..formats import Format, format_of
from ..partial_sums import orders
from ..picking import spread
from ..quantiles import median
from ..sample import COSTLY_SUM, Sample
from ..sums import SumSubject
from .half_schemes import Scheme, replay, schemes

_PROBE_TERMS = 1 << 12
_GLANCE = 8


@dataclass(frozen=True, eq=False)
class HalfSearch:
    subject: SumSubject
    sample: Sample

    @cached_property
    def _terms(self) -> Array:
        return self.sample.terms(self.subject)

    @cached_property
    def _running(self) -> list[Array]:
        """The magnitudes of the first few elements' partial sums, in each order."""
        return [np.abs(rows.cumsum(axis=1)) for rows in orders(self._terms[:_GLANCE])]

    @cached_property
    def candidates(self) -> tuple[Scheme, ...]:
        return schemes(self._terms.shape[1:], len(self._running))

    @cached_property
    def sums(self) -> Sums:
        return self.sample.sums(self.subject)

    @cached_property
    def _bias(self) -> Array | None:
        return self.subject.reference.bias_at(self.sample.index)

    @cached_property
    def _magnitude(self) -> Array:
        return self.subject.magnitude(self.sample.index, self.sums)

    @cached_property
    def sum_error(self) -> Array:
        """The error in the sum that would give each element's error."""
        return np.asarray(self.sample.error / self.subject.slope(self.sample.index, self.sums))

    def shares(self, errors: Array, which: Array | slice = slice(None)) -> Array:
        """Of the magnitudes. Never empty."""
        shares = np.abs(errors) / self._magnitude[which]
        return shares[np.isfinite(shares)] if np.isfinite(shares).any() else np.zeros(1)

    @cached_property
    def seen(self) -> float:
        return median(self.shares(self.sum_error[self.sample.bad], self.sample.bad))

    @cached_property
    def drifts(self) -> bool:
        """Whether the errors go one way on one-signed data, as those of a sum that is stuck do."""
        if not self.sample.one_way:
            return False
        sums = self.sample.mismatches(5).sums(self.subject)
        return bool(median(np.abs(sums.total) / sums.norm) > 2.5)

    @cached_property
    def accumulators(self) -> list[DType]:
        if self.subject.arithmetic.compute.bits > 24:
            return []
        if (
            self.subject.data.name != "float16" and np.max(self._magnitude) < 2.0**-14
        ):  # float16 would lose them altogether, which is no mere imprecision
            return [BFLOAT16]
        return [BFLOAT16, FLOAT16] if self.subject.data.name == "bfloat16" else [FLOAT16, BFLOAT16]

    def _plausible(self, dtype: DType) -> Iterator[tuple[int, Scheme]]:
        """The schemes whose noise is of about the size seen, with their ranks."""
        accumulator, data, seen = format_of(dtype), self.subject.data, self.seen
        foreign = data.bits < 24 and data != accumulator  # kept only for a few split sums, and only if it is coarser
        if foreign and accumulator.bits > data.bits:
            return
        drifts = self.drifts or self.sample.few_distinct
        swing, may_run = self._swing, self._totals_fit(accumulator)
        # Where the output's rounding hides most errors, the mismatches are the largest only.
        selected = 2 if self.sample.bad[self.sample.typical].mean() < 0.6 or self.sample.few_distinct else 0

        @functools.cache
        def fits(roundings: int, running: bool, likeliest: bool) -> bool:
            walk = accumulator.unit * math.sqrt(roundings)
            least = 0 if drifts or likeliest or self._alternates else walk * self._exposed / 16 / swing
            most = max((selected * accumulator.unit + walk) * swing, drifts * (roundings + 2) * accumulator.unit)
            sized = least <= seen <= most if seen else likeliest  # no size: all are overflows
            return sized and (may_run or not (running or roundings > 1)) and not (foreign and roundings > 32)

        if seen <= (self.subject.term_count + 2) * accumulator.unit * swing:
            ranked = enumerate(self.candidates)
            yield from (entry for entry in ranked if fits(entry[1].roundings, entry[1].running, entry[0] < 2))

    @cached_property
    def _swing(self) -> float:
        """The largest partial sum, as a share of the magnitude."""
        peaks = np.max([sums.max(axis=1) for sums in self._running], axis=0)
        return float(max(self.shares(peaks, slice(_GLANCE)).max(), 1))

    @cached_property
    def _exposed(self) -> float:
        """The share of the usual noise that is left, since terms may be zero and a bias may be added afterwards."""
        own = min(median(self.shares(self.sums.norm + np.abs(self.sums.total))), 1)
        return math.sqrt(np.mean(self._terms[:_GLANCE] != 0)) * own

    @property
    def _may_be_plain(self) -> bool:
        return next(self._plausible(self.accumulators[0]), (1,))[0] == 0

    @cached_property
    def _alternates(self) -> bool:
        """Whether the terms cancel as they go, which keeps the partial sums, and so the noise, small."""
        norm = median(self.sums.norm[:_GLANCE])
        return any(median(sums[:, :: sums.shape[1] // 64 | 1]) < 0.15 * norm for sums in self._running)

    def _totals_fit(self, accumulator: Format) -> bool:
        """Whether the sums behind a wide output can have come out of that accumulator."""
        if self.sample.output.bits < 24 or self.subject.epilogue:
            return True
        totals = (self.sums.total + self.sum_error)[self.sample.bad]
        candidates = (totals, self.sample.actual[self.sample.bad])
        off = (np.abs(accumulator.round(values) - values) > accumulator.ulp(values, 1 / 16) for values in candidates)
        return any(each.mean() < 0.4 for each in off)

    @cached_property
    def best(self) -> tuple[int, DType, Scheme] | None:
        bad, count = np.flatnonzero(self.sample.bad), self.subject.term_count
        probe = bad[spread(len(bad), max(min(_PROBE_TERMS // count, 16), 10 if count < 1 << 16 else 2))]
        exposed = self.sample.typical & (self.sums.norm > 0) & (self.sample.expected != 0)
        gross = self.seen > 64 * self.sample.output.unit and self.sample.output.bits < 24
        if gross and exposed.sum() >= 32 and self.sample.bad[exposed].mean() < 0.2:
            return None  # noise of that size would spare few elements
        if self.accumulators and (self.drifts or (self.subject.term_count >= COSTLY_SUM and self._may_be_plain)):
            plain, dtype = self.candidates[0], self.accumulators[0]  # by far the most common, and exact if it is one
            if not any(self._misfits([plain], dtype, which)[0] for which in (probe[:3], bad[spread(len(bad), 29)])):
                return 0, dtype, plain
        ranked = []
        for dtype in self.accumulators:
            plausible = list(self._plausible(dtype))
            misfits = self._misfits([scheme for _, scheme in plausible], dtype, probe) if plausible else []
            ranked += [(misfit, rank, dtype, scheme) for misfit, (rank, scheme) in zip(misfits, plausible, strict=True)]
        ranked.sort(key=lambda entry: entry[:2])
        finalists: list[tuple[float, int, DType, Scheme]] = []
        for place, (misfit, rank, dtype, scheme) in enumerate(ranked):
            if (place < 3 and misfit < 0.75) or (rank < 2 and misfit < 0.95):
                finalists += self._closer(rank, dtype, scheme, bad[spread(len(bad), 29)])
                if min(entry[0] for entry in finalists) < 0.02:
                    break
        best = min(finalists, key=lambda entry: entry[:2], default=None)
        return best[1:] if best and best[0] < 0.9 else None

    def _closer(self, rank: int, dtype: DType, scheme: Scheme, which: Array) -> list[tuple[float, int, DType, Scheme]]:
        """The misfits of a scheme and of its variants."""
        variants = self._variants(scheme)
        misfits = self._misfits(variants, dtype, which)
        if (
            scheme.running
            and callable(scheme.parts)
            and 0.02 < min(misfits) < 0.93
            and self.subject.term_count < 1 << 15
        ):
            fused = [variant._replace(fused=True) for variant in variants]  # slow, so only on this sign of it
            variants, misfits = variants + fused, misfits + self._misfits(fused, dtype, which)
        return [(misfit, rank, dtype, variant) for misfit, variant in zip(misfits, variants, strict=True)]

    def _variants(self, scheme: Scheme) -> list[Scheme]:
        variants = [scheme, scheme._replace(running=True)] if scheme.accumulators else [scheme]
        return [*variants, scheme._replace(bias_first=True)] if scheme.running and self._bias is not None else variants

    def replay(self, chosen: Sequence[Scheme], dtype: DType, which: Array) -> Array:
        return replay(chosen, dtype, orders(self._terms[which]), None if self._bias is None else self._bias[which])

    def values(self, which: Array, totals: Array) -> Array:
        index = tuple(axis[which] for axis in self.sample.index)
        return self.sample.output.round(self.subject.values_of(index, totals))

    def _misfits(self, chosen: Sequence[Scheme], dtype: DType, which: Array) -> list[float]:
        predicted, actual = self.values(which, self.replay(chosen, dtype, which)), self.sample.actual[which]
        left = np.fmin(np.abs((predicted - actual) / self.sample.error[which]), 1.5)
        return list(np.where(predicted == actual, 0, left).mean(axis=1))
