"""Recognises sums kept in 16 bits, by replaying the usual ways of keeping them.

Rounding errors are as good as a fingerprint: only a replay that rounds the same partial sums correlates with them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from kernelproof._dtypes import BFLOAT16, FLOAT16, Array, DType

from ...reference.sums import Sums, sums_of
from ..arithmetic import Arithmetic
from ..causes import Cause
from ..findings import imprecise
from ..formats import Format, format_of
from ..partial_sums import orders
from ..picking import spread
from ..quantiles import quantile
from ..sample import Sample
from ..sums import SumSubject
from .half_schemes import Scheme, schemes

_PROBE_TERMS = 1 << 15


@dataclass(frozen=True, eq=False)
class HalfSums:
    subject: SumSubject
    sample: Sample
    _chosen_rows: dict[tuple[int, bytes], Array] = field(default_factory=dict)

    def identify(self, surely: bool) -> Cause | None:
        """`surely` asks for a match that no other mistake could give by chance."""
        best = self._best()
        if best is None:
            return None
        (rank, scheme), sample = best, self.sample
        unit, everything = format_of(scheme.dtype).unit, np.arange(len(sample.actual))
        totals = self._replay(scheme, everything)
        predicted = self._values(everything, totals)
        blur = np.minimum(sample.output.ulp(predicted), np.abs(sample.error) / 8)  # of a division or a bias in 16 bits
        exact = (
            (predicted == sample.actual)
            | (np.abs(predicted - sample.actual) <= blur)
            | (np.isnan(predicted) & np.isnan(sample.actual))
        )
        if exact[sample.bad].mean() >= 0.8 and exact.mean() >= 0.8:
            slight = self._seen < 2 * unit and sample.output.bits <= 11
            lone_guess = len(sample.actual) < 4 and rank > 3
            if lone_guess or (surely and not slight and sample.evidence(exact).sum() < 2 * math.log2(rank + 1) + 2):
                return None
        elif not self._correlates(predicted):
            return None
        message = f"The output matches sums kept in {scheme.dtype.name}, {scheme.text}; float32 is due."
        finding = imprecise("half_accumulate", message, accumulator=scheme.dtype.name, scheme=scheme.text)
        noise = self._shares(totals - self._sums.total)
        # Noise has tails beyond any sample's. A drift, as of a sum that is stuck, has none.
        tails = (
            0 if self.drifts or (sample.few_distinct and len(sample.actual) > 64) else 10 * math.sqrt(np.mean(noise**2))
        )
        return Cause(finding, self._with_gain(max(1.5 * noise.max(), tails, 3 * unit)))

    def split_somewhere(self) -> Cause | None:
        """A library cuts a long sum where no replay can guess, but the noise is then of one narrow range of sizes."""
        sample, data = self.sample, self.subject.data
        if data.bits >= 24 or self.subject.term_count < 256 or np.count_nonzero(sample.typical) < 16:
            return None
        typical = sample.typical & np.isfinite(sample.error) & (sample.expected != 0)
        beyond = (np.abs(sample.error) > data.ulp(sample.expected, 0.55))[typical]
        if not beyond.size or beyond.mean() < 0.1 or abs(np.sign(sample.error / sample.expected)[typical].mean()) > 0.4:
            return None
        final = np.mean(self._shares(data.ulp(self._sums.total)[typical], typical) ** 2)  # the output's own rounding
        if np.mean(self._shares(self._sum_error[typical], typical) ** 2) - final / 12 > (0.7 * data.unit) ** 2:
            return None
        message = f"The errors are those of split sums kept in {data.name}, as cuBLAS may keep them; float32 is due."
        return Cause(imprecise("half_accumulate", message, accumulator=data.name), self._with_gain(4 * data.unit))

    def allowance(self) -> Arithmetic | None:
        """For a kernel that may use 16-bit sums but matches no scheme: its own noise, if 16-bit sums can have it."""
        if not self._accumulators:
            return None
        typical = np.flatnonzero(self.sample.typical)
        seen = self._shares(self._sum_error[typical], typical)
        worst = next(schemes(self._accumulators[0], self._terms.shape[1:], 1))
        possible = self._shares(self._replay(worst, typical) - self._sums.total[typical], typical)
        if np.median(seen) > 1.5 * np.median(possible) + format_of(BFLOAT16).unit / 2:
            return None
        return self._with_gain(max(40 * quantile(seen, 0.3), 4 * self.subject.arithmetic.output.unit))

    def _with_gain(self, gain: float) -> Arithmetic:
        return replace(self.subject.arithmetic, half_accumulate=float(gain))

    @cached_property
    def _terms(self) -> Array:
        return self.subject.reference.terms(self.sample.index)

    @cached_property
    def _rows(self) -> list[Array]:
        return orders(self._terms)

    @cached_property
    def _sums(self) -> Sums:
        return sums_of(self._terms)

    @cached_property
    def _bias(self) -> Array | None:
        return self.subject.reference.bias_at(self.sample.index)

    @cached_property
    def _magnitude(self) -> Array:
        return self.subject.magnitude(self.sample.index, self._sums)

    @cached_property
    def _sum_error(self) -> Array:
        """The error in the sum that would give each element's error."""
        return np.asarray(self.sample.error / self.subject.slope(self.sample.index, self._sums))

    def _shares(self, errors: Array, which: Array | slice = slice(None)) -> Array:
        """Of the magnitudes. Never empty."""
        shares = np.abs(errors) / self._magnitude[which]
        return shares[np.isfinite(shares)] if np.isfinite(shares).any() else np.zeros(1)

    @cached_property
    def _seen(self) -> float:
        return float(np.median(self._shares(self._sum_error[self.sample.bad], self.sample.bad)))

    @cached_property
    def drifts(self) -> bool:
        """Whether the errors go one way on one-signed data, as those of a sum that is stuck do."""
        if not self.sample.one_way:
            return False
        sums = sums_of(self.subject.reference.terms(self.sample.mismatches(5).index))
        return bool(np.median(np.abs(sums.total) / sums.norm) > 2.5)

    @cached_property
    def _accumulators(self) -> list[DType]:
        if self.subject.arithmetic.compute.bits > 24:
            return []
        if (
            self.subject.data.name != "float16" and np.max(self._magnitude) < 2.0**-14
        ):  # float16 would lose them altogether, which is no mere imprecision
            return [BFLOAT16]
        return [BFLOAT16, FLOAT16] if self.subject.data.name == "bfloat16" else [FLOAT16, BFLOAT16]

    def _plausible(self, dtype: DType) -> Iterator[tuple[int, Scheme]]:
        """The schemes whose noise is of about the size seen, with their ranks."""
        accumulator, data, seen = format_of(dtype), self.subject.data, self._seen
        foreign = data.bits < 24 and data != accumulator  # kept only for a few split sums, and only if it is coarser
        if foreign and accumulator.bits > data.bits:
            return
        drifts = self.drifts or self.sample.few_distinct
        rows = [rows[:8] for rows in self._rows]
        peaks = np.max([np.abs(part.cumsum(axis=1)).max(axis=1) for part in rows], axis=0)
        swing, density = max(self._shares(peaks, slice(8)).max(), 1), float(np.mean(rows[0] != 0))
        may_run = self._totals_fit(accumulator)
        for rank, scheme in enumerate(schemes(dtype, self._terms.shape[1:], len(rows))):
            walk = accumulator.unit * math.sqrt(scheme.roundings)
            least = 0 if drifts or self._alternates else walk * math.sqrt(density) / 16 / swing
            most = max((2 * accumulator.unit + walk) * swing, drifts * scheme.roundings * accumulator.unit)
            fits = (least <= seen or rank < 2) and seen <= most if seen else rank < 2  # no size: all are overflows
            in_16_bits = scheme.running or scheme.roundings > 1
            if fits and (may_run or not in_16_bits) and not (foreign and scheme.roundings > 32):
                yield rank, scheme

    @cached_property
    def _alternates(self) -> bool:
        """Whether the terms cancel as they go, which keeps the partial sums, and so the noise, small."""
        return any(
            np.median(np.abs(rows[:8].cumsum(axis=1))) < 0.15 * np.median(self._sums.norm[:8]) for rows in self._rows
        )

    def _totals_fit(self, accumulator: Format) -> bool:
        """Whether the sums behind a wide output can have come out of that accumulator."""
        if self.sample.output.bits < 24 or self.subject.epilogue:
            return True
        totals = (self._sums.total + self._sum_error)[self.sample.bad]
        candidates = (totals, self.sample.actual[self.sample.bad])
        off = (np.abs(accumulator.round(values) - values) > accumulator.ulp(values, 1 / 16) for values in candidates)
        return any(each.mean() < 0.4 for each in off)

    def _best(self) -> tuple[int, Scheme] | None:
        bad, count = np.flatnonzero(self.sample.bad), self.subject.term_count
        probe = bad[spread(len(bad), max(min(_PROBE_TERMS // count, 24), 12 if count < 1 << 16 else 2))]
        exposed = self.sample.typical & (self._sums.norm > 0) & (self.sample.expected != 0)
        gross = self._seen > 64 * self.sample.output.unit and self.sample.output.bits < 24
        if gross and exposed.sum() >= 32 and self.sample.bad[exposed].mean() < 0.2:
            return None  # noise of that size would spare few elements
        ranked = []
        for dtype in self._accumulators:
            for rank, scheme in self._plausible(dtype):
                ranked.append((self._misfit(scheme, probe), rank, scheme))
                if ranked[-1][0] == 0 and self._misfit(scheme, bad) < 0.02:
                    return rank, scheme
        finalists = [
            (self._misfit(variant, bad), rank, variant)
            for misfit, rank, scheme in sorted(ranked, key=lambda entry: entry[:2])[:3]
            if misfit < 0.8
            for variant in self._variants(scheme)
        ]
        return min(finalists, key=lambda entry: entry[:2])[1:] if finalists else None

    def _variants(self, scheme: Scheme) -> list[Scheme]:
        variants = [scheme, scheme._replace(running=True)] if "lanes" in scheme.text else [scheme]
        return [*variants, scheme._replace(bias_first=True)] if scheme.running and self._bias is not None else variants

    def _replay(self, scheme: Scheme, which: Array) -> Array:
        key = scheme.order, which.tobytes()
        if key not in self._chosen_rows:
            self._chosen_rows[key] = self._rows[scheme.order][which]
        return scheme.replay(self._chosen_rows[key], None if self._bias is None else self._bias[which])

    def _values(self, which: Array, totals: Array) -> Array:
        index = tuple(axis[which] for axis in self.sample.index)
        return self.sample.output.round(self.subject.values_of(index, totals))

    def _misfit(self, scheme: Scheme, which: Array) -> float:
        predicted, actual = self._values(which, self._replay(scheme, which)), self.sample.actual[which]
        left = np.fmin(np.abs((predicted - actual) / self.sample.error[which]), 1.5)
        return float(np.where(predicted == actual, 0, left).mean())

    def _correlates(self, predicted: Array) -> bool:
        """Among the mismatches. Errors that all go one way would correlate with any drift, so those must be equal."""
        sample = self.sample
        usable = np.flatnonzero(sample.bad & np.isfinite(sample.error + predicted) & (sample.expected != 0))
        usable = usable[np.unique(sample.expected[usable].astype(np.float32), return_index=True)[1]]
        expected = sample.expected[usable]
        seen, replayed = sample.error[usable], predicted[usable] - expected
        if len(usable) < 10 or not 0.3 < np.median(np.abs(replayed)) / np.median(np.abs(seen)) < 3:
            return False
        if sample.one_way:
            return bool(np.mean(predicted[usable] == sample.actual[usable]) >= 0.6)
        agree = np.abs(seen - replayed) < 0.6 * np.abs(seen)
        return bool(agree.mean() >= min(0.25 + 2.2 / math.sqrt(len(usable)), 0.9))
