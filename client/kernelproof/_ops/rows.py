"""What the ops that work along an axis share: checking that axis, and drawing shapes around it."""

import math

from .._arguments import MAX_RANK, Shape, integer, refuse
from .._draw.draw import Draw
from .._draw.genes import ANY_WIDTH

NORMALISING_STEPS = 4  # Each value goes into two statistics of its row, and is then shifted and scaled.

_ROWS = {"ndim": 2, "axis": -1, "weight": True, "bias": True}
_LAYERS = (
    _ROWS | {"length": ANY_WIDTH, "outer0": 8},  # A hidden layer
    _ROWS | {"length": 128, "outer0": 64},  # The heads of attention
    _ROWS | {"length": 50257, "outer0": 2},  # GPT-2's vocabulary
)


def as_axis(value: object) -> int:
    return integer("axis", value, -MAX_RANK, MAX_RANK - 1)


def from_front(axis: int, x: Shape) -> int:
    """The axis counted from the front. Raises InvalidArgument if x does not have it."""
    if not x:
        raise refuse("x", "a shape with at least one axis", x)
    if not -len(x) <= axis < len(x):
        raise refuse("axis", f"{-len(x)} to {len(x) - 1} for x of shape {x}", axis)
    return axis % len(x)


def sizes_around(axis: int, x: Shape) -> dict[str, int]:
    """The sizes of x as three axes, with that one in the middle."""
    return {"outer": math.prod(x[:axis]), "length": x[axis], "inner": math.prod(x[axis + 1 :])}


def draw_rank(draw: Draw) -> int:
    """This must be an op's first draw, since it offers the rows of real networks."""
    draw.genes.layers(_LAYERS)
    x = draw.given(0)
    return len(x) if x else draw.ndim({1: 2, 2: 4, 3: 3})


def draw_axis(draw: Draw, rank: int) -> int:
    return int(draw.parameter("axis", range(-1, -rank - 1, -1), {-1: rank}))


def draw_rows(draw: Draw, rank: int, axis: int) -> Shape:
    """A shape whose rows lie along that axis, unless the caller has given one."""
    if x := draw.given(0):
        return x
    position, length, shape = from_front(axis, (1,) * rank), draw.row_length(rank), list(draw.outer_sizes(rank - 1))
    shape.insert(position, length)
    return tuple(shape)
