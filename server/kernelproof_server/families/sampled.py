"""Bounds each element by noisy runs of a formula that is too deep for intervals."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from kernelproof._dtypes import Array

from ..arrays.tiling import Box, Where, extent, in_parallel, split, widen
from ..numerics.arithmetic import Arithmetic
from ..numerics.formats import FLOAT32, is_float
from ..numerics.interval import Interval, bound_ratio
from ..numerics.noise import Roundings
from ..numerics.spread import RUNS
from .expectation import Expectation
from .formula import Formula

# Errors are made this many times too large, to find the branches that they can flip.
GAIN = 3.0
# This is the chance that a test fails an output whose errors are just those of the runs.
_FALSE_ALARMS = 1e-5
# The rms of the errors may always be this many sigmas. One rounding of equal values alone can reach the root of 3.
_LEAST_RMS_LIMIT = 2.0
_HALF_ULP = math.sqrt(3)  # A rounding's error is uniform, and its limit is this many of its sigmas.
# Without branches, further runs hardly ever raise a sigma by this factor.
_FAR = 3
# The reference's own error is far below this share of float32's, so a smaller answer stands for zero.
_ZERO = 2.0**-16


def sigmas_for(size: int) -> float:
    """Returns how many sigmas each of so many elements may err by. Student's t allows for the few runs."""
    return float(-special.stdtrit(RUNS, _FALSE_ALARMS / size))


def rounding_sigma(value: Array, actual: Array, arithmetic: Arithmetic) -> Array:
    """Returns the sigma of the output's own rounding."""
    # Just under a power of two the spacing halves, and a value on one side gets no credit from the other.
    rounding = arithmetic.output.ulp(np.minimum(np.abs(value), np.abs(actual)), max(0.5, arithmetic.ulps) / _HALF_ULP)
    np.maximum(rounding, arithmetic.compute.smallest_normal / _HALF_ULP, out=rounding)
    return rounding


class Fit(NamedTuple):
    """Says how an output's errors compare with their sigmas."""

    mismatches: int  # These are beyond their own bounds.
    rms: float  # This is in sigmas, over the other elements that can err at all.
    limit: float

    @property
    def passes(self) -> bool:
        return not self.mismatches and self.rms <= self.limit


