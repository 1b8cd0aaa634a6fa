"""Tells the judge what a Conv computes, and how its kernels go wrong."""

from collections.abc import Iterator

from kernelproof._report import Finding

from ...explain.failure import Failure, Hypothesis
from ...explain.precisions import PRECISIONS
from ...explain.rearranged import with_scale
from ...families.sum import SumExpectation
from ...families.terms import Terms
from ...numerics.arithmetic import Arithmetic
from ...numerics.everywhere import is_constant
from ..windows.rules import WindowRules
from .mistakes import conv_mistakes
from .reference import ConvReference
from .winograd.precision import Transform

TF32_SWITCH = "PyTorch does this on a GPU unless torch.backends.cudnn.allow_tf32 is False."


class ConvRules(WindowRules):
    precisions = (*PRECISIONS[:-1], Transform, PRECISIONS[-1])

    def reference(self) -> Terms:
        return ConvReference(self.geometry, self.input(0), self.input(1), self.inputs[2])

    def expect(self, arithmetic: Arithmetic) -> SumExpectation:
        return SumExpectation.of_products(self.signature, self.inputs, self.reference(), arithmetic)

    def mistakes(self, failure: Failure) -> Iterator[Hypothesis]:
        return with_scale(failure, conv_mistakes(failure, self.windows(failure)))

    def advice(self, finding: Finding) -> str | None:
        return TF32_SWITCH if finding.kind == "tf32" else None

    def weak_inputs(self) -> Iterator[str]:
        if is_constant(self.input(1)):
            yield "All weights are equal, which hides a flipped filter and mixed-up taps or channels."
        else:
            yield from super().weak_inputs()

    def uses_tf32(self, allowed: bool) -> bool:
        return allowed or self.signature.op.precision == "tf32"

    def group_size(self, axis: int) -> int:
        geometry = self.geometry
        grouped = (
            axis == (len(self.shape) - 1 if geometry.channels_last else 1)
            and 1 < geometry.groups < geometry.out_channels
        )
        return geometry.out_channels // geometry.groups if grouped else 0
