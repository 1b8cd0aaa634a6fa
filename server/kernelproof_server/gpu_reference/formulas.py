"""Traces the rules in verify/ into the formula that scan.cu applies to each element.

Its operands are the output; then the reference's value, or a sum's total, norm and divisor; then the bias; then the
inputs of the expression. Those that the problem does not have are left out.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelproof._dtypes import DType
from kernelproof._ops import Conv, Elementwise, Pool
from kernelproof._signature import Signature

from ..reference.sums import Sums
from ..verify.arithmetic import Arithmetic
from ..verify.band import Band, bound_ratio, unlimited
from ..verify.elementwise import ElementwiseSubject
from ..verify.everywhere import Test
from ..verify.formats import format_of
from ..verify.scan import Tolerance, classic_ratio, limits
from ..verify.subject import Subject
from ..verify.sums import SumSubject
from .symbols import Symbol, Tracer
from .tape import Formula

_ONE_ELEMENT = (np.zeros(1, np.intp),)


@dataclass(frozen=True, eq=False)
class _Input:
    dtype: DType
    value: Symbol

    def __getitem__(self, where: object) -> Symbol:
        return self.value.copy()


@dataclass(frozen=True, eq=False)
class _SumReference:
    term_count: int
    products: bool
    divisor: Symbol | None
    bias: Symbol | None

    def divisor_at(self, where: object) -> Symbol | None:
        return None if self.divisor is None else self.divisor.copy()

    def bias_at(self, where: object) -> Symbol | None:
        return None if self.bias is None else self.bias.copy()


def formula_for(signature: Signature[Any], subject: Subject, tolerance: Tolerance | None) -> Formula:
    of_sum = (subject.term_count, subject.integers, subject.exact_in_tf32) if isinstance(subject, SumSubject) else None
    return _traced(signature, subject.arithmetic, tolerance, of_sum)


def formula_of_test(holds: Test) -> Formula:
    tracer = Tracer()
    value: Any = tracer.operand()
    return tracer.formula({"holds": holds(value)})


@functools.lru_cache(maxsize=256)
def _traced(
    signature: Signature[Any],
    arithmetic: Arithmetic,
    tolerance: Tolerance | None,
    of_sum: tuple[int, bool, bool] | None,
) -> Formula:
    tracer: Any = Tracer()
    actual, output = tracer.operand(), arithmetic.output
    if of_sum is not None:
        band = _band_of_sum(tracer, signature, arithmetic, *of_sum)
    elif isinstance(signature.op, Elementwise):
        assert signature.tree is not None
        inputs, data = _inputs(tracer, signature, 0), format_of(signature.data_dtype)
        band = ElementwiseSubject((1,), arithmetic, signature.tree, inputs, data).band(_ONE_ELEMENT)
    else:
        band = arithmetic.as_output(Band.exactly(tracer.operand()))
    band = band.map(tracer.lift)
    zero_passes: Any = np.False_
    if tolerance is None:
        ratio = bound_ratio(band, actual, output)
    else:
        ratio = classic_ratio(band, actual, actual - band.value, tolerance, output)
        zero_passes = tolerance.admits_zero(band.value)
    results = {
        "expected": band.value,
        "ratio": ratio,
        "ulp": output.ulp(band.value),
        "zero_passes": zero_passes,
        "bound": limits(band, actual, actual - band.value, output, tolerance, signature.outputs[0].dtype),
        "unlimited": unlimited(band, output) if tolerance is None and not band.exact else np.False_,
    }
    formula: Formula = tracer.formula(results)
    return formula


def _band_of_sum(
    tracer: Any, signature: Signature[Any], arithmetic: Arithmetic, term_count: int, integers: bool, exact_in_tf32: bool
) -> Band:
    op, sums = signature.op, Sums(tracer.operand(), tracer.operand())
    divisor = tracer.operand() if isinstance(op, Pool) and op.kind == "avg" else None
    bias = tracer.operand() if isinstance(op, Conv) and signature.inputs[2] else None
    reference: Any = _SumReference(term_count, isinstance(op, Conv), divisor, bias)
    data, extras = format_of(signature.data_dtype), _inputs(tracer, signature, 3)
    subject = SumSubject((1,), arithmetic, reference, data, signature.tree, extras, integers, exact_in_tf32)
    return arithmetic.as_output(subject.finish(_ONE_ELEMENT, sums.total, subject.slack(_ONE_ELEMENT, sums)))


def _inputs(tracer: Tracer, signature: Signature[Any], first: int) -> tuple[Any, ...]:
    return tuple(_Input(spec.dtype, tracer.operand()) for spec in signature.inputs[first:] if spec)
