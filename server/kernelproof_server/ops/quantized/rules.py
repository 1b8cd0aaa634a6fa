"""Judges a quantised op as the same op on dequantised operands, with the bound and the mistakes of quantising."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from kernelproof._signature import Signature

from ...backend import Inputs
from ...explain.failure import Failure, Hypothesis
from ...explain.precisions.fast_math import FastMath
from ...explain.precisions.precision import Precision
from ...explain.precisions.tf32 import Tf32
from ...explain.precisions.truncation import Truncation
from ...explain.rules import Rules
from ...families.sum import SumExpectation
from ...families.terms import Terms
from ...numerics.arithmetic import Arithmetic
from ...numerics.everywhere import is_constant
from ...numerics.formats import is_float
from ..conv.rules import ConvRules
from ..matmul.rules import MatmulRules
from .cells import Cells
from .expectation import QuantizedSum
from .fp8_accumulate import Fp8Accumulate
from .mistakes import QuantizationMistakes
from .operand import Operand

# The other kinds are told by the last bits of a float, which an integer output has lost.
_SEEN_IN_INTEGERS = (Truncation, Tf32, FastMath)


@dataclass(frozen=True, eq=False)
class QuantizedRules(Rules):
    """Goes before an op's own rules, whose `inputs` then hold the dequantised x and w, and no scales."""

    operands: tuple[Operand, ...]
    magnitudes: Inputs | None  # These are x and w with magnitudes for any that has a zero point, if one does.

    @classmethod
    def of(cls, signature: Signature[Any], inputs: Inputs) -> Self:
        operands = tuple(Operand.of(signature, inputs, slot, cls.term_axes(signature, slot)) for slot in (0, 1))
        values, magnitudes = [operand.values() for operand in operands], None
        if not signature.is_exact and any(operand.zero_points for operand in operands):
            pairs = zip(operands, values, strict=True)
            magnitudes = [operand.magnitudes() if operand.zero_points else own for operand, own in pairs]
        return cls(signature, [*values, *inputs[2 : len(signature.inputs)]], operands, magnitudes)

    @staticmethod
    @abstractmethod
    def term_axes(signature: Signature[Any], slot: int) -> tuple[int, ...]: ...

    @abstractmethod
    def reference(self) -> Terms: ...

    def reference_on(self, operands: Inputs) -> Terms:
        """Returns the same sums over another x and w."""
        return replace(self, inputs=[*operands, *self.inputs[2:]]).reference()

    def expect(self, arithmetic: Arithmetic) -> QuantizedSum:
        with np.errstate(all="ignore"):
            plain = SumExpectation.of_products(self.signature, self.inputs, self.reference(), arithmetic)
        shifted = None
        if self.magnitudes:
            shifted = SumExpectation(plain.shape, arithmetic, self.reference_on(self.magnitudes), plain.data)
        own = {field.name: getattr(plain, field.name) for field in fields(plain)}
        cells, stored = (
            Cells(self.operands, self.reference_on),
            self.reference_on([each.data for each in self.operands]),
        )
        return QuantizedSum(
            **own, operands=self.operands, stored=stored, cells=cells, shifted=shifted, exact=self.signature.is_exact
        )

    def mistakes(self, failure: Failure) -> Iterator[Hypothesis]:
        if not all(operand.data.size for operand in self.operands):
            return super().mistakes(failure)
        own = QuantizationMistakes(failure)
        return itertools.chain(own.likely(), super().mistakes(failure), own.others())

    def weak_inputs(self) -> Iterator[str]:
        for operand in self.operands:
            for entries in (*operand.scales, *operand.zero_points):
                if is_constant(entries.grid):
                    yield f"All entries of {entries.name} are equal, which hides mistakes in indexing them."
        yield from super().weak_inputs()

    @property
    def precisions(self) -> tuple[type[Precision], ...]:  # type: ignore[override]
        if self.signature.is_exact:
            return ()
        return Fp8Accumulate, *(super().precisions if is_float(self.signature.outputs[0].dtype) else _SEEN_IN_INTEGERS)


class QuantizedMatmulRules(QuantizedRules, MatmulRules):
    reference = MatmulRules.reference

    @staticmethod
    def term_axes(signature: Signature[Any], slot: int) -> tuple[int, ...]:
        last = signature.op.transpose_w if slot else not signature.op.transpose_x
        return (max(len(signature.input(slot).shape) - (1 if last else 2), 0),)


class QuantizedConvRules(QuantizedRules, ConvRules):  # type: ignore[override]
    reference = ConvRules.reference

    @staticmethod
    def term_axes(signature: Signature[Any], slot: int) -> tuple[int, ...]:
        return tuple(range(1, len(signature.input(slot).shape)))
