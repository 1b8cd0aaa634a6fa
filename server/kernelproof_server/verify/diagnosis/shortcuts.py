"""Recognises cheaper arithmetic. Each kind found comes with the arithmetic under which the output would be right."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...reference.conv import ConvReference
from .. import causes
from ..arithmetic import Arithmetic
from ..causes import Cause
from ..findings import imprecise
from ..formats import BFLOAT16, FLOAT16, FLOAT32, Format, format_of, is_float
from ..hidden import is_truncated
from ..sums import TF32_ROUNDINGS, SumSubject
from .failure import Failure
from .fast_math import fast_math
from .half_sums import HalfSums
from .transforms import Transforms

Test = Callable[[], Cause | None]


@dataclass(frozen=True, eq=False)
class Shortcuts:
    failure: Failure

    def reproduced(self, allow: tuple[str, ...]) -> dict[str, Test]:
        """Tests that reproduce the output so closely that they go before any known mistake."""
        if not is_float(self.failure.signature.data_dtype):
            return {}
        tests: dict[str, Test] = {
            "flushed_subnormals": self._flushed_subnormals,
            "truncation": self._truncation,
            "tf32": self._tf32,
            "narrow_output": lambda: self._narrow_or_fast(allow),
        }
        if "fast_math" in allow and self.failure.scan.stats.max_bound_ratio < 16:  # it may look like a slight mistake
            tests["fast_math"] = lambda: fast_math(self.failure)
        # A sum that is stuck looks like a common factor or dropped terms. Otherwise this costly test can wait.
        if self._half_sums and (
            self.failure.sample.few_distinct or self._half_sums.drifts or "half_accumulate" in allow
        ):
            tests["half_accumulate"] = lambda: self.half_accumulate(surely="half_accumulate" not in allow)
        return tests

    def resembled(self, allow: tuple[str, ...]) -> dict[str, Test]:
        """Tests that go by the size and pattern of the errors, for when no known mistake reproduces the output."""
        if not is_float(self.failure.signature.data_dtype):
            return {}
        return {
            "half_accumulate": lambda: self.half_accumulate(surely=False) or self._split_sums(allow),
            "narrow_output": lambda: self._narrow_output(share=0.6),
            "transform": lambda: self._transform,
            "fast_math": lambda: fast_math(self.failure),
        }

    def allowance(self, kind: str) -> Arithmetic | None:
        """What an allowed kind permits when nothing shows that the kernel uses it."""
        if kind == "half_accumulate":
            return self._half_sums.allowance() if self._half_sums else None
        if kind == "transform":
            cause = self._transforms.identify(allowed=True) if self._transforms else None
            return cause.arithmetic if cause else None
        if kind == "truncation":
            return replace(self._arithmetic, truncation=True)
        if kind == "fast_math" and self._arithmetic.compute == FLOAT32:
            return replace(self._arithmetic, fast_math=True)
        if kind == "flushed_subnormals" and self._arithmetic.output == FLOAT16:
            return replace(self._arithmetic, flushed_subnormals=True)
        return None

    @property
    def _arithmetic(self) -> Arithmetic:
        return self.failure.subject.arithmetic

    @cached_property
    def _half_sums(self) -> HalfSums | None:
        subject = self.failure.subject
        return (
            HalfSums(subject, self.failure.sample)
            if isinstance(subject, SumSubject) and subject.term_count > 1
            else None
        )

    @cached_property
    def _transforms(self) -> Transforms | None:
        subject = self.failure.subject
        if isinstance(subject, SumSubject) and isinstance(subject.reference, ConvReference):
            return Transforms(self.failure, subject, subject.reference)
        return None

    def half_accumulate(self, surely: bool) -> Cause | None:
        gross_and_lone = self.failure.lone and self.failure.scan.stats.max_bound_ratio > 256
        rare = self.failure.scan.stats.mismatches < min(self.failure.actual.size / 500, 8)
        return (
            None
            if rare or gross_and_lone or self.failure.blank or not self._half_sums
            else self._half_sums.identify(surely)
        )

    def _split_sums(self, allow: tuple[str, ...]) -> Cause | None:
        cause = self._half_sums.split_somewhere() if self._half_sums else None
        return None if cause and (self._transform or ("transform" in allow and self.allowance("transform"))) else cause

    @cached_property
    def _transform(self) -> Cause | None:
        return self._transforms.identify() if self._transforms else None

    def _explains(self, arithmetic: Arithmetic, share: float = 0.6) -> bool:
        """Most of the mismatches, without being at odds with the elements that are right."""
        subject, sample, probe = self.failure.subject.under(arithmetic), self.failure.sample, self.failure.probe
        if probe.under(subject).bad.all():
            return False
        hits = replace(sample, output=arithmetic.output).hits(subject.band(sample.index), strictly=True)
        return bool(hits[sample.bad].mean() >= share and hits.mean() >= 0.75)

    def _flushed_subnormals(self) -> Cause | None:
        signature, sample = self.failure.signature, self.failure.sample
        if FLOAT16 not in (format_of(signature.data_dtype), sample.output):
            return None
        kept = (FLOAT16.flush(sample.actual) != sample.actual) & np.isfinite(sample.actual)
        results = replace(self._arithmetic, flushed_subnormals=not kept.any())
        variants = {"results": results} if not kept.any() else {}
        if format_of(signature.data_dtype) == FLOAT16:
            variants["inputs"] = replace(results, operands=FLOAT16.flush)
            if self._transforms:
                variants["operands"] = replace(results, operands=FLOAT16.flush, bias_too=False)
        left = {what: self._left_under(way) for what, way in variants.items() if self._explains(way)}
        if not left:
            return None
        what = min(left, key=left.__getitem__)
        message = f"The output matches float16 subnormal {what} (below 6.1e-05) flushed to zero."
        return Cause(imprecise("flushed_subnormals", message, flushed=what), variants[what])

    def _truncation(self) -> Cause | None:
        sample, cheaper = self.failure.sample, replace(self._arithmetic, truncation=True)
        toward_zero = np.abs(sample.actual) < np.abs(sample.expected)
        if toward_zero[sample.bad].mean() < 0.6 or not self._explains(cheaper):
            return None
        inexact = sample.typical & (sample.error != 0) & np.isfinite(sample.error)
        at_every_step = np.count_nonzero(inexact) >= 32 and toward_zero[inexact].mean() > 0.8
        if at_every_step or is_truncated(sample.band, sample.actual, sample.output).mean() >= 0.95:
            return Cause(causes.truncation(sample.output), cheaper)
        return None

    def _narrow_or_fast(self, allow: tuple[str, ...]) -> Cause | None:
        """A function that is good to 11 bits can be the very same as one rounded to float16."""
        narrow = self._narrow_output(share=0.97)
        fast = fast_math(self.failure, proven=True) if narrow and "narrow_output" not in allow else None
        if not narrow or not fast:
            return narrow
        return fast if "fast_math" in allow else narrow._replace(also=fast.finding)

    def _narrow_output(self, share: float) -> Cause | None:
        sample, due = self.failure.sample, format_of(self.failure.signature.outputs[0].dtype)
        if not np.nan_to_num(sample.actual[sample.bad], posinf=0, neginf=0).any():
            return None  # zeros and infinities show no precision
        best, fewest = None, len(sample.bad) + 1
        biased = self._transforms is not None and self._transforms.reference.bias is not None
        for narrow, how, way in self._narrower():
            for arithmetic in (way, replace(way, bias_too=False)) if biased and way.operands else (way,):
                guess = share > 0.9 and sample.few_distinct and arithmetic.output != narrow  # known mistakes go first
                if (
                    fewest
                    and not guess
                    and self._explains(arithmetic, share)
                    and (left := self._left_under(arithmetic)) < fewest
                ):
                    best, fewest = Cause(causes.narrow_output(narrow, due, how), arithmetic), left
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
                continue
            stored = (narrow.round(sample.actual) == sample.actual) | np.isnan(sample.actual)
            if stored[sample.bad].mean() >= 0.8 and stored.mean() >= 0.9:
                cheaper = replace(arithmetic, compute=FLOAT32, storage=narrow, output=narrow)
                yield narrow, "cast up afterwards", cheaper
                if narrow.bits < data.bits:
                    yield narrow, "computed from inputs cast down to it", replace(cheaper, operands=narrow.round)
            elif (
                self.failure.widespread and narrow.bits < data.bits and not (narrow == FLOAT16 and self._transforms)
            ):  # for Conv, that is TF32
                yield narrow, "computed from inputs cast down to it", replace(arithmetic, operands=narrow.round)

    def _tf32(self) -> Cause | None:
        subject, sample, probe = self.failure.subject, self.failure.sample, self.failure.probe
        if (
            not isinstance(subject, SumSubject)
            or not self._transforms
            or subject.data != FLOAT32
            or self._arithmetic.tf32
        ):
            return None
        x, w, _ = self._transforms.reference.operands(probe.index)
        for name, rounding in TF32_ROUNDINGS.items():
            if probe.near(subject.band_of_terms(probe.index, rounding(x) * rounding(w)).value).mean() < 0.5:
                continue
            rounded = replace(self._transforms.reference, load=replace(self._arithmetic, operands=rounding).load)
            band = subject.band_of_terms(sample.index, rounded.terms(sample.index))
            hits = sample.hits(band, strictly=True) | (np.abs(sample.actual - band.value) < 0.1 * np.abs(sample.error))
            if hits[sample.bad].mean() >= 0.6 and hits.mean() >= 0.75 and sample.evidence(hits).sum() >= 2:
                return Cause(causes.tf32(name), replace(self._arithmetic, tf32=True))
        return None
