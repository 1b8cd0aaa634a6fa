"""Recognises results that stop at the largest finite value, where an infinity is due."""

from dataclasses import replace

import numpy as np

from ...compare.causes import Cause
from ...compare.findings import imprecise
from ...numerics.arithmetic import Arithmetic
from .rounding import Rounding


class Saturation(Rounding):
    kind = "saturation"

    def allowance(self) -> Arithmetic:
        return replace(self.arithmetic, saturation=True)

    def reproduced(self) -> Cause | None:
        sample, output = self.few.sample, self.arithmetic.output
        saturated = np.abs(sample.actual) == output.largest
        if not (saturated & sample.bad).any():
            return None
        left = sample.under(self.few.expectation.under(self.allowance())).bad
        if (left & saturated).any():  # That value is also what a max or a min starts from.
            return None
        message = f"Results beyond the range of {output.name} stop at {output.largest:.6g}, and are not infinite."
        return Cause(imprecise("saturation", message, limit=output.largest), self.allowance())
