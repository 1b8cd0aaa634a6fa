"""Recognises float32 operands that were rounded or cut to TF32."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from kernelproof._dtypes import Array

from ...arrays.quantiles import distinct
from ...arrays.tiling import Box, Index
from ...compare import causes
from ...compare.causes import Cause
from ...families.sum import SumExpectation
from ...families.terms import ReadTerms, Terms
from ...numerics.formats import FLOAT16, FLOAT32, TF32
from ...numerics.tf32 import TF32_ROUNDINGS, tf32_products
from .rounding import Rounding

_FEWEST_TO_CORRELATE = 16  # A replay halves the scatter of this many errors by chance once in 30,000 times.


class Tf32(Rounding):
    kind = "tf32"

    def reproduced(self) -> Cause | None:
        sample, probe = self.few.sample, self.few.probe
        for name, expectation, read in self._roundings():
            if not self.affordable(True) or not probe.fits(expectation.interval_of_terms(probe.index, read).value):
                continue
            interval = expectation.interval_of_terms(sample.index, read)
            hits = sample.hits(interval, strictly=True) | (
                np.abs(sample.actual - interval.value) < 0.1 * np.abs(sample.error)
            )
            # Equal sums give little evidence for anything, and a common factor would fit them no better.
            enough = sample.evidence(hits).sum() >= 2 or (sample.repeating and hits.all())
            if hits[sample.bad].mean() >= 0.6 and hits.mean() >= 0.75 and enough:
                return Cause(causes.tf32(name), replace(self.arithmetic, tf32=True))
        return None

    def resembled(self) -> Cause | None:
        """Finds TF32 beside the drift of tensor cores, which can be as large where partial sums grow and cancel."""
        sample = self.few.sample
        if distinct(sample.expected) < _FEWEST_TO_CORRELATE or not np.isfinite(sample.error).all():
            return None
        for name, expectation, read in self._roundings():
            if self.failure.budget.spend(len(sample.actual) * expectation.term_count):
                left = sample.actual - expectation.values_of_terms(sample.index, read)
                if left.std() < sample.error.std() / 2:
                    return Cause(causes.tf32(name), replace(self.arithmetic, tf32=True))
        return None

    def _roundings(self) -> Iterator[tuple[str, SumExpectation, ReadTerms]]:
        """Yields each way of rounding to TF32 with its terms, if TF32 can be the cause at all."""
        expectation, sample = self.few.expectation, self.few.sample
        if not isinstance(expectation, SumExpectation) or not self.products or expectation.data != FLOAT32:
            return
        if self.arithmetic.tf32 or self.error_in_terms > 4 * TF32.unit:
            return
        if sample.output == FLOAT16 and not self.allowed and self.failure.precisions["narrow_output"].reproduced():
            return  # Inputs that are cast to float16 look the same, and are then the likelier.
        for name in TF32_ROUNDINGS:
            yield name, expectation, partial(_rounded_terms, self.products, name)


def _rounded_terms(terms: Terms, way: str, index: Index, part: Box) -> Array:
    x, w, _ = terms.factors(index, part)
    assert w is not None
    return next(tf32_products(x, w, [way]))[1]
