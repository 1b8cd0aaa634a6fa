import math
from dataclasses import dataclass, field, replace
from typing import Self

from .._arguments import Shape, normalise, refuse
from .._draw.draw import Draw, DrawnInputs
from .._draw.genes import ANY_WIDTH
from .._errors import InvalidArgument
from . import sliding, window
from .convolution import Convolution, draw_channels, draw_taps
from .op import GivenShape, Specs, as_flag
from .window import Axis, Geometry, PerDimension, join_layout, split_layout

_DOUBLING = {"ndim": 2, "batch": 1, "depthwise": 0, "groups": 1, "stride": 2, "output_padding": 0, "size": 4}
_LAYERS = (
    _DOUBLING | {"taps": 4, "padding": 1},  # DCGAN
    _DOUBLING | {"taps": 2, "padding": 0},  # U-Net
    _DOUBLING | {"taps": 3, "padding": 1, "output_padding": 1},  # CycleGAN
    _DOUBLING | {"taps": 4, "padding": 0, "stride": 1, "size": 1},  # DCGAN's first layer
    _DOUBLING | {"taps": 4, "padding": 1, "filters": 3, "size": 16},  # and its last
    _DOUBLING | {"taps": 4, "padding": 1, "depthwise": 1, "groups": ANY_WIDTH, "filters": 1},  # bilinear upsampling
    _DOUBLING | {"ndim": 1, "taps": 16, "stride": 8, "padding": 4, "size": 16},  # HiFi-GAN
    _DOUBLING | {"taps": 2, "padding": 0, "channels": 2, "filters": 1, "size": 128},  # a whole image
)


