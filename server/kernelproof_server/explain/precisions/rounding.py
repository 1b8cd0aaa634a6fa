"""Holds what is shared by the kinds that one rounding of the operands or of the result reproduces."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from kernelproof._dtypes import Array

from ...arrays.quantiles import median
from ...families.sum import SumExpectation
from ...families.terms import Terms
from ...numerics.arithmetic import Arithmetic
from ..failure import Failure
from .precision import Precision


@dataclass(frozen=True, eq=False)
class Rounding(Precision):
    _hits: dict[Arithmetic, Array | None] = field(default_factory=dict, init=False)

    @property
    def few(self) -> Failure:
        """Returns the failure, with a sample that is small enough to recompute from rounded operands."""
        return self.failure.for_reading_terms

    @property
    def products(self) -> Terms | None:
        """Returns the terms if each element is a sum of products, and otherwise None."""
        expectation = self.failure.expectation
        return (
            expectation.reference
            if isinstance(expectation, SumExpectation) and expectation.reference.products
            else None
        )

    def left_under(self, arithmetic: Arithmetic) -> int:
        return int(np.count_nonzero(self.few.sample.under(self.few.expectation.under(arithmetic)).bad))

    def affordable(self, rounds_operands: bool) -> bool:
        """Charges the budget for rounding the probe's operands, which takes about four times as long as a read."""
        failure = self.few
        return failure.budget.spend(4 * rounds_operands * len(failure.probe.actual) * failure.expectation.term_count)

    def explains(self, arithmetic: Arithmetic, share: float = 0.6) -> bool:
        """Returns whether the arithmetic reproduces `share` of the mismatches, and most of the whole sample."""
        sample = self.few.sample
        if arithmetic not in self._hits:
            expectation, hits = self.few.expectation.under(arithmetic), None
            if self.affordable(arithmetic.operands is not None) and not self.few.probe.under(expectation).bad.all():
                interval = sample.interval_under(expectation)
                hits = replace(sample, output=arithmetic.output).hits(interval, strictly=True)
                if arithmetic == replace(self.arithmetic, operands=arithmetic.operands, bias_too=arithmetic.bias_too):
                    # Other operands must bring the value closer, and not merely give a wider interval.
                    hits &= ~(sample.bad & (np.abs(sample.actual - interval.value) > np.abs(sample.error)))
            self._hits[arithmetic] = hits
        hits = self._hits[arithmetic]
        return hits is not None and bool(hits[sample.bad].mean() >= share and hits.mean() >= 0.75)

    @cached_property
    def error_in_terms(self) -> float:
        """Returns a sum's typical error as a share of its magnitude. Rounded operands give a few unit roundoffs."""
        expectation, few = self.few.expectation, self.few.sample.mismatches(7)
        if not isinstance(expectation, SumExpectation) or expectation.epilogue or not np.isfinite(few.error).all():
            return 0.0
        magnitude = expectation.magnitude(few.index, few.sums(expectation))
        divisor = expectation.reference.divisor_at(few.index)
        return median((np.abs(few.error) - few.width) * (1 if divisor is None else divisor) / magnitude)
