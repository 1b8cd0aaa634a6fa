"""Recognises results that go up or down at random, to the nearer value more often."""

import math
from dataclasses import replace

import numpy as np

from ...compare.causes import Cause
from ...compare.findings import imprecise
from ...numerics.arithmetic import Arithmetic
from .rounding import Rounding

_FEWEST = 6  # With fewer results rounded to the further value, a rate means nothing.
_SIGMAS = 4


class StochasticRounding(Rounding):
    kind = "stochastic_rounding"

    def allowance(self) -> Arithmetic:
        return replace(self.arithmetic, stochastic_rounding=True)

    def reproduced(self) -> Cause | None:
        if self.arithmetic.noisy or self.arithmetic.truncation or self.left_under(self.allowance()):
            return None
        sample, output = self.failure.larger_sample, self.arithmetic.output
        # The result's own rounding must be the only error that counts, or a wide bound would admit any noise.
        ulp = output.ulp(sample.expected)
        # A result goes to the further value with a chance equal to its distance from the nearer one.
        distances = np.abs(output.round(sample.expected) - sample.expected) / ulp
        sharp = sample.typical & (sample.width <= ulp) & np.isfinite(sample.error) & (distances < 0.5)
        errors, chances = (sample.error / ulp * np.sign(sample.expected))[sharp], distances[sharp]
        further = np.count_nonzero(sample.actual[sharp] != output.round(sample.expected[sharp]))
        if further < _FEWEST or abs(further - chances.sum()) > _SIGMAS * math.sqrt(chances.sum()):
            return None
        biased = abs(errors.sum()) > _SIGMAS * math.sqrt(np.square(errors).sum())
        if biased or np.abs(errors).max() >= 1 + 2.0**-6:
            return None
        if (steps := self.failure.precisions.get("narrow_steps")) and steps.resembled():
            return None  # Inner roundings can look as random, but give equal arguments equal results.
        message = f"Results are rounded up or down at random and without bias, not to the nearest {output.name}."
        return Cause(imprecise("stochastic_rounding", message), self.allowance())
