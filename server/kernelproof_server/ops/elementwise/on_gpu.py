"""Elementwise needs no kernel of its own on the GPU, since the traced formula computes the expression."""

from collections.abc import Iterator

from ...gpu_reference.reference import GpuReference, Part
from ...gpu_reference.views import View


class ElementwiseOnGpu(GpuReference):
    def parts(self, wrong_indices: int) -> Iterator[Part]:
        yield Part(0, self.rules.signature.outputs[0].size)

    def operands(self) -> list[View]:
        return [self.input(slot) for slot in range(len(self.rules.inputs))]
