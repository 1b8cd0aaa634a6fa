"""Defines a formula: an output that can be computed exactly, or with random rounding errors."""

from abc import ABC, abstractmethod
from typing import ClassVar

from kernelproof._arguments import Shape
from kernelproof._dtypes import Array

from ..arrays.tiling import Box
from ..numerics.noise import Roundings
from ..numerics.spread import Spread


class Formula(ABC):
    is_smooth: ClassVar[bool] = False  # No rounding can flip a branch, so a few runs show all that it can do.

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
