"""What Conv and ConvTranspose share: their parameters, the checks of their shapes, and their sweeps."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

from .._arguments import Shape, integer, normalise, refuse
from .._draw.draw import Draw
from .._errors import InvalidArgument
from .._tensors import TensorSpec
from . import sliding, window
from .contraction import EPILOGUE_FLAG, PRECISION_FLAG, Contraction
from .op import Specs, Work, as_flag
from .window import Padding, PerDimension, split_layout


@dataclass(frozen=True)
class Convolution(Contraction, sliding.Sliding):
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

    @staticmethod
    def _check_ranks(x: Shape, w: Shape) -> None:
        window.check_rank(x)
        if len(w) == len(x) + 1:
            raise InvalidArgument(f"x: expected {len(w)} axes, like w, got {x}; for one image, pass x[None]")
        if len(w) != len(x):
            raise refuse("w", f"a shape of {len(x)} axes, like that of x", w)

    def _taps(self, w: Shape) -> Shape:
        taps = split_layout(w, self.layout == "channels_last")[2]
        if 0 in taps:
            raise refuse("w", "at least one tap in each spatial dimension", w)
        return taps

    def _work(self, specs: Specs, output: TensorSpec) -> Work:
        geometry = self._geometry(*self._in_order(specs))
        return Work(multiply_adds=math.prod(geometry.output_shape) * math.prod(specs["w"].shape[1:]))

    @classmethod
    def _example(cls) -> Self:
        return cls()

    @classmethod
    def _draw_arithmetic(cls, draw: Draw) -> dict[str, Any]:
        return {"epilogue": cls._draw_epilogue(draw), "precision": draw.parameter("precision", ["ieee"])}


def draw_taps(draw: Draw, ndim: int, channels_last: bool) -> Shape:
    genes, w = draw.genes, draw.given(1)
    odds = {1: 2, 3: 6, 5: 1, 7: 1} if genes.ordinary else {1: 4, 2: 4, 3: 6, 4: 2, 5: 2, 7: 1, 11: 0.3}
    if ndim == 1 and not genes.ordinary:  # Audio models have long filters.
        odds |= {31: 1, 65: 1, 128: 1}
    if "filter_size" in draw.choices:
        taps: Shape = window.spread("filter_size", draw.parameter("filter_size"), ndim)
    else:
        taps = tuple(genes.weighted(f"taps {axis}", odds, 1) for axis in range(ndim))
    return split_layout(w, channels_last)[2] if w is not None and len(w) == ndim + 2 else taps


def draw_channels(draw: Draw, channels_last: bool) -> tuple[int, int, int]:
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
