"""A Matmul kernel's own mistakes: an operand transposed, a batch stride of 0, or a bias along the wrong axis."""

from collections.abc import Iterator

import numpy as np

from kernelproof._dtypes import Array

from ...arrays.tiling import Index, widen
from ...compare import causes
from ...compare.findings import wrong
from ...explain.dropped import dropped_from_sum, may_lack_terms
from ...explain.expressions import function_mistakes
from ...explain.failure import Failure, Hypothesis
from ...explain.terms import bias_multiples, with_bias, with_reference
from ...families.sum import SumExpectation
from .reference import MatmulReference, with_terms_last


def matmul_mistakes(failure: Failure) -> Iterator[Hypothesis]:
    expectation = failure.expectation
    assert isinstance(expectation, SumExpectation)
    assert isinstance(expectation.reference, MatmulReference)
    if may_lack_terms(failure):
        yield from bias_multiples(failure, expectation)
        yield from _misread_bias(expectation, expectation.reference)
    if failure.widespread:
        yield from _transposed_operands(failure, expectation)
        yield from _lost_batch_strides(expectation, expectation.reference)
    if may_lack_terms(failure):
        yield from dropped_from_sum(failure, expectation)
    yield from function_mistakes(failure)


def _transposed_operands(failure: Failure, expectation: SumExpectation) -> Iterator[Hypothesis]:
    op, swapped = failure.signature.op, {}
    for slot, (name, terms_last) in enumerate((("x", not op.transpose_x), ("w", op.transpose_w))):
        if (transposed := _as_if_transposed(failure.rules.input(slot))) is not None:
            swapped[name] = with_terms_last(transposed, terms_last)
            flag = f"transpose_{name}"
            message = f"The output matches {name} transposed: its memory is read as for {flag}={not getattr(op, flag)}."
            yield with_reference(expectation, wrong("layout", message, tensor=name), **{name: swapped[name]})
    if len(swapped) == 2:
        message = "The output matches both x and w transposed, as if they were stored column-major."
        yield with_reference(expectation, wrong("layout", message, tensor="x and w"), **swapped)


def _as_if_transposed(stored: Array) -> Array | None:
    """What a kernel sees if it takes each row-major matrix for a column-major one."""
    if stored.ndim == 1 or 1 in stored.shape[-2:]:
        return None
    *batch, rows, columns = stored.shape
    if rows != columns and not stored.flags.c_contiguous:
        return None
    return stored.reshape(*batch, columns, rows).swapaxes(-1, -2)


def _lost_batch_strides(expectation: SumExpectation, reference: MatmulReference) -> Iterator[Hypothesis]:
    firsts = {}
    for name, operand in (("x", reference.x), ("w", reference.w)):
        axes = [axis for axis, size in enumerate(operand.shape[:-2]) if size > 1]
        if axes:
            firsts[name] = operand[(0,) * (operand.ndim - 2)]
            message = f"The output matches a batch stride of 0 in {name}: every product uses its first matrix."
            yield with_reference(expectation, wrong("layout", message, tensor=name), **{name: firsts[name]})
        for axis in axes if len(axes) > 1 else []:
            finding = wrong("layout", f"The output matches a stride of 0 in axis {axis} of {name}.", tensor=name)
            yield with_reference(expectation, finding, **{name: operand[(*[slice(None)] * axis, slice(1))]})
    if len(firsts) == 2:
        message = "The output matches a batch stride of 0 in x and w: every product is the first one."
        yield with_reference(expectation, wrong("layout", message, tensor="x and w"), **firsts)


def _misread_bias(expectation: SumExpectation, reference: MatmulReference) -> Iterator[Hypothesis]:
    if (bias := reference.bias) is None:
        return

    def first(index: Index) -> Array:
        return widen(bias[tuple(map(np.zeros_like, index))])

    def along_other_axis(index: Index) -> Array:
        # A kernel that reads past the end of the bias finds anything there, and one that guards the read wraps round.
        *batch, row, column = index
        return widen(bias[(*batch, column % bias.shape[-2], row % bias.shape[-1])])

    yield with_bias(expectation, causes.bias("its first value everywhere"), first)
    if reference.sizes.has_rows and reference.sizes.has_columns:
        finding = causes.bias("added along the wrong axis, with rows and columns swapped")
        yield with_bias(expectation, finding, along_other_axis)
