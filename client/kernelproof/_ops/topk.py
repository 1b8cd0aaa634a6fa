from collections.abc import Sequence
from dataclasses import dataclass, replace

from .._arguments import INT64_MAX, MAX_RANK, Shape, as_shape, flag, integer, normalise, refuse
from .._errors import InvalidArgument


@dataclass(frozen=True)
class TopK:
    """The k largest or smallest values along an axis, and their int64 indices. NaN ranks highest."""

    k: int
    axis: int = -1
    largest: bool = True
    sorted: bool = True

    def __post_init__(self) -> None:
        normalise(
            self,
            k=integer("k", self.k, 0, INT64_MAX),
            axis=integer("axis", self.axis, -MAX_RANK, MAX_RANK - 1),
            largest=flag("largest", self.largest),
            sorted=flag("sorted", self.sorted),
        )

    def resolve(self, *shapes: Sequence[int] | None) -> "TopK":
        """This op with its axis counted from the front, for an x of this shape."""
        return replace(self, axis=self.axis % len(self.output_shape(*shapes)))

    def output_shape(self, *shapes: Sequence[int] | None) -> Shape:
        if len(shapes) != 1:
            raise InvalidArgument(f"inputs: TopK expects one input, x; got {len(shapes)}")
        x = as_shape("x", shapes[0])
        if not x:
            raise refuse("x", "a shape with at least one axis", x)
        if not -len(x) <= self.axis < len(x):
            raise refuse("axis", f"{-len(x)} to {len(x) - 1} for x of shape {x}", self.axis)
        axis = self.axis % len(x)
        if self.k > x[axis]:
            raise refuse("k", f"at most {x[axis]}, the length of axis {self.axis} of x", self.k)
        return (*x[:axis], self.k, *x[axis + 1 :])
