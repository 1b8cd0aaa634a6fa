"""Recognises the cheaper arithmetic that one rounding of the operands or of the result reproduces."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Finding

from ...reference.conv import ConvReference
from .. import causes
from ..arithmetic import Arithmetic
from ..causes import Cause
from ..findings import imprecise, wrong
from ..formats import BFLOAT16, FLOAT16, FLOAT32, TF32, Format, format_of
from ..hidden import is_truncated
from ..quantiles import median
from ..second_look import subnormal_terms
from ..subject import PoolSelection
from ..sums import SumSubject
from ..tf32 import TF32_ROUNDINGS, tf32_terms
from .failure import Failure


@dataclass(frozen=True, eq=False)
class Roundings:
    failure: Failure
    _hits: dict[Arithmetic, Array | None] = field(default_factory=dict)

    def flushed_subnormals(self) -> Cause | None:
        signature, sample = self.failure.signature, self.failure.sample
        if FLOAT16 not in (format_of(signature.data_dtype), sample.output):
            return None
        kept = (FLOAT16.flush(sample.actual) != sample.actual) & np.isfinite(sample.actual)
        results = replace(self._arithmetic, flushed_subnormals=not kept.any())
        plain_sum = isinstance(self.failure.subject, SumSubject) and signature.tree is None
        excess = median((np.abs(sample.error) - sample.width)[sample.bad])
        slight = not plain_sum or excess <= 2 * FLOAT16.smallest_normal
        variants = {"results": results} if slight and not kept.any() else {}
        if format_of(signature.data_dtype) == FLOAT16 and self._flush_could_do_it():
            variants["inputs"] = replace(results, operands=FLOAT16.flush)
            if self._conv:
                variants["operands"] = replace(results, operands=FLOAT16.flush, bias_too=False)
        left = {what: self._left_under(way) for what, way in variants.items() if self._explains(way)}
        if not left:
            return None
        what = min(left, key=left.__getitem__)
        message = f"The output matches float16 subnormal {what} (below 6.1e-05) flushed to zero."
        return Cause(imprecise("flushed_subnormals", message, flushed=what), variants[what])

    def _flush_could_do_it(self) -> bool:
        """Whether a Conv's subnormal operands are enough for the errors."""
        probe = self.failure.probe
        if not self._conv or self.failure.signature.tree:
            return True
        read = partial(self._conv.factors, probe.index)
        flushable = sum(subnormal_terms(read(part), FLOAT16) for part in self._conv.parts(probe.index))
        return not (np.abs(probe.error) > flushable + 2 * (FLOAT16.smallest_normal + probe.width)).all()

    def truncation(self) -> Cause | None:
        sample, cheaper = self.failure.sample, replace(self._arithmetic, truncation=True)
        if self._arithmetic.noisy:
            return None
        toward_zero = np.abs(sample.actual) < np.abs(sample.expected)
        if self.failure.blank or toward_zero[sample.bad].mean() < 0.6 or not self._explains(cheaper):
            return None
        if self._left_under(cheaper) and not self._left_under(replace(self._arithmetic, narrow_steps=True)):
            return None
        inexact = sample.typical & (sample.error != 0) & np.isfinite(sample.error)
        both_ways = np.count_nonzero(inexact) >= 16 and toward_zero[inexact].mean() < 0.65
        wide_band = median((sample.width / sample.output.ulp(sample.actual))[sample.bad]) > 4
        if both_ways or (wide_band and np.count_nonzero(sample.bad) < 4):
            return None  # a few mismatches may lie toward zero by chance
        at_every_step = np.count_nonzero(inexact) >= 32 and toward_zero[inexact].mean() > 0.8
        if at_every_step or is_truncated(sample.band, sample.actual, sample.output).mean() >= 0.95:
            return Cause(causes.truncation(sample.output), cheaper)
        return None

    def ties(self) -> Finding | None:
        """A mistake, where every mismatch is a result half-way between two values that went to the odd one."""
        sample = self.failure.sample
        error, expected = sample.error[sample.bad], sample.expected[sample.bad]
        if not (np.abs(error) == sample.output.ulp(expected, 0.5)).all():
            return None
        ways = {"away from zero": error * expected > 0, "toward zero": error * expected < 0, "up": error > 0}
        way = next((way for way, holds in ways.items() if holds.all()), "to odd")
        return wrong("ties", f"Ties are rounded {way}, not to the even {sample.output.name}.", rounding=way)

    def narrow_output(self, share: float) -> Cause | None:
        sample, due = self.failure.sample, format_of(self.failure.signature.outputs[0].dtype)
        if (
            format_of(self.failure.signature.data_dtype).bits <= BFLOAT16.bits >= due.bits
            or not sample.actual[sample.bad & np.isfinite(sample.actual)].any()
        ):
            return None  # zeros and infinities show no precision
        data = format_of(self.failure.signature.data_dtype)
        best, fewest = None, len(sample.bad) + 1
        biased = self._conv is not None and self._conv.bias is not None
        for narrow, how, way in self._narrower():
            for arithmetic in (way, replace(way, bias_too=False)) if biased and way.operands else (way,):
                guess = share > 0.9 and sample.few_distinct and arithmetic.output != narrow  # known mistakes go first
                if (
                    fewest
                    and not guess
                    and self._explains(arithmetic, share)
                    and (left := self._left_under(arithmetic)) < fewest
                ):
                    best, fewest = (
                        Cause(causes.narrow_output(narrow, due if due.bits > narrow.bits else data, how), arithmetic),
                        left,
                    )
        return best

    def _left_under(self, arithmetic: Arithmetic) -> int:
        return int(np.count_nonzero(self.failure.sample.under(self.failure.subject.under(arithmetic)).bad))

    def _narrower(self) -> Iterator[tuple[Format, str, Arithmetic]]:
        sample, arithmetic = self.failure.sample, self._arithmetic
        due, data = (
            format_of(dtype) for dtype in (self.failure.signature.outputs[0].dtype, self.failure.signature.data_dtype)
        )
        for narrow in (BFLOAT16, FLOAT16, FLOAT32):
            if narrow.bits >= due.bits:
                if narrow.bits < data.bits and self._inputs_may_be_cast(narrow):  # as under autocast
                    yield narrow, "computed from inputs cast down to it", replace(arithmetic, operands=narrow.round)
                continue
            stored = (narrow.round(sample.actual) == sample.actual) | np.isnan(sample.actual)
            if self.failure.lone:  # on integer data, nearly any value is short
                stored &= ~sample.bad | (narrow.round(sample.expected) == sample.actual)
            if stored[sample.bad].mean() >= 0.8 and stored.mean() >= 0.9 and sample.actual[stored].any():
                cheaper = replace(arithmetic, compute=FLOAT32, storage=narrow, output=narrow)
                yield narrow, "cast up afterwards", cheaper
                if narrow.bits < data.bits:
                    yield narrow, "computed from inputs cast down to it", replace(cheaper, operands=narrow.round)
            elif narrow.bits < data.bits and self._inputs_may_be_cast(narrow):
                yield narrow, "computed from inputs cast down to it", replace(arithmetic, operands=narrow.round)

    def _inputs_may_be_cast(self, narrow: Format) -> bool:
        """A selection's result would be narrow too, and for a Conv with a wide result, float16 is TF32."""
        if not self.failure.widespread or isinstance(self.failure.subject, PoolSelection):
            return False
        if self._arithmetic.noisy or self._arithmetic.fast_math:  # so wide a bound admits any operands
            return False
        if self.failure.scan.stats.mismatches == 1 < self.failure.actual.size:
            return False
        if narrow == FLOAT16 and self._arithmetic.output != FLOAT16:
            return self._conv is None
        return self._error_in_terms < 2 * narrow.unit

    def tf32(self) -> Cause | None:
        subject, sample, probe = self.failure.subject, self.failure.sample, self.failure.probe
        if not isinstance(subject, SumSubject) or not self._conv or subject.data != FLOAT32:
            return None
        if self._arithmetic.tf32 or self._error_in_terms > 4 * TF32.unit:
            return None
        for name in TF32_ROUNDINGS:
            read = partial(tf32_terms, self._conv, name)
            if not self._affordable(True) or not probe.fits(subject.band_of_terms(probe.index, read).value):
                continue
            band = subject.band_of_terms(sample.index, read)
            hits = sample.hits(band, strictly=True) | (np.abs(sample.actual - band.value) < 0.1 * np.abs(sample.error))
            if hits[sample.bad].mean() >= 0.6 and hits.mean() >= 0.75 and sample.evidence(hits).sum() >= 2:
                return Cause(causes.tf32(name), replace(self._arithmetic, tf32=True))
        return None

    @property
    def _arithmetic(self) -> Arithmetic:
        return self.failure.subject.arithmetic

    @property
    def _conv(self) -> ConvReference | None:
        reference = getattr(self.failure.subject, "reference", None)
        return reference if isinstance(reference, ConvReference) else None

    def _affordable(self, rounds_operands: bool) -> bool:
        """Rounding a sum's operands takes about four times as long as reading them."""
        failure = self.failure
        return failure.budget.spend(4 * rounds_operands * len(failure.probe.actual) * failure.subject.term_count)

    def _explains(self, arithmetic: Arithmetic, share: float = 0.6) -> bool:
        """Most of the mismatches, without being at odds with the elements that are right."""
        sample = self.failure.sample
        if arithmetic not in self._hits:
            subject, hits = self.failure.subject.under(arithmetic), None
            if self._affordable(arithmetic.operands is not None) and not self.failure.probe.under(subject).bad.all():
                band = sample.band_under(subject)
                hits = replace(sample, output=arithmetic.output).hits(band, strictly=True)
                if arithmetic == replace(self._arithmetic, operands=arithmetic.operands, bias_too=arithmetic.bias_too):
                    # Other operands must bring the value closer, and not merely give a wider band.
                    hits &= ~(sample.bad & (np.abs(sample.actual - band.value) > np.abs(sample.error)))
            self._hits[arithmetic] = hits
        hits = self._hits[arithmetic]
        return hits is not None and bool(hits[sample.bad].mean() >= share and hits.mean() >= 0.75)

    @cached_property
    def _error_in_terms(self) -> float:
        """The typical mismatch of a sum, as a share of its magnitude. Rounded operands keep it to a few units."""
        subject, few = self.failure.subject, self.failure.sample.mismatches(7)
        if not isinstance(subject, SumSubject) or subject.epilogue or not np.isfinite(few.error).all():
            return 0.0
        magnitude = subject.magnitude(few.index, few.sums(subject))
        divisor = subject.reference.divisor_at(few.index)
        return median((np.abs(few.error) - few.width) * (1 if divisor is None else divisor) / magnitude)
