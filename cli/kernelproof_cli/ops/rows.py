"""The shapes that the ops along rows share."""

import itertools
from collections.abc import Iterator

from kernelproof._arguments import Shape
from kernelproof._dtypes import FLOATS
from kernelproof._ops import Op, name_of
from kernelproof._problem import Problem

from ..fills import filled

_CHECKED: dict[str, Shape] = {"short rows": (67, 128), "odd rows": (3, 5, 1031), "long rows": (2, 70_001)}

# These are the rows, their length and the dtype, as in attention heads, hidden layers and vocabularies.
_TIMED = (
    (262144, 128, "bfloat16"),
    (32768, 768, "float32"),
    (16384, 4096, "bfloat16"),
    (512, 50257, "float16"),
    (512, 131072, "bfloat16"),
)


def checked(op: Op) -> Iterator[Problem]:
    for (name, shape), dtype in itertools.product(_CHECKED.items(), FLOATS):
        yield filled(f"{name_of(type(op))}/{name} {dtype}", op, _shapes(op, shape), dtype)


def timed(group: str, op: Op) -> Iterator[tuple[str, Problem]]:
    for rows, length, dtype in _TIMED:
        yield group, filled(f"{rows} x {length} {dtype}", op, _shapes(op, (rows, length)), dtype)


def _shapes(op: Op, x: Shape) -> list[Shape]:
    """A weight and a bias are given wherever the op takes them."""
    return [x, *[x[-1:]] * len(op._optional_inputs)]
