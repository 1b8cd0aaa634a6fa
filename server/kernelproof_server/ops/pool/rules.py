"""Tells the judge what a Pool computes, and how its kernels go wrong."""

from collections.abc import Iterator

import numpy as np

from kernelproof._dtypes import Array, round_to
from kernelproof._ops.pool import SELECTING_KINDS

from ...explain.explanation import Explanation
from ...explain.failure import Failure, Hypothesis
from ...explain.rules import JudgeValues
from ...families.expectation import Expectation
from ...families.selection import TermSelection
from ...families.sum import SumExpectation
from ...numerics.arithmetic import Arithmetic
from ...numerics.everywhere import all_integers, is_constant, never_negative
from ...numerics.formats import format_of
from ..windows.rules import WindowRules
from .indices import check_pool_indices, explain_pool_indices
from .mistakes import pool_mistakes
from .reference import PoolReference


class PoolRules(WindowRules):
    result_name = "the window's right result"

    @property
    def reference(self) -> PoolReference:
        return PoolReference(self.geometry, self.input(0), self.signature.op.kind, self.signature.op.count_include_pad)

    def expect(self, arithmetic: Arithmetic) -> Expectation:
        reference = self.reference
        if reference.kind in SELECTING_KINDS:
            return TermSelection(self.shape, arithmetic, reference)
        integers = reference.kind == "sum" and all_integers(reference.x)
        return SumExpectation(
            self.shape, arithmetic, reference, format_of(self.signature.data_dtype), integers=integers
        )

    def judge(self, values: Array | None, indices: Array | None, judge_values: JudgeValues) -> Explanation:
        if indices is None:
            return super().judge(values, indices, judge_values)
        checked = check_pool_indices(self.reference, indices)
        of_indices = [] if checked.right.all() else [explain_pool_indices(self.reference, indices, checked)]
        if values is None:  # The statistics are then those of the cells that the indices name.
            found = judge_values(self.expect, round_to(checked.pointed, self.signature.outputs[0].dtype))
            return found._replace(cheaper=[], causes=of_indices, locations=[])
        found = judge_values(self.expect, values)
        return found._replace(locations=[*found.locations, *of_indices])

    def indices_right(self, indices: Array) -> bool:
        return bool(check_pool_indices(self.reference, indices).right.all())

    def mistakes(self, failure: Failure) -> Iterator[Hypothesis]:
        return pool_mistakes(failure, self.windows(failure))

    def weak_inputs(self) -> Iterator[str]:
        op, x = self.signature.op, self.input(0)
        yield from super().weak_inputs()
        if op.kind == "max" and x.dtype.kind != "u" and np.any(op.padding) and not is_constant(x) and never_negative(x):
            yield "x has no negative value, so a kernel that pads with zeros would pass."