@dataclass(frozen=True, eq=False)
class Sampled(Expectation):
    formula: Formula
    roundings: Roundings
    value: Array
    sigma: Array
    freedom: float
    narrowed: bool = False  # Each bound is the limit on the rms, to show where an output that fails that test errs.

    @classmethod
    def of(cls, formula: Formula, roundings: Roundings, arithmetic: Arithmetic) -> Self:
        value = formula.exact(replace(roundings, inputs=None))
        return cls(value.shape, arithmetic, formula, roundings, value, *formula.spread(roundings, GAIN, 0))

    def with_more_runs(self, gain: float, seed: int) -> Self:
        """Makes more runs and keeps the larger sigma, so that a branch counts in full however few runs took it."""
        sigma, freedom = self.formula.spread(self.roundings, gain, seed)
        return replace(self, sigma=np.maximum(self.sigma, sigma), freedom=min(self.freedom, freedom))

    def within(self, box: Box) -> Self:
        value = self.value[box]
        return replace(self, shape=value.shape, formula=self.formula.within(box), value=value, sigma=self.sigma[box])

    @cached_property
    def sigmas(self) -> float:
        """Returns how many sigmas one element may err by."""
        return self.rms_limit if self.narrowed else sigmas_for(self.value.size)

    @cached_property
    def rms_limit(self) -> float:
        """Returns the limit on the errors' rms. Errors that move together are few draws, and so get a higher one."""
        return max(math.sqrt(special.fdtri(self.freedom, RUNS * self.freedom, 1 - _FALSE_ALARMS)), _LEAST_RMS_LIMIT)

    def fit(self, actual: Array) -> Fit:
        def add_up(box: Box) -> tuple[int, float, int]:
            given = self._comparable(actual[box])
            errors = self.in_sigmas(given, box)
            # An error that is clearly under this is within any bound, so only the others need the full rule.
            suspects = ~(errors < 0.999 * _HALF_ULP)
            bad = self._fails(given[suspects], box, suspects)
            errors[suspects] = np.where(bad, 0, errors[suspects])
            sigma = self.sigma[box]
            can_err = np.count_nonzero((errors > 0) | ((sigma > 0) & (sigma < np.inf)))
            return int(np.count_nonzero(bad)), float(np.square(errors, out=errors).sum()), int(can_err)

        bad, squares, count = np.sum(in_parallel(add_up, self.boxes()), axis=0)
        return Fit(int(bad), math.sqrt(squares / max(count, 1)), self.rms_limit)

    def is_far_from(self, actual: Array) -> bool:
        """Returns whether some error is surely too large for further runs to excuse."""
        limit = _FAR * self.sigmas
        beyond = (self.in_sigmas(self._comparable(actual[box]), box).max() > limit for box in split(self.shape))
        return self.formula.is_smooth and any(beyond)

    def in_sigmas(self, actual: Array, where: Where) -> Array:
        """Returns the size of each error, where a sigma takes in the output's own rounding. It is never NaN."""
        value, sigma = self._comparable(self.value[where]), self.sigma[where]
        if not is_float(self.value.dtype):
            return np.where((actual == value) | np.isinf(sigma), 0, np.inf)
        errors: Array = np.abs(actual - value) / np.hypot(sigma, rounding_sigma(value, actual, self.arithmetic))
        if not math.isfinite(errors.sum()):
            unmeasured = ~np.isfinite(errors)
            errors[unmeasured] = np.where(self._fails(actual[unmeasured], where, unmeasured), np.inf, 0)
        return errors

    @cached_property
    def is_zero(self) -> bool:
        """Returns whether the answer is zero in the output's type, but for the reference's own rounding."""
        if not is_float(self.value.dtype):
            return not (self.value.any() or self.sigma.any())
        share = _ZERO if self.roundings.compute == FLOAT32 else 1.0
        faint = np.abs(self.value) <= share * self.sigmas * np.where(np.isinf(self.sigma), 0, self.sigma)
        return bool((faint | (self.arithmetic.output.round(self.arithmetic.compute.flush(self.value)) == 0)).all())

    @cached_property
    def zeros_would_pass(self) -> bool:
        # Nearly always the first box settles it.
        if any(self._fails(np.zeros(extent(box)), box, ...).any() for box in split(self.shape)):
            return False
        return self.fit(np.broadcast_to(np.zeros((), self.value.dtype), self.shape)).passes

    def _comparable(self, values: Array) -> Array:
        """Integers stay as they are, since float64 merges those beyond 2^53."""
        return widen(values) if is_float(self.value.dtype) else values

    def _fails(self, actual: Array, where: Where, which: Any) -> Array:
        """Marks the values, of the chosen elements of `where`, that are beyond their bounds."""
        value, sigma = self.value[where][which], self.sigma[where][which]
        if not is_float(value.dtype):
            return np.asarray((actual != value) & np.isfinite(sigma))
        return bound_ratio(self.arithmetic.as_output(self._around(value, sigma)), actual, self.arithmetic.output) > 1

    def _interval(self, where: Where) -> Interval:
        value = self.value[where]
        return self._around(value, self.sigma[where]) if is_float(value.dtype) else Interval.exactly(value)

    def _around(self, value: Array, sigma: Array) -> Interval:
        slack = np.multiply(sigma, self.sigmas, dtype=float)
        slack += self.arithmetic.compute.smallest_normal  # Any step may flush a subnormal.
        if math.isfinite(slack.sum()):
            return Interval(value, value - slack, value + slack)
        unsettled = np.isinf(slack)
        low, high = np.where(unsettled, -np.inf, value - slack), np.where(unsettled, np.inf, value + slack)
        return Interval(value, low, high, unsettled)
