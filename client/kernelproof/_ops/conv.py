import math
from dataclasses import dataclass, replace
from typing import Self

from .._arguments import INT32_MAX, Shape, refuse
from .._draw.draw import Draw, DrawnInputs
from .._draw.genes import ANY_WIDTH
from .._errors import InvalidArgument
from . import sliding, window
from .convolution import Convolution, draw_channels, draw_taps
from .op import GivenShape
from .window import Geometry, join_layout, split_layout

_DENSE = {"ndim": 2, "batch": 1, "depthwise": 0, "groups": 1, "taps": 3, "stride": 1, "padding": 1, "size": 7}
_DEPTHWISE = _DENSE | {"depthwise": 1, "groups": ANY_WIDTH, "filters": 1}
_LAYERS = (
    _DENSE,  # ResNet
    _DENSE | {"stride": 2, "size": 14},
    _DENSE | {"taps": 1, "padding": 0, "batch": 2},
    _DENSE | {"taps": 1, "padding": 0, "stride": 2, "size": 14},
    _DENSE | {"taps": 7, "padding": 3, "stride": 2, "channels": 3, "filters": 64, "size": 56},
    _DENSE | {"groups": 32, "channels": 4, "filters": 4, "size": 14},  # ResNeXt
    _DENSE | {"taps": 4, "padding": 0, "stride": 4, "channels": 3, "filters": 96, "size": 53},  # Swin's patches
    _DENSE | {"channels": 1, "filters": 2, "size": 256},  # a whole image
    _DEPTHWISE,  # MobileNet
    _DEPTHWISE | {"filters": 2},
    _DEPTHWISE | {"stride": 2, "size": 14},
    _DEPTHWISE | {"taps": 7, "padding": 3},  # ConvNeXt
)


@dataclass(frozen=True)
class Conv(Convolution):
    """Cross-correlation in 1 to 3 dimensions. Inputs: x, w[, bias or None, *extras of the epilogue]."""

    _quantized_inputs = ("x", "w")

    def _scale_steps(self, name: str, rank: int, channels: int, terms: int) -> Shape:
        """For each axis of an operand, how many cells share a scale of so many images or filters, and channels."""
        return join_layout(channels, terms, (INT32_MAX,) * (rank - 2), self.layout == "channels_last")

    def resolve(self, *shapes: GivenShape) -> Self:
        """This op with stride, padding and dilation spelled out per dimension, for inputs of these shapes."""
        return replace(self, **window.spelled_out(self._geometry(*shapes).axes))

    def _geometry(self, *shapes: GivenShape) -> Geometry:
        named = self._shapes(shapes)
        x, w = named["x"], named["w"]
        self._check_ranks(x, w)
        channels_last = self.layout == "channels_last"
        batch, channels, sizes = split_layout(x, channels_last)
        filters, channels_per_group, _ = split_layout(w, channels_last)
        if channels % self.groups or filters % self.groups:
            raise refuse("groups", f"a divisor of x's {channels} channels and of w's {filters} filters", self.groups)
        if channels_per_group * self.groups != channels:
            raise InvalidArgument(
                f"w: expected {channels // self.groups} input channels (x {x} has {channels} in layout {self.layout}, "
                f"groups={self.groups}), got {channels_per_group} in shape {w}"
            )
        taps = self._taps(w)
        if "bias" in named and named["bias"] != (filters,):
            raise refuse("bias", f"shape ({filters},), one value for each filter of w", named["bias"])
        axes = window.slide("w", sizes, taps, self.stride, self.dilation, self.padding)
        geometry = Geometry(batch, channels, filters, self.groups, axes, channels_last)
        self._check_extras(named, geometry.output_shape)
        return geometry

    def _fill_moments(self, name: str, shape: Shape) -> tuple[float, float]:
        # Weights are scaled so that long sums stay well inside float16.
        return 0.0, max(math.prod(shape[1:]), 1) ** -0.5 if name == "w" else 1.0

    @classmethod
    def _draw(cls, draw: Draw) -> tuple[Self, DrawnInputs]:
        draw.genes.layers(_LAYERS)
        genes, layout, ndim = draw.genes, draw.parameter("layout", sliding.LAYOUTS), sliding.draw_spatial_ndim(draw)
        last = layout == "channels_last"
        x, w = draw.given(0), draw.given(1)
        groups, channels, filters = draw_channels(draw, last)
        taps = draw_taps(draw, ndim, last)
        steps, sizes = sliding.draw_sliding(draw, taps, unit_stride=2)
        op = cls(**steps, groups=groups, layout=layout, **cls._draw_arithmetic(draw))
        x = x or join_layout(genes.size("batch", 3, 64, boldness=0.5), groups * channels, sizes, last)
        w = w or join_layout(groups * filters, channels, taps, last)
        bias = (w[0],) if draw.has("bias") else None
        return op, (x, w, bias, *op._draw_extras(draw, x, w))
