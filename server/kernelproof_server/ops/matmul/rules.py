"""Tells the judge what a Matmul computes, and how its kernels go wrong."""

from collections.abc import Iterator

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._ops.matmul import Sizes
from kernelproof._report import Finding

from ...explain.failure import Failure, Hypothesis
from ...explain.rearranged import with_scale
from ...explain.rules import Rules
from ...families.sum import SumExpectation
from ...numerics.arithmetic import Arithmetic
from ...numerics.everywhere import is_constant
from .mistakes import matmul_mistakes
from .reference import MatmulReference, with_terms_last

_TF32_SWITCHES = (
    "Triton's tl.dot does this unless it is given input_precision='ieee', and PyTorch if "
    "torch.backends.cuda.matmul.allow_tf32 is True."
)
_REDUCTION_SWITCH = (
    "PyTorch lets cuBLAS add up a split K in 16 bits unless "
    "torch.backends.cuda.matmul.allow_{}_reduced_precision_reduction is False."
)
_SWITCH_NAMES = {"float16": "fp16", "bfloat16": "bf16"}
_STALE_NAN = "If the kernel computes x @ w + 0 * C, it keeps any NaN that the output's buffer held: skip that read."


class MatmulRules(Rules):
    @property
    def sizes(self) -> Sizes:
        sizes: Sizes = self.signature.op._sizes_of(self.signature.specs)
        return sizes

    def reference(self) -> MatmulReference:
        op, bias = self.signature.op, self.inputs[2]
        x, w = with_terms_last(self.input(0), not op.transpose_x), with_terms_last(self.input(1), op.transpose_w)
        return MatmulReference(self.sizes, x, w, None if bias is None else np.broadcast_to(bias, self.shape))

    def expect(self, arithmetic: Arithmetic) -> SumExpectation:
        return SumExpectation.of_products(self.signature, self.inputs, self.reference(), arithmetic)

    def mistakes(self, failure: Failure) -> Iterator[Hypothesis]:
        return with_scale(failure, matmul_mistakes(failure))

    def advice(self, finding: Finding) -> str | None:
        dtype = self.signature.data_dtype.name
        if finding.kind == "tf32":
            return _TF32_SWITCHES
        if finding.kind == "half_accumulate" and dtype in _SWITCH_NAMES:
            return _REDUCTION_SWITCH.format(_SWITCH_NAMES[dtype])
        return _STALE_NAN if finding.kind == "nan" and not finding.details["dropped"] else None

    def weak_inputs(self) -> Iterator[str]:
        if is_constant(self.input(1)):
            yield "All values of w are equal, which hides a transposed operand and mixed-up columns."
        else:
            yield from super().weak_inputs()

    def uses_tf32(self, allowed: bool) -> bool:
        return allowed or self.signature.op.precision == "tf32"

    @property
    def layouts(self) -> dict[Shape, str]:
        if not (self.sizes.has_rows and self.sizes.has_columns):
            return {}
        rows = len(self.sizes.batch)
        return {(*range(rows), rows + 1, rows): "transposed (column-major)"}
