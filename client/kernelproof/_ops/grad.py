import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from .._arguments import Shape, choice, refuse
from .._draw.data import make_data
from .._draw.draw import Draw, DrawnInputs, Shapes
from .._dtypes import INT64, Array, DType, as_dtype
from .._errors import InvalidArgument
from .._tensors import TensorSpec
from .conv import Conv
from .conv_transpose import ConvTranspose
from .convolution import Convolution
from .op import GivenShape, Op, Specs, Work, as_flag
from .pool import SELECTING_KINDS, Pool
from .sliding import Sliding, spatial_names
from .window import Geometry, join_layout, split_layout

_FORWARD_OPS = (Conv, ConvTranspose, Pool)
_WRT = ("x", "w", "bias")
_INDEX_DTYPES = (INT64, np.dtype(np.int32))


@dataclass(frozen=True)
class Grad(Op):
    """The gradient of a Conv, a ConvTranspose or a Pool for its input named `wrt`. Inputs: dy, then the op's.

    An input whose values do not matter may be any tensor or Fill of its shape. Max Pool's gradient goes to the first
    largest cell or, with return_indices=True, to where a last input of indices points. A sweep takes the op's class.
    """

    op: Any
    wrt: str = field(
        default="x", metadata=as_flag("the op's gradient for x, w or bias; dy comes first.", spellings=("--grad",))
    )

    _usual_ndims = Sliding._usual_ndims
    _legal_ndims = Sliding._legal_ndims

    def __post_init__(self) -> None:
        if self._op_type not in _FORWARD_OPS:
            advice = "for any other gradient, give kp.verify a PyTorch function that calls torch.autograd.grad"
            raise InvalidArgument(f"op: expected Conv, ConvTranspose or Pool, got {self._op_type.__name__}; {advice}")
        choice("wrt", self.wrt, _WRT[:1] if self._op_type is Pool else _WRT)
        if getattr(self.op, "epilogue", None) is not None:
            raise refuse("epilogue", "none in a gradient; give kp.verify a PyTorch function instead", self.op.epilogue)

    def output_shape(self, *shapes: GivenShape) -> Shape:
        named = self._checked_shapes(shapes)
        return (split_layout(named["dy"], self._channels_last)[1],) if self.wrt == "bias" else named[self.wrt]

    def resolve(self, *shapes: GivenShape) -> Self:
        return replace(self, op=self.op.resolve(*self._op_shapes(self._checked_shapes(shapes))))

    def _geometry(self, *shapes: GivenShape) -> Geometry:
        geometry: Geometry = self.op._geometry(*self._op_shapes(self._checked_shapes(shapes)))
        return geometry

    @property
    def _op_type(self) -> type:
        return self.op if isinstance(self.op, type) else type(self.op)

    @property
    def _channels_last(self) -> bool:
        return bool(self.op.layout == "channels_last")

    @property
    def _selects(self) -> bool:
        return isinstance(self.op, Pool) and self.op.kind in SELECTING_KINDS

    @property
    def _inputs(self) -> tuple[str, ...]:
        return ("dy", "x", "indices") if self._op_type is Pool else ("dy", "x", "w", "bias")

    @property
    def _optional_inputs(self) -> tuple[str, ...]:
        return self._inputs[-1:]

    @property
    def _unread_inputs(self) -> tuple[str, ...]:
        if self._op_type is not Pool:
            return _WRT if self.wrt == "bias" else (self.wrt, "bias")
        reads_x = self._selects and (self.op.kind == "absmax" or not self.op.return_indices)
        return () if reads_x else ("x",)

    def _op_shapes(self, named: dict[str, Shape]) -> list[Shape]:
        return [named[name] for name in _WRT if name in named]

    def _checked_shapes(self, shapes: tuple[GivenShape, ...]) -> dict[str, Shape]:
        if isinstance(self.op, type):
            raise InvalidArgument(f"op: expected an instance, kp.{self.op.__name__}(...); only a sweep takes the class")
        named = self._shapes(shapes)
        output = self.op.output_shape(*self._op_shapes(named))
        for name in ("dy", "indices"):
            if named.get(name, output) != output:
                raise refuse(name, f"the shape of the {self._op_type.__name__}'s output, {output}", named[name])
        if isinstance(self.op, Pool) and self.op.return_indices != ("indices" in named):
            expected = "dy, x and indices" if self.op.return_indices else "only dy and x"
            raise InvalidArgument(f"inputs: expected {expected}, since return_indices={self.op.return_indices}")
        return named

    def _data_dtype(self, specs: Specs) -> DType:
        if "indices" in specs:
            as_dtype("indices", specs["indices"].dtype, _INDEX_DTYPES)
        ignored = (*self._unread_inputs, "indices")
        return super()._data_dtype({name: spec for name, spec in specs.items() if name not in ignored})

    def _axis_names(self, rank: int) -> tuple[str, ...]:
        if self.wrt != "w":
            return ("channel",) if self.wrt == "bias" else self.op._axis_names(rank)
        first, second = ("filter", "channel") if isinstance(self.op, Conv) else ("channel", "filter")
        taps = ("tap",) if rank == 3 else tuple(f"filter {name}" for name in spatial_names(rank - 2))
        return (first, *taps, second) if self._channels_last else (first, second, *taps)

    def _work(self, specs: Specs, output: TensorSpec) -> Work:
        if self.wrt == "bias":
            return Work()
        work: Work = self.op._work(_without_dy(specs), specs["dy"])
        return work

    @property
    def _adds_up(self) -> bool:
        return not self._selects

    def _sweep_input(self, name: str, spec: TensorSpec, pattern: str, seed: int) -> Array:
        if self._selects:  # The pattern goes to x, where it makes ties, and dy shows which cell won.
            return make_data(pattern if name == "x" or self.op.return_indices else "normal", *spec, seed)
        data: Array = self.op._sweep_input("x" if name == "dy" else "w", spec, pattern, seed)
        return data

    def _fitted_input(self, name: str, specs: Specs, seed: int) -> Array | None:
        return _cells_in_windows(self.op._geometry(specs["x"].shape), seed) if name == "indices" else None

    def _fill_moments(self, name: str, shape: Shape) -> tuple[float, float]:
        if name == "dy" and self.wrt != "x" and len(shape) > 2:  # Long sums then stay well inside float16.
            batch, _, sizes = split_layout(shape, self._channels_last)
            return 0.0, max(batch * math.prod(sizes), 1) ** -0.5
        return (0.0, 1.0) if name == "dy" else self.op._fill_moments(name, shape)

    def _case_params(self, specs: Specs) -> dict[str, object]:
        from . import name_of  # The table imports this module.

        return {"forward": name_of(type(self.op)), "wrt": self.wrt, **self.op._case_params(_without_dy(specs))}

    @classmethod
    def _example(cls) -> Self:
        return cls(Conv())

    @classmethod
    def _draw(cls, draw: Draw) -> tuple[Self, DrawnInputs]:
        op_type = draw.parameter("op", _FORWARD_OPS, {Conv: 2})
        wrt = draw.parameter("wrt", _WRT[:1] if op_type is Pool else _WRT, {"bias": 0.3})
        choices = {"epilogue": (None,), "bias": (wrt == "bias",), **draw.choices}
        if "indices" in choices:
            choices.setdefault("return_indices", choices["indices"])
        # Where only dy's shape is given, an x of that shape gives the ranks and the groups that suit it.
        op, drawn = op_type._draw(replace(draw, choices=choices, shapes=draw.shapes[1:] or draw.shapes))
        shapes = _giving(draw.shapes[0], op, drawn) if len(draw.shapes) == 1 else drawn
        dy = op.output_shape(*shapes)
        return cls(op, wrt), (dy, *shapes, *[TensorSpec(dy, INT64)] * getattr(op, "return_indices", False))


