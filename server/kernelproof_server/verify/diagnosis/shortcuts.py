"""Recognises cheaper arithmetic. Each kind found comes with the arithmetic under which the output would be right."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from ...reference.conv import ConvReference
from ..arithmetic import Arithmetic
from ..causes import Cause
from ..formats import FLOAT16, FLOAT32, is_float
from ..sums import SumSubject
from .failure import Failure
from .fast_math import fast_math
from .half_sums import HalfSums
from .long_sums import one_accumulator
from .narrow_steps import narrow_steps
from .roundings import Roundings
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
            "flushed_subnormals": self._roundings.flushed_subnormals,
            "truncation": self._roundings.truncation,
            "tf32": self._roundings.tf32,
            "narrow_output": lambda: self._narrow_or_fast(allow),
        }
        if self._arithmetic.output == FLOAT16:  # Inputs cast to float16 look like TF32, and are then the likelier.
            tests["tf32"] = tests.pop("tf32")
        if "fast_math" in allow and self.failure.scan.stats.max_bound_ratio < 16:  # it may look like a slight mistake
            tests["fast_math"] = lambda: fast_math(self.failure, proven=self.failure.sample.few_distinct)
        if "transform" in allow and (transforms := self._transforms):
            tests["transform"] = lambda: transforms.likely_in_16_bits(large_tile=False)
        if not self._arithmetic.noisy:
            tests["long_sum"] = lambda: one_accumulator(self.failure)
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
            "narrow_steps": lambda: narrow_steps(self.failure),
            "half_accumulate": lambda: self.half_accumulate(surely=False) or self._split_sums(allow),
            "narrow_output": lambda: self._roundings.narrow_output(share=0.6),
            "transform": lambda: self._transform,
            "fast_math": lambda: fast_math(self.failure),
        }

    def allowance(self, kind: str) -> Arithmetic | None:
        """What an allowed kind permits when nothing shows that the kernel uses it."""
        if kind == "half_accumulate":
            return self._half_sums.allowance() if self._half_sums else None
        if kind == "transform":
            cause = self._transforms.identify(allowed=True) if self._transforms else None
            cause = cause or self.on_repeating_data((kind,))
            return cause.arithmetic if cause else None
        if kind == "truncation":
            return replace(self._arithmetic, truncation=True)
        if kind == "narrow_steps":
            return replace(self._arithmetic, narrow_steps=True)
        if kind == "fast_math" and self._arithmetic.compute == FLOAT32:
            return replace(self._arithmetic, fast_math=True)
        if kind == "flushed_subnormals" and self._arithmetic.output == FLOAT16:
            return replace(self._arithmetic, flushed_subnormals=True)
        return None

    def on_repeating_data(self, allow: tuple[str, ...]) -> Cause | None:
        """Few distinct errors show no pattern, and fit other kinds by chance. An allowed Winograd may give them."""
        sample = self.failure.sample
        if "transform" not in allow or not self._transforms or not (sample.repeating or sample.few_distinct):
            return None
        return None if self.failure.lone else self._transforms.likely_in_16_bits(large_tile=True)

    @property
    def _arithmetic(self) -> Arithmetic:
        return self.failure.subject.arithmetic

    @cached_property
    def _roundings(self) -> Roundings:
        return Roundings(self.failure.for_reading_terms)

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
        if (
            isinstance(subject, SumSubject)
            and isinstance(subject.reference, ConvReference)
            and not subject.reference.is_long
        ):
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

    def _narrow_or_fast(self, allow: tuple[str, ...]) -> Cause | None:
        """A function that is good to 11 bits can be the very same as one rounded to float16."""
        narrow = self._roundings.narrow_output(share=0.97)
        fast = fast_math(self.failure, proven=True) if narrow and "narrow_output" not in allow else None
        if not narrow or not fast:
            return narrow
        return fast if "fast_math" in allow else narrow._replace(also=fast.finding)
