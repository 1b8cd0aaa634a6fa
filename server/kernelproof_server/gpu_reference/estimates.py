"""Stands in for a sampled bound on the GPU, where 16 noisy runs would take far longer than the exact one.

An op adds up, in closed form, only those of the noise model's errors that are sure to show. So its sigma is a floor
under the sampled one, and an output that is well within that floor passes on the CPU too. Any other goes to the CPU.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from kernelproof._dtypes import Array

from ..arrays.tiling import Where
from ..families.expectation import Expectation
from ..families.formula import Formula
from ..families.sampled import rounding_sigma
from ..numerics.arithmetic import Arithmetic
from ..numerics.formats import Format
from ..numerics.interval import Interval
from ..numerics.noise import LONGEST_RUN, Roundings

# 16 runs may find a sigma of half its size. The further runs that the CPU then makes all but never do.
_TRUSTED_SHARE = 0.5
_RMS_LIMIT = 1.5  # The CPU's is at least 2, against sigmas that are a little rough.
_ROUNDING_VARIANCE = 0.18  # This is of a rounding to a grid of random pitch, in squared unit roundoffs.
NARROW_ROUNDING = 2.0**-8  # This is more than the sigma of two roundings to 16 bits.


class Estimate(NamedTuple):
    value: Array
    variance: Array  # The sampled one is no smaller. An infinite one leaves the output to the CPU.
    ceiling: Array  # The sampled sigma is no larger.


class Estimator(Protocol):
    """Its code is traced, so it is elementwise. It is hashable, and holds all that the trace depends on."""

    def __call__(self, tracer: Any, roundings: Roundings) -> Estimate:
        """Takes the operands, in order, from tracer.operand()."""


class Floor(NamedTuple):
    """The traced rule for one element."""

    estimator: Estimator
    roundings: Roundings
    sigmas: float

    def judged(self, tracer: Any, actual: Array, arithmetic: Arithmetic) -> tuple[Interval, "Margin"]:
        value, variance, ceiling = self.estimator(tracer, self.roundings)
        sigma = np.where(np.isfinite(value) | np.isinf(variance), np.sqrt(variance), 0)
        interval = arithmetic.as_output(
            Interval.around(value, self.sigmas * sigma + arithmetic.compute.smallest_normal)
        )
        excess = np.square(actual - value) / (np.square(sigma) + np.square(rounding_sigma(value, actual, arithmetic)))
        excess = np.where(excess > 0, excess - _RMS_LIMIT**2, 0)
        least = max(arithmetic.output.smallest_normal, arithmetic.compute.smallest_normal) * (2 + arithmetic.ulps)
        reach = self.sigmas / _TRUSTED_SHARE * ceiling + arithmetic.output.ulp(value, 1 + arithmetic.ulps) + least
        return interval, Margin((1 - _TRUSTED_SHARE) * self.sigmas * sigma, excess, ~(np.abs(value) > reach))


class Margin(NamedTuple):
    untrusted: Array  # An error in this last part of the bound is left to the CPU.
    excess: Array  # The rms of the errors is within its limit if these add up to no more than 0.
    zero_passes: Array


@dataclass(frozen=True, eq=False)
class Estimated(Expectation):
    floor: Floor
    formula: Formula  # This reads the tensors through their views.

    def _interval(self, where: Where) -> Interval:
        raise NotImplementedError


def rounding_variance(values: Array, format: Format | None) -> Array | float:
    """Returns the variance that Noise.rounded adds to computed values."""
    if format is None:
        return 0.0
    return np.where(np.abs(values) < format.largest, _ROUNDING_VARIANCE * format.unit**2 * np.square(values), 0)


def sum_variance(total: Array, norm: Array) -> Array:
    """Returns the relative variance that Noise.sum gives a sum of positive terms, in squared unit roundoffs.

    Each term that counts is rounded to the total's spacing, and there are at least (total / norm)^2 of those.
    """
    count: Array = np.where(norm > 2.0**-500, np.fmax(np.square(total / norm) - 1, 0), 0)
    return count / 8


def drift(count: int, roundings: Roundings) -> float:
    """Returns a ceiling on the sigma that Noise gives a sum and a few further steps, as a share of its size."""
    return roundings.compute.unit * (min(count, LONGEST_RUN) + 2 * math.sqrt(count) + 16)
