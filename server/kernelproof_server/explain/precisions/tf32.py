"""Recognises float32 operands that were rounded or cut to TF32."""

from dataclasses import replace
from functools import partial

import numpy as np

from kernelproof._dtypes import Array

from ...arrays.tiling import Box, Index
from ...compare import causes
from ...compare.causes import Cause
from ...families.sum import SumExpectation
from ...families.terms import Terms
from ...numerics.formats import FLOAT16, FLOAT32, TF32
from ...numerics.tf32 import TF32_ROUNDINGS, tf32_products
from .rounding import Rounding


class Tf32(Rounding):
    kind = "tf32"

    def reproduced(self) -> Cause | None:
        expectation, sample, probe = self.few.expectation, self.few.sample, self.few.probe
        if not isinstance(expectation, SumExpectation) or not self.products or expectation.data != FLOAT32:
            return None
        if self.arithmetic.tf32 or self.error_in_terms > 4 * TF32.unit:
            return None
        if sample.output == FLOAT16 and not self.allowed and self.failure.precisions["narrow_output"].reproduced():
            return None  # Inputs that are cast to float16 look the same, and are then the likelier.
        for name in TF32_ROUNDINGS:
            read = partial(_rounded_terms, self.products, name)
            if not self.affordable(True) or not probe.fits(expectation.interval_of_terms(probe.index, read).value):
                continue
            interval = expectation.interval_of_terms(sample.index, read)
            hits = sample.hits(interval, strictly=True) | (
                np.abs(sample.actual - interval.value) < 0.1 * np.abs(sample.error)
            )
            if hits[sample.bad].mean() >= 0.6 and hits.mean() >= 0.75 and sample.evidence(hits).sum() >= 2:
                return Cause(causes.tf32(name), replace(self.arithmetic, tf32=True))
        return None


def _rounded_terms(terms: Terms, way: str, index: Index, part: Box) -> Array:
    x, w, _ = terms.factors(index, part)
    assert w is not None
    return next(tf32_products(x, w, [way]))[1]
