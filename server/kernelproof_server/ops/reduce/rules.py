"""Tells the judge what a Reduce computes. Each family of kinds has rules of its own."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._dtypes import INT64, Array
from kernelproof._ops.reduce import ADDING_KINDS, INDEX_KINDS
from kernelproof._signature import Signature

from ...arrays.tiling import in_parallel
from ...backend import Inputs
from ...compare.findings import is_everywhere
from ...explain.explanation import Explanation
from ...explain.failure import Failure, Hypothesis
from ...explain.rules import JudgeValues, Rules
from ...families.selection import KnownValues, TermSelection
from ...families.sum import SumExpectation
from ...numerics.arithmetic import Arithmetic
from ...numerics.everywhere import all_integers
from ...numerics.formats import format_of, is_float
from .indices import explain_indices, right_indices
from .mistakes import extreme_mistakes, sum_mistakes
from .reference import ReduceReference


def reduce_rules(signature: Signature[Any], inputs: Inputs) -> Rules:
    if signature.op.kind in ADDING_KINDS:
        return (SumRules if is_float(signature.data_dtype) else IntegerSumRules)(signature, inputs)
    return (IndexRules if signature.op.kind in INDEX_KINDS else ExtremeRules)(signature, inputs)


class ReduceRules(Rules):
    @cached_property
    def reference(self) -> ReduceReference:
        op, x = self.signature.op, self.input(0)
        return ReduceReference(x, op.kind, op._axes(x.shape), self.shape)

    def wrong_shapes(self) -> Iterator[tuple[str, Shape]]:
        op, x = self.signature.op, self.input(0).shape
        yield f"keepdims={not op.keepdims}", replace(op, keepdims=not op.keepdims).output_shape(x)
        for axis in (*range(len(x)), None):
            yield f"axis={axis}", replace(op, kind="sum", axis=axis).output_shape(x)


class SumRules(ReduceRules):
    def expect(self, arithmetic: Arithmetic) -> SumExpectation:
        reference, data = self.reference, format_of(self.signature.data_dtype)
        integers = reference.kind == "sum" and all_integers(reference.x)  # A mean may divide each term.
        return SumExpectation(self.shape, arithmetic, reference, data, integers=integers)

    def mistakes(self, failure: Failure) -> Iterator[Hypothesis]:
        expectation = failure.expectation
        assert isinstance(expectation, SumExpectation)
        assert isinstance(expectation.reference, ReduceReference)
        return sum_mistakes(failure, expectation, expectation.reference)


class IntegerSumRules(ReduceRules):
    def expect(self, arithmetic: Arithmetic) -> KnownValues:
        totals = np.empty(self.shape, INT64)
        in_parallel(lambda box: np.copyto(totals[box], self.reference.integer_sums(box)), self.reference.boxes())
        return KnownValues(self.shape, arithmetic, totals)


class ExtremeRules(ReduceRules):
    def expect(self, arithmetic: Arithmetic) -> TermSelection:
        return TermSelection(self.shape, arithmetic, self.reference)

    def mistakes(self, failure: Failure) -> Iterator[Hypothesis]:
        assert isinstance(failure.expectation, TermSelection)
        return extreme_mistakes(failure, failure.expectation, self.reference)


class IndexRules(ReduceRules):
    """Among ties the expected indices follow the kernel's own choice."""

    precisions = ()

    def expect(self, arithmetic: Arithmetic) -> KnownValues:
        return KnownValues(self.shape, arithmetic, right_indices(self.reference))

    def indices_right(self, indices: Array) -> bool:
        given = np.atleast_1d(indices)
        return np.array_equal(given, right_indices(self.reference, given))

    def judge(self, values: Array | None, indices: Array | None, judge_values: JudgeValues) -> Explanation:
        assert indices is not None
        given = np.atleast_1d(indices)
        right = right_indices(self.reference, given)
        found = judge_values(partial(KnownValues, self.shape, expected=right), given)
        if np.array_equal(given, right):
            return found
        # Whole rows may be misplaced or never written, but no other mistake in values means anything for indices.
        patterns = [finding for finding in (*found.causes, *found.locations) if not is_everywhere(finding)]
        locations = [finding for finding in patterns if finding.kind in ("layout", "unwritten", "region")]
        return found._replace(causes=[explain_indices(self.reference, given, right)], locations=locations)
