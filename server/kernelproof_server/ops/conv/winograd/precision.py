"""Puts the search for a transform in its place among the kinds of cheaper arithmetic."""

from functools import cached_property

from ....compare.causes import Cause
from ....explain.precisions.precision import Precision
from ....families.sum import SumExpectation
from ....families.terms import Terms
from ....numerics.arithmetic import Arithmetic
from ..reference import ConvReference
from .search import TransformSearch


class Transform(Precision):
    kind = "transform"

    def reproduced(self) -> Cause | None:
        return self._search.likely_in_16_bits(large_tile=False) if self.allowed and self._search else None

    def resembled(self) -> Cause | None:
        return self._identified

    def allowance(self) -> Arithmetic | None:
        cause = (self._search and self._search.identify(allowed=True)) or self.without_pattern()
        return cause.arithmetic if cause else None

    def without_pattern(self) -> Cause | None:
        sample = self.failure.sample
        if not self._search or self.failure.lone or not (sample.repeating or sample.few_distinct):
            return None
        return self._search.likely_in_16_bits(large_tile=True)

    @cached_property
    def _identified(self) -> Cause | None:
        return self._search.identify() if self._search else None

    @cached_property
    def _search(self) -> TransformSearch | None:
        expectation = self.failure.expectation
        assert isinstance(expectation, SumExpectation)
        reference = None if expectation.reference.is_long else self.as_conv(expectation.reference)
        return None if reference is None else TransformSearch(self.failure, expectation, reference)

    def as_conv(self, reference: Terms) -> ConvReference | None:
        """Returns the Conv whose outputs the sums are, if there is one."""
        assert isinstance(reference, ConvReference)
        return reference
