import math
from dataclasses import dataclass, field, replace
from typing import Self

from .._arguments import Shape, integer, normalise, refuse
from .._draw.draw import Draw, DrawnInputs
from .._draw.genes import ANY_WIDTH
from .._errors import InvalidArgument
from .._tensors import TensorSpec
from . import sliding, window
from .contraction import EPILOGUE_FLAG, PRECISION_FLAG, Contraction
from .op import GivenShape, Specs, Work, as_flag
from .window import Geometry, Padding, PerDimension, join_layout, split_layout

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
class Conv(Contraction, sliding.Sliding):
    """Cross-correlation in 1 to 3 dimensions. Inputs: x, w[, bias or None, *extras of the epilogue]."""

    stride: PerDimension = field(default=1, metadata=sliding.STRIDE_FLAG)
    padding: Padding = field(default=0, metadata=sliding.PADDING_FLAG)
    dilation: PerDimension = field(default=1, metadata=sliding.DILATION_FLAG)
    groups: int = field(default=1, metadata=as_flag("the number of channel groups."))
    layout: str = field(default="channels_first", metadata=sliding.LAYOUT_FLAG)
    precision: str = field(default="ieee", metadata=PRECISION_FLAG)
    epilogue: str | None = field(default=None, metadata=EPILOGUE_FLAG)

    _size_keywords = ("filter_size",)

    def __post_init__(self) -> None:
        normalise(
            self,
            stride=window.as_per_dimension("stride", self.stride),
            padding=window.as_padding(self.padding),
            dilation=window.as_per_dimension("dilation", self.dilation),
            groups=integer("groups", self.groups, 1),
            layout=window.as_layout(self.layout),
        )
        super().__post_init__()

    def resolve(self, *shapes: GivenShape) -> Self:
        """This op with stride, padding and dilation spelled out per dimension, for inputs of these shapes."""
        return replace(self, **window.spelled_out(self._geometry(*shapes).axes))

    def _geometry(self, *shapes: GivenShape) -> Geometry:
        named = self._shapes(shapes)
        x, w = named["x"], named["w"]
        window.check_rank(x)
        if len(w) == len(x) + 1:
            raise InvalidArgument(f"x: expected {len(w)} axes, like w, got {x}; for one image, pass x[None]")
        if len(w) != len(x):
            raise refuse("w", f"a shape of {len(x)} axes, like that of x", w)
        channels_last = self.layout == "channels_last"
        batch, channels, sizes = split_layout(x, channels_last)
        filters, channels_per_group, taps = split_layout(w, channels_last)
        if channels % self.groups or filters % self.groups:
            raise refuse("groups", f"a divisor of x's {channels} channels and of w's {filters} filters", self.groups)
        if channels_per_group * self.groups != channels:
            raise InvalidArgument(
                f"w: expected {channels // self.groups} input channels (x {x} has {channels} in layout {self.layout}, "
                f"groups={self.groups}), got {channels_per_group} in shape {w}"
            )
        if 0 in taps:
            raise refuse("w", "at least one tap in each spatial dimension", w)
        if "bias" in named and named["bias"] != (filters,):
            raise refuse("bias", f"shape ({filters},), one value for each filter of w", named["bias"])
        axes = window.slide("w", sizes, taps, self.stride, self.dilation, self.padding)
        geometry = Geometry(batch, channels, filters, self.groups, axes, channels_last)
        self._check_extras(named, geometry.output_shape)
        return geometry

    def _work(self, specs: Specs, output: TensorSpec) -> Work:
        return Work(multiply_adds=output.size * math.prod(specs["w"].shape[1:]))

    def _fill_moments(self, name: str, shape: Shape) -> tuple[float, float]:
        # Weights are scaled so that long sums stay well inside float16.
        return 0.0, max(math.prod(shape[1:]), 1) ** -0.5 if name == "w" else 1.0

    @classmethod
    def _example(cls) -> Self:
        return cls()

    @classmethod
    def _draw(cls, draw: Draw) -> tuple[Self, DrawnInputs]:
        draw.genes.layers(_LAYERS)
        genes, layout, ndim = draw.genes, draw.parameter("layout", sliding.LAYOUTS), sliding.draw_spatial_ndim(draw)
        last = layout == "channels_last"
        x, w = draw.given(0), draw.given(1)
        groups, channels, filters = _draw_channels(draw, last)
        odds = {1: 2, 3: 6, 5: 1, 7: 1} if genes.ordinary else {1: 4, 2: 4, 3: 6, 4: 2, 5: 2, 7: 1, 11: 0.3}
        if ndim == 1 and not genes.ordinary:  # Audio models have long filters.
            odds |= {31: 1, 65: 1, 128: 1}
        if "filter_size" in draw.choices:
            taps = window.spread("filter_size", draw.parameter("filter_size"), ndim)
        else:
            taps = tuple(genes.weighted(f"taps {axis}", odds, 1) for axis in range(ndim))
        if w is not None and len(w) == ndim + 2:
            filters, taps = w[0] // groups, split_layout(w, last)[2]
        steps, sizes = sliding.draw_sliding(draw, taps, unit_stride=2)
        epilogue, precision = cls._draw_epilogue(draw), draw.parameter("precision", ["ieee"])
        op = cls(**steps, groups=groups, layout=layout, precision=precision, epilogue=epilogue)
        x = x or join_layout(genes.size("batch", 3, 64, boldness=0.5), groups * channels, sizes, last)
        w = w or join_layout(groups * filters, channels, taps, last)
        bias = (w[0],) if draw.has("bias") else None
        return op, (x, w, bias, *op._draw_extras(draw, x, w))


def _draw_channels(draw: Draw, channels_last: bool) -> tuple[int, int, int]:
    """The number of groups, and the channels and filters of each."""
    genes, x, w = draw.genes, draw.given(0), draw.given(1)
    depthwise = genes.weighted("depthwise", {0: 6, 1: 1})
    if "groups" in draw.choices:
        groups = draw.parameter("groups")
    elif x is not None:
        channels = split_layout(x, channels_last)[1]
        divisors = [count for count in range(1, min(channels, 4096) + 1) if channels % count == 0]
        groups = genes.pick("groups", divisors or [1], {1: len(divisors) + 1})
        if w is not None and len(w) == len(x):
            groups = max(channels // max(split_layout(w, channels_last)[1], 1), 1)
    elif depthwise:
        groups = genes.size("groups", 6, 128, alignable=True)
    else:
        groups = genes.weighted("groups", {1: 20, 2: 5, 3: 3, 4: 2, 8: 1}, 1)
    if depthwise:
        channels, filters = 1, genes.weighted("filters", {1: 4, 2: 2, 3: 1}, 1)
    else:
        channels, filters = (genes.size(name, 6, 256, alignable=True) for name in ("channels", "filters"))
    return groups, channels if x is None else split_layout(x, channels_last)[1] // groups, filters
