"""The geometry of Conv and Pool: layouts, per-dimension parameters, and a window sliding along one axis."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from .._arguments import Shape, integer, is_sequence, refuse
from .._errors import InvalidArgument

PerDimension = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]
Item = TypeVar("Item")

_LAYOUTS = {
    **dict.fromkeys(("channels_first", "ncw", "ncl", "nchw", "ncdhw"), "channels_first"),
    **dict.fromkeys(("channels_last", "nwc", "nlc", "nhwc", "ndhwc"), "channels_last"),
}


class Axis(NamedTuple):
    """One spatial dimension. Tap t of output o reads input cell o * stride - before + t * dilation."""

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    ceil_mode: bool = False

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def outputs(self) -> int:
        room = self.size + self.before + self.after - self.span
        if not self.ceil_mode:
            return room // self.stride + 1
        count = -(-room // self.stride) + 1
        return count - ((count - 1) * self.stride >= self.size + self.before)


class Geometry(NamedTuple):
    """A Conv or Pool problem with its layout taken apart. For Pool, groups == channels == out_channels.

    A ConvTranspose has that of the Conv which maps its output to its x, and a gradient has that of its op.
    """

    batch: int
    channels: int
    out_channels: int
    groups: int
    axes: tuple[Axis, ...]
    channels_last: bool

    @property
    def input_shape(self) -> Shape:
        return join_layout(self.batch, self.channels, tuple(axis.size for axis in self.axes), self.channels_last)

    @property
    def filter_shape(self) -> Shape:
        taps = tuple(axis.taps for axis in self.axes)
        return join_layout(self.out_channels, self.channels // self.groups, taps, self.channels_last)

    @property
    def output_shape(self) -> Shape:
        spatial = tuple(axis.outputs for axis in self.axes)
        return join_layout(self.batch, self.out_channels, spatial, self.channels_last)


def split_layout(shape: Shape, channels_last: bool) -> tuple[int, int, Shape]:
    return (shape[0], shape[-1], shape[1:-1]) if channels_last else (shape[0], shape[1], shape[2:])


def join_layout(batch: int, channels: int, spatial: Shape, channels_last: bool) -> Shape:
    return (batch, *spatial, channels) if channels_last else (batch, channels, *spatial)


def check_rank(x: Shape) -> None:
    if not 3 <= len(x) <= 5:
        raise refuse("x", "a shape with a batch axis, a channel axis and 1 to 3 spatial axes", x)


def as_layout(value: object) -> str:
    if not isinstance(value, str) or value.lower() not in _LAYOUTS:
        raise refuse("layout", "channels_first, channels_last, or a name like NCHW or NHWC", value)
    return _LAYOUTS[value.lower()]


def as_per_dimension(argument: str, value: Any, least: int = 1) -> int | Shape:
    if not is_sequence(value):
        return integer(argument, value, least)
    if not 1 <= len(value) <= 3:
        raise refuse(argument, "an integer, or one for each of 1 to 3 spatial dimensions", value)
    return tuple(integer(argument, item, least) for item in value)


def as_padding(value: Any) -> Padding:
    expected = "'valid', 'same', an integer, or an integer or (before, after) pair for each spatial dimension"
    if isinstance(value, str):
        if value.lower() not in ("valid", "same"):
            raise refuse("padding", expected, value)
        return value.lower()
    if not is_sequence(value):
        return integer("padding", value, 0)
    if not 1 <= len(value) <= 3 or any(is_sequence(item) and len(item) != 2 for item in value):
        raise refuse("padding", expected, value)
    return tuple(
        tuple(integer("padding", side, 0) for side in item) if is_sequence(item) else integer("padding", item, 0)
        for item in value
    )


def spread(argument: str, value: Item | Sequence[Item], ndim: int) -> tuple[Item, ...]:
    items = tuple(value) if isinstance(value, Sequence) else (value,)
    if len(items) not in (1, ndim):
        raise refuse(argument, f"one value, or one for each of x's {ndim} spatial dimension(s)", value)
    return items * (ndim // len(items))


def slide(
    window_argument: str,
    sizes: Shape,
    taps: Shape,
    stride: PerDimension,
    dilation: PerDimension,
    padding: Padding,
    ceil_mode: bool = False,
) -> tuple[Axis, ...]:
    axes = padded_axes(sizes, taps, stride, dilation, padding, ceil_mode)
    for dimension, axis in enumerate(axes):
        if axis.outputs < 1:
            raise InvalidArgument(
                f"{window_argument}: spans {axis.span} cells in spatial dimension {dimension} (dilation included); "
                f"expected at most the padded size of x, {axis.size + axis.before + axis.after}"
            )
    return axes


def padded_axes(
    sizes: Shape, taps: Shape, stride: PerDimension, dilation: PerDimension, padding: Padding, ceil_mode: bool = False
) -> tuple[Axis, ...]:
    """The axes, whether or not the window fits them."""
    ndim = len(sizes)
    pads: tuple[Any, ...] = (padding,) * ndim if isinstance(padding, str) else spread("padding", padding, ndim)
    strides: Shape = spread("stride", stride, ndim)
    dilations: Shape = spread("dilation", dilation, ndim)
    axes = []
    for dimension, pad in enumerate(pads):
        bare = Axis(sizes[dimension], taps[dimension], strides[dimension], dilations[dimension], 0, 0, ceil_mode)
        before, after = _sides(pad, bare)
        axes.append(bare._replace(before=integer("padding", before, 0), after=integer("padding", after, 0)))
    return tuple(axes)


def spelled_out(axes: Sequence[Axis]) -> dict[str, Any]:
    return {
        "stride": tuple(axis.stride for axis in axes),
        "dilation": tuple(axis.dilation for axis in axes),
        "padding": tuple((axis.before, axis.after) for axis in axes),
    }


def _sides(pad: Any, axis: Axis) -> tuple[int, int]:
    if pad == "same":
        total = max((-(-axis.size // axis.stride) - 1) * axis.stride + axis.span - axis.size, 0)
        return total // 2, total - total // 2
    if pad == "valid":
        return 0, 0
    return (pad, pad) if isinstance(pad, int) else (pad[0], pad[1])
