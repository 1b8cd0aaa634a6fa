"""Recognises sums kept in 16 bits, by replaying the usual ways of keeping them.

Rounding errors are as good as a fingerprint: only a replay that rounds the same partial sums correlates with them.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from kernelproof._dtypes import BFLOAT16, Array, DType
from kernelproof._report import Finding

from ...arrays.quantiles import distinct, median, quantile
from ...arrays.tiling import Index
from ...compare.causes import Cause
from ...compare.findings import imprecise
from ...families.sum import SumExpectation
from ...numerics.arithmetic import Arithmetic
from ...numerics.formats import format_of
from ...numerics.partial_sums import orders
from .half_schemes import Scheme, term_by_term
from .half_search import HalfSearch
from .precision import Precision
from .split_k import split_in_16_bits


class HalfAccumulate(Precision):
    kind = "half_accumulate"

    def reproduced(self) -> Cause | None:
        """Searches early only if allowed, or if the sum may have stalled, which mimics a factor or dropped terms."""
        urgent = self._sums and (self.failure.sample.few_distinct or self._sums.drifts or self.allowed)
        return self._replayed(surely=not self.allowed) if urgent else None

    def resembled(self) -> Cause | None:
        if (replayed := self._replayed(surely=False)) or not self._sums:
            return replayed
        split = self._sums.split_somewhere() or self._split
        transform = self.failure.precisions.get("transform")
        # A 16-bit transform has noise of the same size.
        if split and transform and (transform.resembled() or (transform.allowed and transform.allowance())):
            return None
        return split

    def allowance(self) -> Arithmetic | None:
        return self._sums.allowance() if self._sums else None

    def outweighs(self, mistakes: list[Finding]) -> bool:
        """Outweighs a rough fit of a common factor or of dropped terms, which a stalled 16-bit sum mimics."""
        if all(each.kind == "scale" for each in mistakes) and self._split:  # Equal sums all err alike.
            return True
        rough = all(each.kind in ("scale", "dropped_terms") and "roughly" in each.details for each in mistakes)
        return rough and self._replayed(surely=True) is not None

    def _replayed(self, surely: bool) -> Cause | None:
        failure, stats = self.failure, self.failure.scan.stats
        gross_and_lone = failure.lone and stats.max_bound_ratio > 256
        rare = stats.mismatches < min(failure.actual.size / 500, 8)
        return None if rare or gross_and_lone or failure.blank or not self._sums else self._sums.identify(surely)

    @cached_property
    def _split(self) -> Cause | None:
        return split_in_16_bits(self.failure, self._sums.expectation) if self._sums else None

    @cached_property
    def _sums(self) -> "HalfSums | None":
        expectation = self.failure.expectation
        if isinstance(expectation, SumExpectation) and expectation.term_count > 1:
            return HalfSums(expectation, self.failure.sample)
        return None


class HalfSums(HalfSearch):
    def identify(self, surely: bool) -> Cause | None:
        """Finds the scheme that reproduces the sample. `surely` asks for a match that chance could not give."""
        best = self.best
        if best is None:
            return None
        (_, rank, dtype, scheme), sample = best, self.sample
        unit, everything = format_of(dtype).unit, np.arange(len(sample.actual))
        totals = self.replay(scheme, dtype, everything)
        predicted = self.values(everything, totals)
        blur = np.minimum(sample.output.ulp(predicted), np.abs(sample.error) / 8)  # of a division or a bias in 16 bits
        exact = (
            (predicted == sample.actual)
            | (np.abs(predicted - sample.actual) <= blur)
            | (np.isnan(predicted) & np.isnan(sample.actual))
        )
        rounded_once = np.mean(sample.output.round(sample.expected) == sample.actual)  # a rival that it must beat
        if exact[sample.bad].mean() >= 0.8 and exact.mean() >= max(rounded_once, 0.8):
            slight = self.seen < 2 * unit and sample.output.bits <= 11
            lone_guess = len(sample.actual) < 4 and rank > 3
            if lone_guess or (surely and not slight and sample.evidence(exact).sum() < 2 * math.log2(rank + 1) + 2):
                return None
        elif not self._correlates(predicted) and not self._reproduces_a_part(exact):
            return None
        way = scheme.text(self.expectation.term_count)
        message = f"The output matches sums kept in {dtype.name}, {way}; float32 is due."
        finding = imprecise("half_accumulate", message, accumulator=dtype.name, scheme=way)
        noise = self.shares(totals - self.sums.total)
        # Noise has tails beyond any sample's. A drift, as of a stalled sum, has none.
        tails = 0 if self.drifts or (sample.few_distinct and self._met_every_sum) else 10 * math.sqrt(np.mean(noise**2))
        arithmetic = self._with_gain(max(1.5 * noise.max(), tails, 3 * unit))
        return Cause(finding, replace(arithmetic, replay=partial(self._replay_at, scheme, dtype)))

    def _reproduces_a_part(self, exact: Array) -> bool:
        """Returns whether enough matches to allow for a fault in the rest. Choosing the part costs a bit a mismatch."""
        return bool(self.sample.evidence(exact).sum() >= np.count_nonzero(self.sample.bad) + 24)

    @property
    def _met_every_sum(self) -> bool:
        """Returns whether the sample is large enough to have met every distinct sum."""
        return len(self.sample.actual) > 64 or len(self.sample.actual) > 8 * distinct(self.sample.expected)

    def _replay_at(self, scheme: Scheme, dtype: DType, index: Index, terms: Array) -> Iterator[Array]:
        rows, bias = orders(terms), self.expectation.reference.bias_at(index)
        has_accumulator = scheme.running or scheme.narrow_parts or format_of(dtype) == self.expectation.data
        for each in (scheme, *(term_by_term(self.expectation.term_count, len(rows)) if has_accumulator else ())):
            yield each.replay(dtype, rows, bias)

    def split_somewhere(self) -> Cause | None:
        """Recognises split sums by the size of their noise, since a library cuts them where no replay can guess."""
        sample, data = self.sample, self.expectation.data
        if data.bits >= 24 or self.expectation.term_count < 256 or np.count_nonzero(sample.typical) < 16:
            return None
        typical = sample.typical & np.isfinite(sample.error) & (sample.expected != 0)
        beyond = (np.abs(sample.error) > data.ulp(sample.expected, 0.55))[typical]
        if not beyond.size or beyond.mean() < 0.1 or abs(np.sign(sample.error / sample.expected)[typical].mean()) > 0.4:
            return None
        final = np.mean(self.shares(data.ulp(self.sums.total)[typical], typical) ** 2)  # the output's own rounding
        if np.mean(self.shares(self.sum_error[typical], typical) ** 2) - final / 12 > (0.7 * data.unit) ** 2:
            return None
        message = f"The errors are those of split sums kept in {data.name}, as cuBLAS may keep them; float32 is due."
        return Cause(imprecise("half_accumulate", message, accumulator=data.name), self._with_gain(8 * data.unit))

    def allowance(self) -> Arithmetic | None:
        """Allows a kernel that matches no scheme the noise that it shows, if 16-bit sums can have that much."""
        typical = np.flatnonzero(self.sample.typical)
        if not self.accumulators or self._systematic(typical):
            return None
        seen = self.shares(self.sum_error[typical], typical)
        worst = self.replay(Scheme(0, range(self.expectation.term_count)), self.accumulators[0], typical)
        possible = self.shares(worst - self.sums.total[typical], typical)
        if median(seen) > 1.5 * median(possible) + format_of(BFLOAT16).unit / 2:
            return None
        # A drift has no tails, so only the scatter around it is multiplied. Faults do not move the low quantile.
        drift = median(seen) if self.drifts or self._mostly_one_way(typical) else 0.0
        gain = 3 * drift + 40 * quantile(np.abs(seen - drift), 0.3)
        return self._with_gain(max(gain, 4 * self.expectation.arithmetic.output.unit))

    def _systematic(self, which: Array) -> bool:
        """Returns whether a factor or an offset is most of the error, in cancelling sums, which cannot stall."""
        sample, magnitude = self.sample, self.sums.norm + np.abs(self.sums.total)
        which = which[np.isfinite(sample.error / magnitude)[which]]
        if distinct(sample.expected[which]) < 24 or median((np.abs(self.sums.total) / self.sums.norm)[which]) > 2:
            return False
        errors = (sample.error / magnitude)[which]
        return any(
            abs(errors @ shape) > 0.9 * np.linalg.norm(errors) * np.linalg.norm(shape)
            and abs(np.sign(errors * shape).mean()) > 0.6
            for shape in ((sample.expected / magnitude)[which], 1 / magnitude[which])
        )

    def _mostly_one_way(self, which: Array) -> bool:
        signs = np.sign(np.nan_to_num(self.sample.error * self.sample.expected)[which])
        return bool(len(which) >= 32 and abs(signs.mean()) > 0.45)

    def _with_gain(self, gain: float) -> Arithmetic:
        return replace(self.expectation.arithmetic, half_accumulate=float(gain))

    def _correlates(self, predicted: Array) -> bool:
        """Returns whether the mismatches follow the replay. Errors of one sign fit any drift, so must equal it."""
        sample = self.sample
        usable = np.flatnonzero(sample.bad & np.isfinite(sample.error + predicted) & (sample.expected != 0))
        usable = usable[np.unique(sample.expected[usable].astype(np.float32), return_index=True)[1]]
        expected = sample.expected[usable]
        seen, replayed = sample.error[usable], predicted[usable] - expected
        if len(usable) < 10 or not 0.3 < median(np.abs(replayed)) / median(np.abs(seen)) < 3:
            return False
        if sample.one_way or abs(np.sign(seen).mean()) > 0.8:
            return bool(np.mean(predicted[usable] == sample.actual[usable]) >= 0.6)
        agree = np.abs(seen - replayed) < 0.6 * np.abs(seen)
        return bool(agree.mean() >= min(0.25 + 2.2 / math.sqrt(len(usable)), 0.9))
