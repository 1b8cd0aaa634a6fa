"""Lists the mistakes in working out the shape of a sliding window's output."""

from collections.abc import Callable, Iterator

from kernelproof._arguments import Shape
from kernelproof._ops.window import Axis, Geometry, join_layout


def _room(axis: Axis) -> int:
    return axis.size + axis.before + axis.after - axis.span


_LENGTHS: dict[str, Callable[[Axis], int]] = {
    "ceil_mode ignored": lambda axis: axis._replace(ceil_mode=False).outputs,
    "ceil_mode with a last window that starts beyond the input": lambda axis: (
        -(-_room(axis) // axis.stride) + 1 if axis.ceil_mode else axis.outputs
    ),
    "the length rounded up, as with ceil_mode": lambda axis: -(-_room(axis) // axis.stride) + 1,
    "ceil_mode=True": lambda axis: axis._replace(ceil_mode=True).outputs,
    "dilation ignored": lambda axis: axis._replace(dilation=1).outputs,
    "a window span of taps * dilation, not (taps - 1) * dilation + 1": lambda axis: (
        axis._replace(taps=axis.taps * axis.dilation, dilation=1).outputs
    ),
    "stride ignored": lambda axis: axis._replace(stride=1).outputs,
    "padding ignored": lambda axis: axis._replace(before=0, after=0).outputs,
    "padding counted on one side only": lambda axis: axis._replace(after=0).outputs,
    "the leading padding used on both sides": lambda axis: axis._replace(after=axis.before).outputs,
    "the trailing padding used on both sides": lambda axis: axis._replace(before=axis.after).outputs,
    "the final + 1 left out of (padded - span) // stride + 1": lambda axis: axis.outputs - 1,
    "(padded - span + 1) // stride, not (padded - span) // stride + 1": lambda axis: (_room(axis) + 1) // axis.stride,
    "padding 'same'": lambda axis: -(-axis.size // axis.stride),
    "the input's length // stride": lambda axis: axis.size // axis.stride,
    "a stride equal to the window": lambda axis: axis._replace(stride=axis.taps).outputs,
    "a full convolution's length": lambda axis: axis._replace(before=axis.span - 1, after=axis.span - 1).outputs,
}


def window_shapes(geometry: Geometry) -> Iterator[tuple[str, Shape]]:
    def shape(spatial: Shape, channels: int = geometry.out_channels, last: bool = geometry.channels_last) -> Shape:
        return join_layout(geometry.batch, channels, spatial, last)

    axes, right = geometry.axes, tuple(axis.outputs for axis in geometry.axes)
    for cause, length in _LENGTHS.items():
        yield cause, shape(tuple(map(length, axes)))
    other = "channels_first" if geometry.channels_last else "channels_last"
    yield f"layout {other}", shape(right, last=not geometry.channels_last)
    for field in ("stride", "dilation"):
        swapped = (
            axis._replace(**{field: getattr(mirror, field)}) for axis, mirror in zip(axes, axes[::-1], strict=True)
        )
        yield f"{field} in reverse order", shape(tuple(axis.outputs for axis in swapped))
    swapped = (axis._replace(before=b.before, after=b.after) for axis, b in zip(axes, axes[::-1], strict=True))
    yield "padding in reverse order", shape(tuple(axis.outputs for axis in swapped))
    yield "one group's channels alone", shape(right, geometry.out_channels // max(geometry.groups, 1))
    for cause, length in _LENGTHS.items():
        for dimension, axis in enumerate(axes):
            lengths = (*right[:dimension], length(axis), *right[dimension + 1 :])
            yield f"{cause}, in spatial dimension {dimension},", shape(lengths)


def _covered(axis: Axis) -> int:
    return (axis.outputs - 1) * axis.stride + axis.span


_TRANSPOSED_LENGTHS: dict[str, Callable[[Axis], int]] = {
    "leaving out the output padding, or what the stride leaves over": lambda axis: (
        axis.size - _room(axis) % axis.stride
    ),
    "the padding left on": lambda axis: axis.size + axis.before + axis.after,
    "padding cut from one side only": lambda axis: axis.size + axis.after,
    "the padding added, and not cut off": lambda axis: axis.size + 2 * (axis.before + axis.after),
    "both paddings ignored": _covered,
    "dilation ignored": lambda axis: axis.size - axis.span + axis.taps,
    "the input's length * stride": lambda axis: axis.outputs * axis.stride,
}


def transposed_shapes(geometry: Geometry) -> Iterator[tuple[str, Shape]]:
    """Yields the mistakes in working out the shape that a window slides over, from the shape that it gives."""
    for cause, length in _TRANSPOSED_LENGTHS.items():
        yield (
            cause,
            join_layout(geometry.batch, geometry.channels, tuple(map(length, geometry.axes)), geometry.channels_last),
        )
    other = "channels_first" if geometry.channels_last else "channels_last"
    yield f"layout {other}", geometry._replace(channels_last=not geometry.channels_last).input_shape
    yield (
        "one group's channels alone",
        geometry._replace(channels=geometry.channels // max(geometry.groups, 1)).input_shape,
    )
