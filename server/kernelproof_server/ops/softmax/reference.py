"""Softmax, with fields for the mistakes that a kernel may make in it."""

from dataclasses import dataclass

import numpy as np

from kernelproof._dtypes import Array, DType

from ...arrays.tiling import Box
from ...numerics.formats import Format
from ...numerics.noise import Noise, Roundings
from ..rows.formula import Read, RowFormula
from ..rows.rows import Rows, input_rows

# A kernel may round a logit, as x * log2(e) does. Where that would change its power by more than this, it must
# subtract the maximum first, so that a row of equal, huge values is still judged.
_LARGEST_LOGIT_ERROR = 2.0**-10


@dataclass(frozen=True, eq=False)
class SoftmaxReference:
    x: Array
    axis: int
    log: bool
    dtype: DType

    factor: float = 1.0  # x is multiplied by this first.
    unshifted: Format | None = None  # No maximum is subtracted, and the powers must fit this format.
    padding: int = 0  # This many zeros are counted in each row.
    summed: int | None = None  # Only this many of a row's values are added up.
    first_block: int = 0  # A row is NaN if this many of its first values are all -inf.

    def formula(self) -> RowFormula:
        outer_axes = tuple(axis for axis in range(self.x.ndim) if axis != self.axis)
        return RowFormula(self._compute, self.x.shape, self.dtype, outer_axes)

    def _compute(self, noise: Noise, box: Box) -> Read:
        x = input_rows(noise, self.x[box], self.axis)
        x = x if self.factor == 1 else x.map(lambda values: values * self.factor)
        top = self._top(x)
        error = logit_error(top, noise.roundings)
        powers = x.map(lambda values: self._in_range(noise.function(np.exp, _minus(noise, values, top, error))))
        total = self._in_range(powers.first(self.summed).sum(noise))
        total = total + self.padding * np.exp(-top) if self.padding else total
        # A kernel may work from the log-sum-exp, which rounds as a logit does.
        total = total * noise.shifted(np.ones_like(top), error)
        if self.log:
            logarithm = noise.function(np.log, total, noise.roundings.approximation)
            return x.map(lambda values: noise.result(values - top - logarithm)).reader(self.axis)
        if self.axis < self.x.ndim - 1:  # PyTorch's CPU kernel keeps such rows' powers in the output, and then divides.
            powers = powers.map(noise.operand)
        return powers.map(lambda values: noise.result(values / total)).reader(self.axis)

    def _top(self, x: Rows) -> Array:
        top = x.max()
        if self.first_block:
            return np.where(x.first(self.first_block).max() == -np.inf, np.nan, top)
        return np.zeros_like(top) if self.unshifted else top

    def _in_range(self, values: Array) -> Array:
        return values if self.unshifted is None else self.unshifted.round(values)


def logit_error(top: Array, roundings: Roundings) -> Array:
    error: Array = np.fmin(roundings.compute.unit * np.abs(top), _LARGEST_LOGIT_ERROR)
    return error


def _minus(noise: Noise, values: Array, top: Array, error: Array) -> Array:
    """A narrow step rounds first, since many of these differences fit it exactly."""
    return np.asarray(noise.shifted(noise.rounded(values - top, noise.roundings.steps), error))
