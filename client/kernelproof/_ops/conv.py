from collections.abc import Sequence
from dataclasses import dataclass, replace

from .._arguments import Shape, as_shape, choice, integer, normalise, refuse
from .._errors import InvalidArgument
from .._expression import EPILOGUE_NAMES, parse
from . import window
from .window import Geometry, Padding, PerDimension


@dataclass(frozen=True)
class Conv:
    """Cross-correlation in 1 to 3 dimensions. Inputs: x, w[, bias or None, *extras of the epilogue]."""

    stride: PerDimension = 1
    padding: Padding = 0
    dilation: PerDimension = 1
    groups: int = 1
    layout: str = "channels_first"
    precision: str = "ieee"
    epilogue: str | None = None

    def __post_init__(self) -> None:
        normalise(
            self,
            stride=window.as_per_dimension("stride", self.stride),
            padding=window.as_padding(self.padding),
            dilation=window.as_per_dimension("dilation", self.dilation),
            groups=integer("groups", self.groups, 1),
            layout=window.as_layout(self.layout),
            precision=choice("precision", self.precision, ("ieee", "tf32")),
        )
        if self.epilogue is not None:
            parse("epilogue", self.epilogue, EPILOGUE_NAMES)

    def resolve(self, *shapes: Sequence[int] | None) -> "Conv":
        """This op with stride, padding and dilation spelled out per dimension, for inputs of these shapes."""
        return replace(self, **window.spelled_out(conv_geometry(self, *shapes).axes))

    def output_shape(self, *shapes: Sequence[int] | None) -> Shape:
        return conv_geometry(self, *shapes).output_shape


def conv_geometry(op: Conv, *shapes: Sequence[int] | None) -> Geometry:
    if len(shapes) < 2:
        raise InvalidArgument(f"inputs: Conv expects x and w, then optionally bias; got {len(shapes)} input(s)")
    x, w = as_shape("x", shapes[0]), as_shape("w", shapes[1])
    window.check_rank(x)
    if len(w) != len(x):
        raise refuse("w", f"a shape of {len(x)} axes, like that of x", w)
    channels_last = op.layout == "channels_last"
    batch, channels, sizes = window.split_layout(x, channels_last)
    filters, channels_per_group, taps = window.split_layout(w, channels_last)
    if channels % op.groups or filters % op.groups:
        raise refuse("groups", f"a divisor of x's {channels} channels and of w's {filters} filters", op.groups)
    if channels_per_group * op.groups != channels:
        raise InvalidArgument(
            f"w: expected {channels // op.groups} input channels (x {x} has {channels} in layout {op.layout}, "
            f"groups={op.groups}), got {channels_per_group} in shape {w}"
        )
    if 0 in taps:
        raise refuse("w", "at least one tap in each spatial dimension", w)
    if len(shapes) > 2 and shapes[2] is not None and as_shape("bias", shapes[2]) != (filters,):
        raise refuse("bias", f"shape ({filters},), one value for each filter of w", tuple(shapes[2]))
    axes = window.slide("w", sizes, taps, op.stride, op.dilation, op.padding)
    geometry = Geometry(batch, channels, filters, op.groups, axes, channels_last)
    _check_extras(op, shapes[3:], geometry.output_shape)
    return geometry


def _check_extras(op: Conv, extras: Sequence[Sequence[int] | None], output: Shape) -> None:
    if op.epilogue is None:
        if extras:
            raise refuse("inputs", "at most x, w and bias, since this Conv has no epilogue", 3 + len(extras))
        return
    try:
        parse("epilogue", op.epilogue, EPILOGUE_NAMES, 1 + len(extras))
    except InvalidArgument as error:
        raise InvalidArgument(f"{error}; pass x, w, bias or None, then the extras") from None
    for name, extra in zip(EPILOGUE_NAMES[1:], extras, strict=False):
        shape = as_shape(name, extra)
        pairs = zip(reversed(shape), reversed(output), strict=False)
        if len(shape) > len(output) or any(size not in (1, full) for size, full in pairs):
            raise refuse(name, f"a shape that broadcasts to the output's, {output}", shape)
