"""Makes random rounding errors, as large as a correct kernel's (Monte Carlo arithmetic).

A formula takes a `Noise` and sends each of its steps through it. Moves and selections round nothing, and need none:

    def softmax(noise, x):
        x = noise.input(x)
        powers = noise.function(np.exp, noise.add(x, -x.max(-1, keepdims=True)))
        return noise.result(powers / noise.sum(powers, -1))

The output's own rounding is a hard limit, which the comparison adds, so a formula leaves it out.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from ..arrays.tiling import widen
from .formats import FLOAT32, FLOAT64, TF32, Format

Values = Any  # A NumPy array, or a tensor of the library that a subclass of Noise is for.

# Libraries split a sum of more terms than this, so its drift stops growing there.
LONGEST_RUN = 1 << 16
# The bound on a sum lets it drift by u m / 2, which is taken as four sigmas.
_DRIFT = 1 / 8
# Tensor cores truncate, which adds up to u m Q / 8 to a sum that cancels. That is taken as eight sigmas.
_TRUNCATION = 1 / 64
# Libraries give exp, tanh and their like to within 2 to 4 ulps, which is about this many unit roundoffs in rms.
_FUNCTION_ROUNDINGS = 2.0
# With this many normal numbers at hand, two draws hardly ever start at the same one.
_TABLE_SIZE = 1 << 19


@dataclass(frozen=True)
class Roundings:
    """Describes the arithmetic that a kernel may use. The default is float32 throughout, and the rest is cheaper."""

    compute: Format = FLOAT32
    operands: Format | None = None  # A matrix product may round its operands to this, to use tensor cores.
    inputs: Format | None = None  # The inputs are cast to this first.
    steps: Format | None = None  # Every step may round its result to this.
    sums: Format | None = None  # Partial sums may be kept in this.
    partial_sums: int = LONGEST_RUN  # A sum has at most this many of those.
    one_pass_variance: bool = False  # A variance may be taken as E[x^2] - E[x]^2.
    approximation: float = 0.0  # This is the sigma of the absolute error of a fast tanh, log or sine.
    transform: float = 0.0  # This is the sigma of a convolution's error, as a share of the results around it.


class Noise:
    """Makes errors `gain` times as large as those of `roundings`. With a gain of 0, every step is exact."""

    library: ModuleType = np

    def __init__(self, roundings: Roundings, gain: float, random: np.random.Generator) -> None:
        self.roundings, self.gain, self.random = roundings, gain, random

    def input(self, values: Values) -> Values:
        """Reads an input. Where inputs are cast, an exact run makes that very cast, and so replays it."""
        values, narrow = self._widen(values), self.roundings.inputs
        return self._round(values, narrow) if narrow and not self.gain else self.rounded(values, narrow)

    def add(self, left: Values, right: Values) -> Values:
        """Adds with an error that follows the terms and not the result, which covers the same sum in another order."""
        return self.result(self.perturbed(left) + self.perturbed(right))

    def function(self, function: Callable[[Values], Values], argument: Values, floor: float = 0.0) -> Values:
        """Applies a function such as exp. `floor` is the sigma of an error that does not shrink with the result."""
        values = function(self.perturbed(argument))
        return self.result(
            self.shifted(values, floor) if floor else values, _FUNCTION_ROUNDINGS, _FUNCTION_ROUNDINGS / 2
        )

    def sum(self, terms: Values, axis: int | tuple[int, ...]) -> Values:
        """Keeps the summed axes, with a length of 1."""
        count = math.prod(terms.shape[one] for one in (axis if isinstance(axis, tuple) else (axis,)))
        return self.accumulated(lambda values: values.sum(axis, keepdims=True), terms, count)

    def accumulated(self, add_up: Callable[[Values], Values], terms: Values, count: int) -> Values:
        """Takes a sum or a running sum of `count` terms, in any order. `add_up`'s result must broadcast to them.

        An accumulator rounds each term to its own spacing. Doing so here makes equal terms drift, and small ones
        vanish, while the errors of varied terms mostly cancel.
        """
        total, xp, roundings = add_up(terms), self.library, self.roundings
        if not self.gain or count < 2:
            return total
        narrow = roundings.sums if count <= roundings.partial_sums else None
        unit = (narrow or roundings.compute).unit
        size = self._finite(xp.maximum(abs(total), xp.sqrt(add_up(terms * terms))))
        spacing, limit = size * (2 * unit * self._pitch()), size * (unit * min(count, LONGEST_RUN) / 2)
        error = xp.clip(self._finite(add_up(xp.round(terms / spacing) * spacing - terms)), -limit, limit)
        # The order of the terms matters too, and no grid shows that.
        walk = max(unit, self._narrow_walk(count))
        return self.result(self.shifted(total + self.gain * error, size * walk))

    def product(self, multiply: Callable[[Values, Values], Values], left: Values, right: Values, count: int) -> Values:
        """Takes a matrix product or a convolution, with `count` terms in each sum. See `operand` too."""
        operands, unit = self.roundings.operands, self.roundings.compute.unit
        truncation = 0.0 if operands is None else min(count, LONGEST_RUN) * _TRUNCATION
        # TF32's operands may be cut and not rounded, which shrinks each product by a unit roundoff or two.
        cut = TF32.unit / unit if operands == TF32 else 0.0
        return self.total(multiply(self.terms(left, count, truncation), right), count, cut)

    def terms(self, values: Values, count: int, own: float = 0.0) -> Values:
        """Perturbs the input of a step that adds up `count` terms unseen, by a random walk of that length."""
        return self.perturbed(values, math.hypot(self._walk(count), own))

    def total(self, values: Values, count: int, shared: float = 0.0) -> Values:
        """Perturbs the result of a step that adds up `count` terms, whose errors may drift if they have one sign."""
        if sums := self.roundings.sums:  # Among subnormals a rounding no longer shrinks with the value.
            values = self.shifted(values, self._narrow_walk(count) * sums.smallest_normal)
        return self.result(values, self._walk(count) / 2, shared + min(count, LONGEST_RUN) * _DRIFT)

    def operand(self, values: Values) -> Values:
        """Rounds a computed operand of a product, such as attention's probabilities. An input fits as it is."""
        return self.rounded(values, self.roundings.operands)

    def result(self, values: Values, own: float = 1.0, shared: float = 0.5) -> Values:
        """Perturbs a step's result, such as a quotient. The shared error stands for equal values that round alike."""
        if not self.gain:
            return values
        values = self.perturbed(values, max(own, 1.0), shared)
        if self.random.random() < 0.5:  # A kernel may flush subnormals to zero.
            values = self.library.where(abs(values) < self.roundings.compute.smallest_normal, 0, values)
        return self.rounded(values, self.roundings.steps)

    def rounded(self, values: Values, format: Format | None) -> Values:
        """Rounds to a grid of random pitch, so that equal values err alike. Values that fit the format stay exact."""
        if not self.gain or format is None or format == FLOAT64:
            return values
        pitch = self._pitch()
        error = self._finite(self._round(values * pitch, format) / pitch - values)
        return self.library.where(self._round(values, format) == values, values, values + self.gain * error)

    def perturbed(self, values: Values, own: float = 1.0, shared: float = 0.0) -> Values:
        """Moves each value by its own relative error, and all by a shared one. Both are sigmas, in unit roundoffs."""
        if not self.gain:
            return values
        unit = self.gain * self.roundings.compute.unit
        return values * self._normal(values, 1 + unit * shared * self.random.standard_normal(), unit * own)

    def shifted(self, values: Values, sigma: Values) -> Values:
        """Moves each value by an absolute error."""
        return values + self._normal(values, 0.0, self.gain) * sigma if self.gain else values

    def _walk(self, count: int) -> float:
        return max(math.sqrt(count), self._narrow_walk(count) / self.roundings.compute.unit)

    def _narrow_walk(self, count: int) -> float:
        """Returns the sigma that narrow partial sums give a sum, as a share of its size."""
        sums = self.roundings.sums
        return sums.unit * math.sqrt(min(count, self.roundings.partial_sums)) / 2 if sums else 0.0

    def _pitch(self) -> float:
        return float(2 ** -self.random.random())

    def _finite(self, errors: Values) -> Values:
        """Drops errors that are not finite, so infinities, NaN and values past a format's range stay as they are."""
        return self.library.nan_to_num(errors, nan=0.0, posinf=0.0, neginf=0.0)

    def _normal(self, like: Values, mean: float, sigma: float) -> Values:
        """Takes the numbers from a random place in a table if they fit it, which is ten times as fast as drawing."""
        table, count = _normal_table(), np.size(like)
        if count > len(table) // 2:
            return self.random.normal(mean, sigma, np.shape(like))
        start = self.random.integers(len(table) - count)
        values = table[start : start + count].reshape(np.shape(like)) * sigma
        values += mean
        return values

    def _widen(self, values: Values) -> Values:
        return widen(values)

    def _round(self, values: Values, format: Format) -> Values:
        return format.round(np.array(values, ndmin=1)).reshape(np.shape(values))


@functools.cache
def _normal_table() -> Values:
    return np.random.default_rng(0).standard_normal(_TABLE_SIZE)
