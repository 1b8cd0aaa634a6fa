"""Defines a formula: an output that can be computed exactly, or with random rounding errors."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._dtypes import Array

from ..arrays.tiling import TILE, Box, extent, in_parallel, split, within
from ..cancellation import checkpoint
from ..numerics.noise import Noise, Roundings
from ..numerics.spread import RUNS, Deviations, Spread


class Formula(ABC):
    @abstractmethod
    def exact(self, roundings: Roundings) -> Array:
        """Returns the result in float64, or in its own type for integers. A scalar is given one axis."""

    @abstractmethod
    def spread(self, roundings: Roundings, gain: float, seed: int) -> Spread:
        """Returns the spread of runs whose errors are `gain` times too large, divided by that."""

    @abstractmethod
    def near(self, index: Shape) -> Box:
        """Returns a box around that element which is cheap to compute, if there is one, and else the whole."""

    @abstractmethod
    def within(self, box: Box) -> "Formula":
        """Returns the formula of a box that `near` gave, of this formula or of a variant."""

    @property
    @abstractmethod
    def work(self) -> int:
        """Returns the cost of one run, in elements that its steps compute."""


@dataclass(frozen=True, eq=False)
class NumpyFormula(Formula):
    """`compute(noise, box)` gives a box of the output, as in `lambda noise, box: softmax(noise, x[box])`."""

    compute: Callable[[Noise, Box], Array]
    shape: Shape
    whole_axes: tuple[int, ...]  # The formula mixes these axes of the output, so no box cuts them.
    cost: float = 1.0  # Its largest step has this many elements for each one of the output.
    corner: Box | None = None  # This places the formula's own box in the output that `compute` knows.

    def exact(self, roundings: Roundings) -> Array:
        values = np.empty(self.shape)

        def fill(box: Box) -> None:
            values[box] = self._run(box, roundings, 0.0, np.random.default_rng(0))

        in_parallel(fill, self._boxes)
        return values

    def spread(self, roundings: Roundings, gain: float, seed: int) -> Spread:
        sigma, boxes = np.empty(self.shape), self._boxes

        def fill(number: int) -> float:
            box, random = boxes[number], np.random.default_rng([seed, number])
            deviations = Deviations(np, self._run(box, replace(roundings, inputs=None), 0.0, random), True)
            for _ in range(RUNS):
                checkpoint()
                deviations.add(self._run(box, roundings, gain, random))
            sigma[box], freedom = deviations.spread(gain)
            return freedom

        return Spread(sigma, min(in_parallel(fill, range(len(boxes))), default=1.0))

    def near(self, index: Shape) -> Box:
        return next(
            box for box in self._boxes if all(side.start <= at < side.stop for side, at in zip(box, index, strict=True))
        )

    def within(self, box: Box) -> "NumpyFormula":
        return replace(self, shape=extent(box), corner=self._placed(box))

    @property
    def work(self) -> int:
        return math.ceil(math.prod(self.shape) * self.cost)

    @property
    def _boxes(self) -> list[Box]:
        """Returns tiles that depend on nothing but the problem, so that neither do the random errors."""
        whole = {axis % len(self.shape) for axis in self.whole_axes}
        row = math.prod(self.shape[axis] for axis in whole) * self.cost
        rest = tuple(1 if axis in whole else length for axis, length in enumerate(self.shape))
        return [
            tuple(slice(0, self.shape[axis]) if axis in whole else side for axis, side in enumerate(box))
            for box in split(rest, max(int(TILE / max(row, 1)), 1))
        ]

    def _placed(self, box: Box) -> Box:
        return box if self.corner is None else within(self.corner, box)

    def _run(self, box: Box, roundings: Roundings, gain: float, random: np.random.Generator) -> Array:
        return self.compute(Noise(roundings, gain, random), self._placed(box))
