import math
from dataclasses import dataclass, field, replace
from random import Random
from typing import Self

from .._arguments import INT64_MAX, MAX_RANK, Shape, flag, integer, normalise, refuse
from .._draw.draw import Draw, DrawnInputs
from .._draw.genes import ANY_WIDTH, near_an_edge
from .._dtypes import FLOATS, INTEGERS, DType
from .._tensors import TensorSpec
from .op import GivenShape, Op, Output, Specs, Work, as_flag

_ROWS = {"ndim": 2, "axis": -1, "largest": True}
_LAYERS = (
    _ROWS | {"k": 2, "length": 8, "outer0": 512},  # Mixtral's router
    _ROWS | {"k": 8, "length": 256, "outer0": 64},  # DeepSeek's router
    _ROWS | {"k": 5, "length": 1000, "outer0": 32},  # ImageNet's classes
    _ROWS | {"k": 50, "length": 50257, "outer0": 1},  # GPT-2's vocabulary
    {"length": ANY_WIDTH},
    {"length": ANY_WIDTH, "data": "every range"},
)


@dataclass(frozen=True)
class TopK(Op):
    """The k largest or smallest values along an axis, and their int64 indices. NaN ranks highest."""

    k: int = field(metadata=as_flag("how many values.", spellings=("-k", "--k")))
    axis: int = field(default=-1, metadata=as_flag("the axis to select along."))
    largest: bool = field(
        default=True, metadata=as_flag("which end to take.", spellings=("--largest/--smallest", " /--no-largest"))
    )
    sorted: bool = field(default=True, metadata=as_flag("whether the values are in order."))

    _inputs = ("x",)
    _dtypes = FLOATS + INTEGERS

    def __post_init__(self) -> None:
        normalise(
            self,
            k=integer("k", self.k, 0, INT64_MAX),
            axis=integer("axis", self.axis, -MAX_RANK, MAX_RANK - 1),
            largest=flag("largest", self.largest),
            sorted=flag("sorted", self.sorted),
        )

    def resolve(self, *shapes: GivenShape) -> Self:
        """This op with its axis counted from the front, for an x of this shape."""
        return replace(self, axis=self.axis % len(self.output_shape(*shapes)))

    def output_shape(self, *shapes: GivenShape) -> Shape:
        x = self._shapes(shapes)["x"]
        if not x:
            raise refuse("x", "a shape with at least one axis", x)
        if not -len(x) <= self.axis < len(x):
            raise refuse("axis", f"{-len(x)} to {len(x) - 1} for x of shape {x}", self.axis)
        axis = self.axis % len(x)
        if self.k > x[axis]:
            raise refuse("k", f"at most {x[axis]}, the length of axis {self.axis} of x", self.k)
        return (*x[:axis], self.k, *x[axis + 1 :])

    def _outputs(self, specs: Specs, out_dtype: DType) -> tuple[Output, ...]:
        [values] = super()._outputs(specs, out_dtype)
        return values, values.indices()

    def _work(self, specs: Specs, output: TensorSpec) -> Work:
        return Work()

    def _case_params(self, specs: Specs) -> dict[str, object]:
        x = specs["x"].shape
        sizes = {"outer": math.prod(x[: self.axis]), "length": x[self.axis], "inner": math.prod(x[self.axis + 1 :])}
        return super()._case_params(specs) | sizes

    @classmethod
    def _example(cls) -> Self:
        return cls(1)

    @classmethod
    def _draw(cls, draw: Draw) -> tuple[Self, DrawnInputs]:
        draw.genes.layers(_LAYERS)
        x = draw.given(0)
        rank = len(x) if x else draw.ndim({1: 2, 2: 4, 3: 3})
        axis = draw.parameter("axis", range(-1, -rank - 1, -1), {-1: rank})
        if not -rank <= axis < rank:
            raise refuse("axis", f"{-rank} to {rank - 1} for an x of {rank} axes", axis)
        length = x[axis] if x else draw.row_length(rank)

        def draw_k(random: Random) -> int:
            choices = (1, length, random.randint(1, 8), random.randint(1, max(length, 1)))
            return random.choices([*choices, near_an_edge(random, 1, max(length, 1))], (1, 1, 3, 2, 3))[0]

        k = draw.parameter("k") if "k" in draw.choices else min(draw.genes.number("k", draw_k, 1), length)
        shape = list(draw.outer_sizes(rank - 1))
        shape.insert(axis % rank, max(length, k))
        largest = draw.parameter("largest", (True, False))
        return cls(k, axis, largest, draw.parameter("sorted", (True, False), {True: 3})), (tuple(shape),)
