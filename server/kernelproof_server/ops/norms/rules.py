"""Tells the judge what a LayerNorm or an RMSNorm computes, and how their kernels go wrong."""

from collections.abc import Iterator
from functools import cached_property
from typing import ClassVar

from kernelproof._dtypes import Array
from kernelproof._report import Finding

from ...compare import causes
from ...compare.findings import counted, wrong
from ...explain.sampled.rules import Constant, Variant
from ...numerics.everywhere import is_constant
from ...numerics.formats import FLOAT16
from ..rows.blocks import padded_lengths, whole_blocks
from ..rows.rules import RowRules
from .reference import NormReference

_USUAL_EPS = (0.0, 1e-5, 1e-6)


class NormRules(RowRules):
    centered: ClassVar[bool]

    @cached_property
    def reference(self) -> NormReference:
        named, signature = dict(zip(self.signature.input_names, self.inputs, strict=False)), self.signature
        weight, bias = named.get("weight"), named.get("bias")
        return NormReference(self.input(0), weight, bias, signature.op.eps, self.centered, signature.outputs[0].dtype)

    def variants(self) -> Iterator[Variant | Constant]:
        yield from self._of_affine_steps()
        message = "The output matches squares that are summed in float16, and overflow there."
        yield self.variant(wrong("overflow", message), squares_in=FLOAT16)
        other = "RMSNorm, which subtracts no mean" if self.centered else "LayerNorm, which subtracts the mean"
        message = f"The output matches {other}."
        yield self.variant(wrong("other_function", message), centered=not self.centered)
        yield from self._of_row_length()
        yield from (self._with_eps(eps) for eps in _USUAL_EPS if eps != self.reference.eps)
        message = "The output matches a norm that adds eps to the root, not under it."
        yield self.variant(wrong("parameter", message, parameter="eps"), eps_outside=True)
        yield Constant(self.reference.eps, self._with_eps)

    def weak_inputs(self) -> Iterator[str]:
        yield from super().weak_inputs()
        if (weight := self.reference.weight) is not None and weight.size > 1 and is_constant(weight):
            yield "All weights are equal, as in a new layer, which hides mistakes in reading them."

    def _of_affine_steps(self) -> Iterator[Variant]:
        if self.reference.bias is not None:
            yield self.variant(causes.bias("left out", times=0), bias=None)
        if self.reference.weight is not None:
            message = "The output matches a norm that multiplies by 1 + weight, as Gemma's does."
            yield self.variant(wrong("other_function", message), weight_offset=1.0)
            yield self.variant(wrong("other_function", "The output matches a norm with no weight."), weight=None)

    def _of_row_length(self) -> Iterator[Variant]:
        length = self.shape[-1]
        if length > 1:
            message = f"The output matches a variance that is divided by n - 1 = {length - 1}, as torch.var's is."
            yield self.variant(wrong("divisor", message, counted=length - 1), variance_divisor=length - 1)
        for padded in padded_lengths(length):
            message = f"The output matches sums divided by the padded length {padded}, not {length}."
            yield self.variant(wrong("divisor", message, counted=padded), mean_divisor=padded, variance_divisor=padded)
            if self.centered:
                zeros = counted(padded - length, "zero")
                message = f"The output matches a variance that counts {zeros} of padding, with the mean subtracted."
                yield self.variant(wrong("padding", message, count=padded - length), padding=padded - length)
        for kept in whole_blocks(length):
            which = f"the last {length - kept} of {length} values from each row's sums"
            yield self.variant(causes.dropped_terms(which, start=kept, stop=length), summed=kept)

    def _with_eps(self, eps: float) -> Variant:
        return self.variant(causes.parameter("eps", eps, self.reference.eps), eps=eps)


class LayerNormRules(NormRules):
    centered = True

    def cheaper_variant(self, values: Array, mistakes: list[Finding]) -> Variant | None:
        """Cancellation gives each row a variance of its own. Where all rows are one, so does a factor or any eps."""
        exact = [mistake for mistake in mistakes if not {"roughly", "partial"} & mistake.details.keys()]
        if exact and not (all(map(_is_fitted, exact)) and self._has_one_row):
            return None
        return self.variant(causes.cancellation(), one_pass_output=values)

    @property
    def _has_one_row(self) -> bool:
        x = self.input(0)
        return bool((x == x[(0,) * (x.ndim - 1)]).all())


class RMSNormRules(NormRules):
    centered = False


def _is_fitted(mistake: Finding) -> bool:
    return mistake.kind == "scale" or mistake.details.get("value", 0.0) not in _USUAL_EPS
