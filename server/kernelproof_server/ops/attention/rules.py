"""Tells the judge what an Attention computes. Its LSE is judged on its own, by the same rules."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._dtypes import Array

from ...compare import causes
from ...compare.findings import wrong
from ...compare.sample import Sample
from ...explain.explanation import Explanation
from ...explain.failure import Failure, Hypothesis
from ...explain.rules import JudgeValues
from ...explain.sampled.rules import Constant, Variant
from ...families.sampled import Sampled
from ...numerics.arithmetic import Arithmetic
from ...numerics.everywhere import is_constant
from ...numerics.interval import Interval, select
from ..rows.rules import RowRules
from .mistakes import attention_mistakes, key_range
from .reference import AttentionReference, Peaks

_SWAPPED = (0, 2, 1, 3)


class AttentionRules(RowRules):
    @cached_property
    def reference(self) -> AttentionReference:
        op, mask = self.signature.op, self.inputs[3] if len(self.inputs) > 3 else None
        order = _SWAPPED if op.layout == "bshd" else (0, 1, 2, 3)
        q, k, v = (self.input(slot).transpose(order) for slot in range(3))
        return AttentionReference(
            q,
            k,
            v,
            None if mask is None else np.broadcast_to(mask, (*q.shape[:3], k.shape[2])),
            Peaks(q, k, v),
            op.scale,
            op.softcap,
            **key_range(op.causal, op.window, q.shape[2], k.shape[2]),
            order=(0, 1, 2) if self._is_lse else order,
            dtype=self.signature.outputs[0].dtype,
        )

    def judge(self, values: Array | None, indices: Array | None, judge_values: JudgeValues) -> Explanation:
        if not self._is_lse:
            return super().judge(values, indices, judge_values)

        def with_either_infinity(arithmetic: Arithmetic) -> Sampled:
            expected = self.expect(arithmetic)
            expected.value[(expected.value == -np.inf) & (values == np.inf)] = np.inf
            return expected

        return super().judge(values, indices, lambda _, lse: judge_values(with_either_infinity, lse))

    def features(self) -> frozenset[str]:
        return frozenset({"sum", "product", "approximable", *(["tanh"] if self.reference.softcap else [])})

    def mistakes(self, failure: Failure) -> Iterator[Hypothesis]:
        sample = failure.sample
        if not self._is_lse and not sample.expected[sample.bad].any():
            lse = self.variant_formula(order=(0, 1, 2)).exact(self.roundings)

            def with_any_value(sample: Sample) -> Interval:
                has_no_key = lse[tuple(sample.index[axis] for axis in self.reference.order[:3])] == -np.inf
                return select(has_no_key, Interval.exactly(sample.actual), sample.interval)

            message = "Only the queries that have no key are wrong: they must give 0."
            yield Hypothesis(wrong("mask", message), with_any_value)
        yield from super().mistakes(failure)

    def variants(self) -> Iterator[Variant | Constant]:
        reference = self.reference
        for finding, changes in attention_mistakes(self.signature.op, reference):
            yield self.variant(finding, **changes)
        yield Constant(reference.scale, self._with_scale)

    def weak_inputs(self) -> Iterator[str]:
        for name, tensor in zip("qkv", self.inputs, strict=False):
            if tensor is not None and is_constant(tensor):
                yield f"All values of {name} are equal, which hides mistakes in the scores."

    def wrong_shapes(self) -> Iterator[tuple[str, Shape]]:
        yield "the other layout", (self.shape[0], self.shape[2], self.shape[1], *self.shape[3:])

    @property
    def layouts(self) -> dict[Shape, str]:
        return {} if self._is_lse else {_SWAPPED: "as bhsd" if self.signature.op.layout == "bshd" else "as bshd"}

    @property
    def _is_lse(self) -> bool:
        return self.signature.only == "lse"

    def _with_scale(self, scale: float) -> Variant:
        return self.variant(causes.parameter("scale", scale, self.reference.scale), scale=scale)
