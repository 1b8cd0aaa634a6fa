"""Softmax's GPU reference, with a floor under the sigma that the noise in reference.py gives."""

from typing import Any, NamedTuple

import numpy as np

from ...gpu_reference.estimates import NARROW_ROUNDING, Estimate, drift, rounding_variance, sum_variance
from ...gpu_reference.rows import StridedRows
from ...numerics.noise import Roundings
from ..rows.on_gpu import RowsOnGpu
from .reference import logit_error


class _Estimator(NamedTuple):
    length: int
    log: bool
    rounds_powers: bool

    def __call__(self, tracer: Any, roundings: Roundings) -> Estimate:
        top, total, norm, x = (tracer.operand() for _ in range(4))
        unit, shifted, error = roundings.compute.unit, x - top, logit_error(top, roundings)
        of_total = np.square(error) + unit**2 * sum_variance(total, norm)
        most = drift(self.length, roundings) + 4 * error
        if self.log:
            logarithm = np.log(total)
            value = shifted - logarithm
            variance = of_total + unit**2 * (np.square(value) + np.square(2 * logarithm))
            return Estimate(value, variance, most + 16 * unit * np.abs(value))
        value = np.exp(shifted) / total
        # A power's own error is in the total too. Nothing is left of that of an input of -inf.
        own = np.where(value > 0, np.square(error) + unit**2 * (np.square(shifted) + 4), 0) * np.square(1 - value)
        variance = np.square(value) * (own + of_total + unit**2)
        if self.rounds_powers:
            variance += rounding_variance(value, roundings.operands)
        return Estimate(value, variance, value * (most + unit * np.abs(shifted) + NARROW_ROUNDING))


class SoftmaxOnGpu(RowsOnGpu):
    statistics = 3  # These are the maximum, and the total and the norm of the powers.

    @property
    def axis(self) -> int:
        return int(self.rules.signature.op.axis)

    def measure(self, rows: StridedRows, addresses: list[int]) -> None:
        top, *sums = addresses
        rows.reduce("max", [top])
        rows.reduce("powers", sums, shifts=top)

    def estimator(self) -> _Estimator:
        shape = self.rules.shape
        return _Estimator(shape[self.axis], self.rules.signature.op.log, self.axis < len(shape) - 1)