@dataclass(frozen=True)
class ConvTranspose(Convolution):
    """The transpose of the Conv with these parameters. Inputs: x, w[, bias or None, *extras of the epilogue].

    w is C, K / groups, taps; with channels last, C, taps, K / groups. Padding is cut from the output,
    and "same" makes the output `stride` times as long as x.
    """

    output_padding: PerDimension = field(default=0, metadata=as_flag("cells added at the output's end."))

    def __post_init__(self) -> None:
        normalise(self, output_padding=window.as_per_dimension("output_padding", self.output_padding, least=0))
        super().__post_init__()

    def output_shape(self, *shapes: GivenShape) -> Shape:
        return self._geometry(*shapes).input_shape

    def resolve(self, *shapes: GivenShape) -> Self:
        """This op with stride, both paddings and dilation spelled out per dimension, for inputs of these shapes."""
        geometry = self._geometry(*shapes)
        axes, added = self._axes_over_x(tuple(axis.outputs for axis in geometry.axes), geometry.filter_shape)
        return replace(self, **window.spelled_out(axes), output_padding=added)

    def _geometry(self, *shapes: GivenShape) -> Geometry:
        named = self._shapes(shapes)
        x, w = named["x"], named["w"]
        self._check_ranks(x, w)
        channels_last = self.layout == "channels_last"
        batch, channels, sizes = split_layout(x, channels_last)
        filters = split_layout(w, channels_last)[1] * self.groups
        if channels % self.groups:
            raise refuse("groups", f"a divisor of x's {channels} channels", self.groups)
        if w[0] != channels:
            raise InvalidArgument(
                f"w: expected {channels} in its first axis (x {x} has {channels} channels in layout {self.layout}), "
                f"got shape {w}; unlike a Conv's, it starts with the input channels"
            )
        if 0 in sizes:
            raise refuse("x", "at least one cell in each spatial dimension", x)
        if "bias" in named and named["bias"] != (filters,):
            raise refuse("bias", f"shape ({filters},), one value for each output channel", named["bias"])
        axes = tuple(map(_over_output, *self._axes_over_x(sizes, w), range(len(sizes))))
        geometry = Geometry(batch, filters, channels, self.groups, axes, channels_last)
        self._check_extras(named, geometry.input_shape)
        return geometry

    def _axes_over_x(self, sizes: Shape, w: Shape) -> tuple[tuple[Axis, ...], Shape]:
        """Each dimension's parameters beside x's size, and each one's output padding."""
        same = self.padding == "same"
        axes = window.padded_axes(sizes, self._taps(w), self.stride, self.dilation, 0 if same else self.padding)
        added: Shape = window.spread("output_padding", self.output_padding, len(sizes))
        if any(extra >= max(axis.stride, axis.dilation) for axis, extra in zip(axes, added, strict=True)):
            raise refuse("output_padding", "less than the stride or the dilation", self.output_padding)
        if not same:
            return axes, added
        # A filter that is shorter than the stride leaves the output too short, and output padding makes that up.
        added = tuple(max(extra, axis.stride - axis.span) for axis, extra in zip(axes, added, strict=True))
        cuts = (axis.span + extra - axis.stride for axis, extra in zip(axes, added, strict=True))
        padding = [(cut // 2, cut - cut // 2) for cut in cuts]
        return window.padded_axes(sizes, self._taps(w), self.stride, self.dilation, padding), added

    def _fill_moments(self, name: str, shape: Shape) -> tuple[float, float]:
        # Weights are scaled so that long sums stay well inside float16.
        if name != "w" or len(shape) < 3:
            return 0.0, 1.0
        channels, _, taps = split_layout(shape, self.layout == "channels_last")
        return 0.0, max(channels // self.groups * math.prod(taps), 1) ** -0.5

    def _case_params(self, specs: Specs) -> dict[str, object]:
        """Gives the sizes as this op's kernel sees them, and not those of the Conv that it is the transpose of."""
        params, geometry = super()._case_params(specs), self._geometry(*self._in_order(specs))
        axes, added = self._axes_over_x(tuple(axis.outputs for axis in geometry.axes), specs["w"].shape)
        params |= {"channels": geometry.out_channels, "out_channels": geometry.channels}
        params |= sliding.in_three_dimensions("in", [axis.size for axis in axes], 1)
        params |= sliding.in_three_dimensions("out", [axis.size for axis in geometry.axes], 1)
        params |= sliding.in_three_dimensions("pad_after", [axis.after for axis in axes], 0)
        return params | sliding.in_three_dimensions("output_padding", added, 0)

    @classmethod
    def _draw(cls, draw: Draw) -> tuple[Self, DrawnInputs]:
        draw.genes.layers(_LAYERS)
        genes, layout, ndim = draw.genes, draw.parameter("layout", sliding.LAYOUTS), sliding.draw_spatial_ndim(draw)
        last = layout == "channels_last"
        x, w = draw.given(0), draw.given(1)
        # This op's w does not tell how many groups there are.
        groups, channels, filters = draw_channels(replace(draw, shapes=draw.shapes[:1]), last)
        taps = draw_taps(draw, ndim, last)
        steps, sizes = sliding.draw_sliding(draw, taps, unit_stride=0.5, transposed=True)
        op = cls(**steps, groups=groups, layout=layout, **cls._draw_arithmetic(draw))
        op = replace(op, output_padding=op._draw_output_padding(draw, ndim))
        x = x or join_layout(genes.size("batch", 3, 64, boldness=0.5), groups * channels, sizes, last)
        w = w or join_layout(groups * channels, filters, taps, last)
        bias = (groups * w[-1 if last else 1],) if draw.has("bias") else None
        return op, (x, w, bias, *op._draw_extras(draw, x, w))

    def _draw_output_padding(self, draw: Draw, ndim: int) -> PerDimension:
        if "output_padding" in draw.choices:
            chosen: PerDimension = draw.parameter("output_padding")
            return chosen
        limits = map(max, window.spread("stride", self.stride, ndim), window.spread("dilation", self.dilation, ndim))
        return tuple(
            min(draw.genes.weighted(f"output_padding {axis}", {0: 4, 1: 4, 2: 1, 4: 1}), limit - 1)
            for axis, limit in enumerate(limits)
        )


def _over_output(axis: Axis, added: int, dimension: int) -> Axis:
    """The axis of the Conv that maps the output to x."""
    size = (axis.size - 1) * axis.stride + axis.span + added - axis.before - axis.after
    if size < 1:
        raise InvalidArgument(
            f"padding: {(axis.before, axis.after)} cuts off the whole output in spatial dimension {dimension}; "
            f"expected less than {size + axis.before + axis.after} in all"
        )
    # Output padding of a whole stride or more would make room for a window that x lacks. `after` may end up negative.
    return axis._replace(size=size, after=axis.after - added // axis.stride * axis.stride)
