"""Recognises float16 subnormals that were flushed to zero."""

from dataclasses import replace

import numpy as np

from ...arrays.quantiles import median
from ...compare.causes import Cause
from ...compare.findings import imprecise
from ...families.sum import SumExpectation
from ...numerics.arithmetic import Arithmetic
from ...numerics.formats import FLOAT16, format_of
from .rounding import Rounding


class FlushedSubnormals(Rounding):
    kind = "flushed_subnormals"

    def allowance(self) -> Arithmetic | None:
        return replace(self.arithmetic, flushed_subnormals=True) if self.arithmetic.output == FLOAT16 else None

    def reproduced(self) -> Cause | None:
        signature, sample = self.few.signature, self.few.sample
        if FLOAT16 not in (format_of(signature.data_dtype), sample.output):
            return None
        kept = (FLOAT16.flush(sample.actual) != sample.actual) & np.isfinite(sample.actual)
        results = replace(self.arithmetic, flushed_subnormals=not kept.any())
        plain_sum = isinstance(self.few.expectation, SumExpectation) and signature.tree is None
        excess = median((np.abs(sample.error) - sample.width)[sample.bad])
        slight = not plain_sum or excess <= 2 * FLOAT16.smallest_normal
        variants = {"results": results} if slight and not kept.any() else {}
        if format_of(signature.data_dtype) == FLOAT16:
            variants["inputs"] = replace(results, operands=FLOAT16.flush)
            if self.products:
                variants["operands"] = replace(results, operands=FLOAT16.flush, bias_too=False)
        left = {what: self.left_under(way) for what, way in variants.items() if self.explains(way)}
        if not left:
            return None
        what = min(left, key=left.__getitem__)
        message = f"The output matches float16 subnormal {what} (below 6.1e-05) flushed to zero."
        return Cause(imprecise("flushed_subnormals", message, flushed=what), variants[what])