class Direction(NamedTuple):
    """Says which of a Conv's x, w and y a call computes, and in which slots of its inputs the other two are.

    The Conv is that of `Signature.geometry`. A gradient stands in the place of the tensor whose shape it has.
    """

    computes: Literal["x", "w", "y"]
    x: int | None = None
    w: int | None = None
    y: int | None = None


def direction_of(op: Op) -> Direction | None:
    """Returns None for a gradient that multiplies nothing: a bias's or a Pool's."""
    if not isinstance(op, Grad):
        return Direction("x", y=0, w=1) if isinstance(op, ConvTranspose) else Direction("y", x=0, w=1)
    if op.wrt == "bias" or not isinstance(op.op, Convolution):
        return None
    if isinstance(op.op, ConvTranspose):
        return Direction("y", x=0, w=2) if op.wrt == "x" else Direction("w", x=0, y=1)
    return Direction("x", y=0, w=2) if op.wrt == "x" else Direction("w", y=0, x=1)


def _without_dy(specs: Specs) -> Specs:
    return {name: spec for name, spec in specs.items() if name in _WRT}


def _giving(dy: Shape | None, op: Sliding, drawn: Shapes) -> Shapes:
    """Turns inputs that were drawn for an x of dy's shape into inputs that give an output of that shape, if any do."""
    assert dy is not None
    geometry = op._geometry(*drawn)
    last, transposed = geometry.channels_last, isinstance(op, ConvTranspose)
    batch, channels, outputs = split_layout(dy, last)
    sizes = tuple(
        axis.outputs + (wanted - axis.size) // axis.stride
        if transposed
        else axis.size + (wanted - axis.outputs) * axis.stride
        for axis, wanted in zip(geometry.axes, outputs, strict=True)
    )
    swapped = geometry._replace(channels=geometry.out_channels, out_channels=geometry.channels)
    x = join_layout(batch, geometry.channels if transposed else geometry.out_channels, sizes, last)
    return (x,) if isinstance(op, Pool) else (x, swapped.filter_shape, drawn[2] and (channels,))


def _cells_in_windows(geometry: Geometry, seed: int) -> Array:
    """Indices that a Pool could have returned: each is a random cell of its own window."""
    random, shape = np.random.default_rng(seed), geometry.output_shape
    offsets = np.zeros(shape, INT64)
    for number, axis in enumerate(geometry.axes, 1 if geometry.channels_last else 2):
        start = (np.arange(axis.outputs) * axis.stride - axis.before).reshape(-1, *[1] * (len(shape) - 1 - number))
        first, stop = (np.clip(-((start - end) // axis.dilation), 0, axis.taps) for end in (0, axis.size))
        offsets = offsets * axis.size + start + random.integers(first, stop, shape) * axis.dilation
    return offsets
