import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from .._arguments import MAX_RANK, Shape, choice, flag, is_sequence, normalise, refuse
from .._draw.draw import Draw, DrawnInputs
from .._dtypes import FLOATS, INT64, INTEGERS, DType
from .._tensors import TensorSpec
from . import rows
from .op import GivenShape, Op, Output, Specs, Work, as_flag

ADDING_KINDS = ("sum", "mean")
INDEX_KINDS = ("argmax", "argmin")
REDUCE_KINDS = (*ADDING_KINDS, "max", "min", *INDEX_KINDS)


@dataclass(frozen=True)
class Reduce(Op):
    """Reduces one axis or several, or all of them if `axis` is None. NaN wins a max or a min.

    `argmax` and `argmin` take one axis, or count through all of x in row-major order. Any of equal values is right.
    """

    kind: str = field(metadata=as_flag("sum, mean, max, min, argmax or argmin.", choices=REDUCE_KINDS))
    axis: int | Sequence[int] | None = field(
        default=None, metadata=as_flag("the axes to reduce, or all.", words={"all": None})
    )
    keepdims: bool = field(default=False, metadata=as_flag("keep the reduced axes, with a length of 1."))

    _inputs = ("x",)

    def __post_init__(self) -> None:
        normalise(
            self,
            kind=choice("kind", self.kind, REDUCE_KINDS),
            axis=None if self.axis is None else _as_axes(self.axis),
            keepdims=flag("keepdims", self.keepdims),
        )
        if self.kind in INDEX_KINDS and isinstance(self.axis, tuple):
            raise refuse("axis", f"one axis or None for {self.kind}", self.axis)

    def resolve(self, *shapes: GivenShape) -> Self:
        """This op with its axes counted from the front and in order, for an x of this shape. None stays None."""
        self.output_shape(*shapes)
        return self if self.axis is None else replace(self, axis=self._axes(self._shapes(shapes)["x"]))

    def output_shape(self, *shapes: GivenShape) -> Shape:
        x = self._shapes(shapes)["x"]
        axes = self._axes(x)
        if not self._adds_up and any(x[axis] == 0 for axis in axes):
            raise refuse("x", f"at least one value to take the {self.kind} of", x)
        return tuple(1 if axis in axes else size for axis, size in enumerate(x) if self.keepdims or axis not in axes)

    def _axes(self, x: Shape) -> tuple[int, ...]:
        """The reduced axes, counted from the front and in order."""
        if self.axis is None:
            return tuple(range(len(x)))
        axes = [rows.from_front(axis, x) for axis in ([self.axis] if isinstance(self.axis, int) else self.axis)]
        if len(set(axes)) < len(axes):
            raise refuse("axis", f"each axis of x of shape {x} at most once", self.axis)
        return tuple(sorted(axes))

    @property
    def _dtypes(self) -> tuple[DType, ...]:
        return FLOATS if self.kind == "mean" else FLOATS + INTEGERS

    def _out_dtypes(self, data_dtype: DType) -> tuple[DType, ...]:
        if self.kind in INDEX_KINDS or (self.kind == "sum" and data_dtype in INTEGERS):
            return (INT64,)
        return super()._out_dtypes(data_dtype)

    def _outputs(self, specs: Specs, out_dtype: DType) -> tuple[Output, ...]:
        [values] = super()._outputs(specs, out_dtype)
        return (values.indices() if self.kind in INDEX_KINDS else values,)

    def _work(self, specs: Specs, output: TensorSpec) -> Work:
        return Work()

    def _case_params(self, specs: Specs) -> dict[str, object]:
        x = specs["x"].shape
        axes = self._axes(x)
        return super()._case_params(specs) | {"axis": axes, "length": math.prod(x[axis] for axis in axes)}

    @property
    def _adds_up(self) -> bool:
        return self.kind in ADDING_KINDS

    @classmethod
    def _example(cls) -> Self:
        return cls("sum")

    @classmethod
    def _draw(cls, draw: Draw) -> tuple[Self, DrawnInputs]:
        rank, kind = rows.draw_rank(draw), draw.parameter("kind", REDUCE_KINDS, {"sum": 3, "mean": 2})
        usual: list[Any] = [*range(-1, -rank - 1, -1), None]
        if rank > 2 and kind not in INDEX_KINDS:
            usual += [(-2, -1), (0, -1), (0, 1), (0, *range(2, rank))]
        op = cls(kind, draw.parameter("axis", usual, {-1: rank}), draw.parameter("keepdims", (False, True)))
        longest = op.axis if isinstance(op.axis, int) else op.axis[-1] if op.axis else -1
        return op, (rows.draw_rows(draw, rank, longest),)


def _as_axes(value: Any) -> int | tuple[int, ...]:
    if not is_sequence(value):
        return rows.as_axis(value)
    if not 0 < len(value) <= MAX_RANK:  # NumPy takes no axes to mean none, and PyTorch to mean all.
        raise refuse("axis", f"1 to {MAX_RANK} axes, or None for all", value)
    axes = tuple(map(rows.as_axis, value))
    return axes if len(axes) > 1 else axes[0]
