"""The norms' GPU reference, with a floor under the sigma that the noise in reference.py gives."""

import math
from typing import Any, NamedTuple, cast

import numpy as np

from ...gpu_reference.estimates import NARROW_ROUNDING, Estimate, drift, rounding_variance, sum_variance
from ...gpu_reference.rows import StridedRows
from ...numerics.noise import Roundings
from ..rows.on_gpu import RowsOnGpu
from .reference import NormReference
from .rules import NormRules


class _Estimator(NamedTuple):
    length: int
    eps: float
    centered: bool
    has_weight: bool
    has_bias: bool

    def __call__(self, tracer: Any, roundings: Roundings) -> Estimate:
        squares, norm_of_squares = tracer.operand(), tracer.operand()
        total, norm = (tracer.operand(), tracer.operand()) if self.centered else (0.0, 0.0)
        x, unit, share = tracer.operand(), roundings.compute.unit, 1 / self.length
        mean, spread = total * share, squares * share
        factor = 1 / np.sqrt(spread + self.eps)
        value = (x - mean) * factor
        of_factor = 6 + sum_variance(squares, norm_of_squares) * np.square(spread * np.square(factor) / 2)
        variance = np.square(value) * of_factor
        if self.centered:  # An error in x - mean also moves the factor, which takes some of it back.
            own = (np.square(x) + np.square(mean)) * np.square(1 - np.square(value) * share)
            variance += (own + np.square(norm * share) * (self.length > 1)) * np.square(factor)
        variance *= unit**2
        size = np.abs(mean) + np.sqrt(spread)
        ceiling = (1 + np.abs(value)) * (2 * drift(self.length, roundings) * size * factor + NARROW_ROUNDING)

        if self.has_weight:
            weight = tracer.operand()
            variance = (variance + rounding_variance(value, roundings.operands)) * np.square(weight)
            value, ceiling = value * weight, ceiling * np.abs(weight)
        if self.has_bias:
            bias = tracer.operand()
            variance += rounding_variance(value, roundings.operands) + unit**2 * (np.square(value) + np.square(bias))
            value, ceiling = value + bias, ceiling + 4 * unit * np.abs(bias)
        # The sampled bound has no limit in a row whose squares may overflow.
        in_range = 2 * (np.abs(mean) + np.sqrt(squares)) < math.sqrt(roundings.compute.largest * share)
        return Estimate(value, np.where(in_range & np.isfinite(value), variance, np.inf), ceiling)


class NormOnGpu(RowsOnGpu):
    @property
    def axis(self) -> int:
        return len(self.rules.shape) - 1

    @property
    def statistics(self) -> int:
        """The squares have a total and a norm, and so has x if its mean is subtracted."""
        return 4 if self._norm.centered else 2

    def measure(self, rows: StridedRows, addresses: list[int]) -> None:
        squares, sums = addresses[:2], addresses[2:]
        if sums:
            rows.reduce("sum", sums)
        rows.reduce("squares", squares, sums[0] if sums else 0, self.rules.shape[-1])

    def estimator(self) -> _Estimator:
        norm = self._norm
        return _Estimator(self.rules.shape[-1], norm.eps, norm.centered, norm.weight is not None, norm.bias is not None)

    @property
    def _norm(self) -> NormReference:
        return cast(NormRules, self.rules).reference
