"""LayerNorm and RMSNorm, with fields for the mistakes that a kernel may make in them."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelproof._dtypes import Array, DType

from ...arrays.picking import spread
from ...arrays.tiling import TILE, Box, widen
from ...numerics.formats import Format
from ...numerics.noise import Noise
from ..rows.formula import Read, RowFormula, unsettled
from ..rows.rows import Rows, input_rows

# E[x^2] - E[x]^2 may err by this many times u sqrt(n) E[x^2]. Each of its two sums is a random walk of up to four.
_ONE_PASS_WALKS = 8
# Beneath that ceiling a row may err by this many times what most rows do, if enough distinct rows show that.
_HEADROOM, _FEWEST_ROWS, _MOST_ROWS = 6, 24, 256


@dataclass(frozen=True, eq=False)
class NormReference:
    x: Array
    weight: Array | None
    bias: Array | None
    eps: float
    centered: bool  # The mean is subtracted, as in LayerNorm.
    dtype: DType

    eps_outside: bool = False  # eps is added to the root.
    mean_divisor: int | None = None
    variance_divisor: int | None = None
    padding: int = 0  # This many zeros have the mean subtracted, and are counted in the variance.
    summed: int | None = None  # Only this many of a row's values are added up.
    squares_in: Format | None = None  # The sum of squares overflows where it leaves this format's range.
    weight_offset: float = 0.0
    one_pass_output: Array | None = None  # Each variance is the one that this output shows, if cancellation can be why.

    def formula(self) -> RowFormula:
        return RowFormula(self._compute, self.x.shape, self.dtype, tuple(range(self.x.ndim - 1)))

    def _compute(self, noise: Noise, box: Box) -> Read:
        x = centered = input_rows(noise, self.x[box])
        mean = np.zeros(())
        if self.centered:
            mean = noise.result(x.first(self.summed).sum(noise) / (self.mean_divisor or x.length))
            centered = x.map(lambda values: noise.add(values, -mean))
        squares = centered.map(lambda values: noise.result(values * values)).first(self.summed).sum(noise)
        if self.squares_in:
            squares = np.where(squares > self.squares_in.largest, np.inf, squares)
        squares = squares + self.padding * mean**2 if self.padding else squares
        variance = noise.result(squares / (self.variance_divisor or x.length))
        if self.one_pass_output is not None:
            variance = self._shown_variance(self.one_pass_output[box], box, noise.roundings.compute)
        inside, outside = (0.0, self.eps) if self.eps_outside else (self.eps, 0.0)
        factor = noise.result(1 / (noise.function(np.sqrt, noise.add(variance, np.float64(inside))) + outside))

        # Kernels differ on a finite row whose squares may overflow.
        peak = x.map(np.abs).max()
        overflows = np.isfinite(peak) & (2 * peak > math.sqrt(noise.roundings.compute.largest / x.length))
        y = self._affine(noise, centered.map(lambda values: noise.result(values * factor)))
        return y.map(lambda values: unsettled(noise, values, overflows)).reader(-1)

    def _affine(self, noise: Noise, y: Rows) -> Rows:
        """An unfused kernel rounds to the data's type before each of these steps."""
        if self.weight is not None:
            weight = input_rows(noise, self.weight).map(lambda values: values + self.weight_offset)
            y = y.map(lambda values, factors: noise.result(noise.operand(values) * factors), weight)
        if self.bias is not None:
            y = y.map(lambda values, terms: noise.add(noise.operand(values), terms), input_rows(noise, self.bias))
        return y

    def _shown_variance(self, output: Array, box: Box, compute: Format) -> Array:
        """Gives each row the variance that the output shows, within what E[x^2] - E[x]^2 can give."""
        mean, variance, fitted = self._fitted(self.x[box], output)
        ceiling = _ONE_PASS_WALKS * compute.unit * math.sqrt(self.x.shape[-1])
        error = min(ceiling, _HEADROOM * self._usual_cancellation) * mean**2
        return np.clip(fitted, variance - error, variance + error)

    @cached_property
    def _usual_cancellation(self) -> float:
        """Nine in ten of the output's rows have a variance that errs by no more than this share of E[x]^2."""
        assert self.one_pass_output is not None
        count = min(math.prod(self.x.shape[:-1]), _MOST_ROWS, TILE // self.x.shape[-1])
        if count < _FEWEST_ROWS:
            return math.inf
        rows = np.unravel_index(spread(math.prod(self.x.shape[:-1]), count), self.x.shape[:-1])
        mean, variance, fitted = self._fitted(self.x[rows], self.one_pass_output[rows])
        shares = np.unique(np.abs(fitted - variance) / mean**2)
        shares = shares[np.isfinite(shares)]
        return float(np.quantile(shares, 0.9)) if len(shares) >= _FEWEST_ROWS else math.inf

    def _fitted(self, rows: Array, output: Array) -> tuple[Array, Array, Array]:
        """Returns each row's mean, its variance, and the variance that fits the output by least squares."""
        x = Rows.of(rows).map(widen)
        mean = x.exact_sum() / x.length
        unscaled, shown = x.map(lambda values: values - mean), Rows.of(output).map(widen)
        variance = unscaled.map(np.square).exact_sum() / x.length
        if self.weight is not None:
            unscaled = unscaled.map(np.multiply, Rows.of(self.weight).map(widen))
        if self.bias is not None:
            shown = shown.map(np.subtract, Rows.of(self.bias).map(widen))
        factor = shown.map(np.multiply, unscaled).exact_sum() / unscaled.map(np.square).exact_sum()
        return mean, variance, np.where(np.isfinite(factor), factor**-2 - self.eps, variance)
