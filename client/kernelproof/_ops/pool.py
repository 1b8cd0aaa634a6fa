from collections.abc import Sequence
from dataclasses import dataclass, replace

from .._arguments import Shape, as_shape, choice, flag, normalise, refuse
from .._errors import InvalidArgument
from . import window as sliding
from .window import Axis, Geometry, Padding, PerDimension

SELECTING_KINDS = ("max", "min", "absmax")
POOL_KINDS = (*SELECTING_KINDS, "avg", "sum")


@dataclass(frozen=True)
class Pool:
    """Pooling in 1 to 3 dimensions. `window=None` is global, and `stride=None` is the window.

    `absmax` gives the largest magnitude, without its sign.
    """

    kind: str
    window: PerDimension | None
    stride: PerDimension | None = None
    padding: Padding = 0
    dilation: PerDimension = 1
    ceil_mode: bool = False
    count_include_pad: bool = True
    return_indices: bool = False
    layout: str = "channels_first"

    def __post_init__(self) -> None:
        normalise(
            self,
            kind=choice("kind", self.kind, POOL_KINDS),
            window=None if self.window is None else sliding.as_per_dimension("window", self.window),
            stride=None if self.stride is None else sliding.as_per_dimension("stride", self.stride),
            padding=sliding.as_padding(self.padding),
            dilation=sliding.as_per_dimension("dilation", self.dilation),
            ceil_mode=flag("ceil_mode", self.ceil_mode),
            count_include_pad=flag("count_include_pad", self.count_include_pad),
            return_indices=flag("return_indices", self.return_indices),
            layout=sliding.as_layout(self.layout),
        )
        if self.return_indices and self.kind not in SELECTING_KINDS:
            raise refuse("return_indices", f"False, since {self.kind} pooling selects no cell", True)

    def resolve(self, *shapes: Sequence[int] | None) -> "Pool":
        """This op with window, stride, padding and dilation spelled out per dimension, for an x of this shape."""
        axes = pool_geometry(self, *shapes).axes
        return replace(self, window=tuple(axis.taps for axis in axes), **sliding.spelled_out(axes))

    def output_shape(self, *shapes: Sequence[int] | None) -> Shape:
        return pool_geometry(self, *shapes).output_shape


def pool_geometry(op: Pool, *shapes: Sequence[int] | None) -> Geometry:
    if len(shapes) != 1:
        raise InvalidArgument(f"inputs: Pool expects one input, x; got {len(shapes)}")
    x = as_shape("x", shapes[0])
    sliding.check_rank(x)
    channels_last = op.layout == "channels_last"
    batch, channels, sizes = sliding.split_layout(x, channels_last)
    if 0 in sizes:
        raise refuse("x", "at least one cell in each spatial dimension", x)
    taps: Shape = sizes if op.window is None else sliding.spread("window", op.window, len(sizes))
    stride = taps if op.stride is None else op.stride
    axes = sliding.slide("window", sizes, taps, stride, op.dilation, op.padding, op.ceil_mode)
    for dimension, axis in enumerate(axes):
        if op.window is None and (axis.before or axis.after):
            raise refuse("padding", "0 for global pooling (window=None)", op.padding)
        if _has_empty_window(axis):
            raise InvalidArgument(
                f"padding: with {(axis.before, axis.after)} and dilation {axis.dilation} in spatial dimension "
                f"{dimension}, a window holds only padding; expected every window to hold a cell of x"
            )
    return Geometry(batch, channels, channels, channels, axes, channels_last)


def _has_empty_window(axis: Axis) -> bool:
    if axis.span <= axis.before or (axis.outputs - 1) * axis.stride - axis.before >= axis.size:
        return True
    if axis.dilation <= axis.size:
        return False
    # A window that starts in the padding steps over all of x if its start, modulo the dilation, is >= size.
    count = min(axis.outputs, -(-axis.before // axis.stride))
    start = -axis.before % axis.dilation
    shifted = _floor_sum(count, axis.stride, start + axis.dilation - axis.size, axis.dilation)
    return shifted > _floor_sum(count, axis.stride, start, axis.dilation)


def _floor_sum(count: int, slope: int, offset: int, divisor: int) -> int:
    """sum((slope * i + offset) // divisor for i in range(count)), in logarithmic time: count may be billions."""
    if count == 0:
        return 0
    whole = slope // divisor * count * (count - 1) // 2 + offset // divisor * count
    top = slope % divisor * count + offset % divisor
    return whole + _floor_sum(top // divisor, divisor, top % divisor, slope % divisor)
