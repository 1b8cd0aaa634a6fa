"""Recognises results that were cut toward zero."""

from dataclasses import replace

import numpy as np

from ...arrays.quantiles import median
from ...compare import causes
from ...compare.causes import Cause
from ...compare.sampled_tests import is_truncated
from ...numerics.arithmetic import Arithmetic
from .rounding import Rounding


class Truncation(Rounding):
    kind = "truncation"

    def allowance(self) -> Arithmetic:
        return replace(self.arithmetic, truncation=True)

    def reproduced(self) -> Cause | None:
        sample, cheaper = self.few.sample, self.allowance()
        if self.arithmetic.noisy:
            return None
        toward_zero = np.abs(sample.actual) < np.abs(sample.expected)
        if self.few.blank or toward_zero[sample.bad].mean() < 0.6 or not self.explains(cheaper):
            return None
        doubtful = self.left_under(cheaper) or (sample.few_distinct and not self.allowed)
        if doubtful and not self.left_under(replace(self.arithmetic, narrow_steps=True)):
            return None
        inexact = sample.typical & (sample.error != 0) & np.isfinite(sample.error)
        both_ways = np.count_nonzero(inexact) >= 16 and toward_zero[inexact].mean() < 0.65
        wide_bound = median((sample.width / sample.output.ulp(sample.actual))[sample.bad]) > 4
        if both_ways or (wide_bound and np.count_nonzero(sample.bad) < 4):
            return None  # a few mismatches may lie toward zero by chance
        at_every_step = np.count_nonzero(inexact) >= 32 and toward_zero[inexact].mean() > 0.8
        if at_every_step or is_truncated(sample.interval, sample.actual, sample.output).mean() >= 0.95:
            return Cause(causes.truncation(sample.output), cheaper)
        return None
