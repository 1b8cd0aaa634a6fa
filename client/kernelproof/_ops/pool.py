import math
from dataclasses import dataclass, field, replace
from typing import Self

from .._arguments import Shape, choice, flag, normalise, refuse
from .._draw.draw import Draw, DrawnInputs
from .._dtypes import FLOATS, INTEGERS, DType
from .._errors import InvalidArgument
from .._tensors import TensorSpec
from . import sliding
from . import window as windows
from .op import GivenShape, Output, Specs, Work, as_flag
from .window import Axis, Geometry, Padding, PerDimension

SELECTING_KINDS = ("max", "min", "absmax")
POOL_KINDS = (*SELECTING_KINDS, "avg", "sum")

_IMAGE = {"ndim": 2, "batch": 1, "global": 0, "size": 8, "ceil_mode": False}
_LAYERS = (
    _IMAGE | {"kind": "max", "taps": 3, "stride": 2, "padding": 1},  # ResNet
    _IMAGE | {"kind": "avg", "global": 1, "size": 7},
    _IMAGE | {"kind": "max", "taps": 2, "stride": 2, "padding": 0, "size": 7},  # VGG
    _IMAGE | {"kind": "avg", "taps": 2, "stride": 2, "padding": 0, "size": 7},  # DenseNet
    _IMAGE | {"kind": "avg", "taps": 3, "stride": 1, "padding": 1},  # Inception
    _IMAGE | {"kind": "max", "taps": 3, "stride": 2, "padding": 0, "ceil_mode": True},  # GoogLeNet
    _IMAGE | {"taps": 2, "stride": 1, "padding": 1, "channels": 1, "size": 256},  # a whole image
    _IMAGE | {"kind": "avg", "global": 1, "channels": 1, "size": 320, "data": "positive"},  # its mean brightness
)


@dataclass(frozen=True)
class Pool(sliding.Sliding):
    """Pooling in 1 to 3 dimensions. `window=None` is global, and `stride=None` is the window.

    `absmax` gives the largest magnitude, without its sign.
    """

    kind: str = field(metadata=as_flag("max, min, absmax, avg or sum.", choices=POOL_KINDS))
    window: PerDimension | None = field(metadata=as_flag("the window's size, or global.", words={"global": None}))
    stride: PerDimension | None = field(default=None, metadata=sliding.STRIDE_FLAG)
    padding: Padding = field(default=0, metadata=sliding.PADDING_FLAG)
    dilation: PerDimension = field(default=1, metadata=sliding.DILATION_FLAG)
    ceil_mode: bool = field(default=False, metadata=as_flag("round the output's size up."))
    count_include_pad: bool = field(default=True, metadata=as_flag("count padding in an average."))
    return_indices: bool = field(default=False, metadata=as_flag("give indices too."))
    layout: str = field(default="channels_first", metadata=sliding.LAYOUT_FLAG)

    _inputs = ("x",)

    def __post_init__(self) -> None:
        normalise(
            self,
            kind=choice("kind", self.kind, POOL_KINDS),
            window=None if self.window is None else windows.as_per_dimension("window", self.window),
            stride=None if self.stride is None else windows.as_per_dimension("stride", self.stride),
            padding=windows.as_padding(self.padding),
            dilation=windows.as_per_dimension("dilation", self.dilation),
            ceil_mode=flag("ceil_mode", self.ceil_mode),
            count_include_pad=flag("count_include_pad", self.count_include_pad),
            return_indices=flag("return_indices", self.return_indices),
            layout=windows.as_layout(self.layout),
        )
        if self.return_indices and self.kind not in SELECTING_KINDS:
            raise refuse("return_indices", f"False, since {self.kind} pooling selects no cell", True)

    def resolve(self, *shapes: GivenShape) -> Self:
        """This op with window, stride, padding and dilation spelled out per dimension, for an x of this shape."""
        axes = self._geometry(*shapes).axes
        return replace(self, window=tuple(axis.taps for axis in axes), **windows.spelled_out(axes))

    def _geometry(self, *shapes: GivenShape) -> Geometry:
        x = self._shapes(shapes)["x"]
        windows.check_rank(x)
        channels_last = self.layout == "channels_last"
        batch, channels, sizes = windows.split_layout(x, channels_last)
        if 0 in sizes:
            raise refuse("x", "at least one cell in each spatial dimension", x)
        taps: Shape = sizes if self.window is None else windows.spread("window", self.window, len(sizes))
        stride = taps if self.stride is None else self.stride
        axes = windows.slide("window", sizes, taps, stride, self.dilation, self.padding, self.ceil_mode)
        for dimension, axis in enumerate(axes):
            if self.window is None and (axis.before or axis.after):
                raise refuse("padding", "0 for global pooling (window=None)", self.padding)
            if _has_empty_window(axis):
                raise InvalidArgument(
                    f"padding: with {(axis.before, axis.after)} and dilation {axis.dilation} in spatial dimension "
                    f"{dimension}, a window holds only padding; expected every window to hold a cell of x"
                )
        return Geometry(batch, channels, channels, channels, axes, channels_last)

    @property
    def _dtypes(self) -> tuple[DType, ...]:
        return FLOATS + INTEGERS if self.kind in ("max", "min") else FLOATS

    def _outputs(self, specs: Specs, out_dtype: DType) -> tuple[Output, ...]:
        [values] = super()._outputs(specs, out_dtype)
        return (values, values.indices()) if self.return_indices else (values,)

    def _work(self, specs: Specs, output: TensorSpec) -> Work:
        return Work(steps=output.size * math.prod(axis.taps for axis in self._geometry(specs["x"].shape).axes))

    @property
    def _adds_up(self) -> bool:
        return self.kind not in SELECTING_KINDS

    def _fill_moments(self, name: str, shape: Shape) -> tuple[float, float]:
        # Windows that are all negative show a maximum that lets the padding win.
        return -0.5 if self.kind == "max" else 0.0, 1.0

    @classmethod
    def _example(cls) -> Self:
        return cls("max", 1)

    @classmethod
    def _draw(cls, draw: Draw) -> tuple[Self, DrawnInputs]:
        draw.genes.layers(_LAYERS)
        genes, layout, ndim = draw.genes, draw.parameter("layout", sliding.LAYOUTS), sliding.draw_spatial_ndim(draw)
        kind = draw.parameter("kind", POOL_KINDS, {"max": 4, "avg": 5})
        odds = {2: 1, 3: 1} if genes.ordinary else {1: 2, 2: 6, 3: 6, 4: 3, 5: 2, 7: 1, 9: 0.4, 17: 0.3}
        if "window" in draw.choices:
            window = draw.parameter("window")
        elif genes.weighted("global", {0: 9, 1: 1}):
            window = None
        else:
            window = tuple(genes.weighted(f"taps {axis}", odds, 1) for axis in range(ndim))
        if window is None:
            steps = {name: draw.parameter(name) for name in ("stride", "padding", "dilation") if name in draw.choices}
            longest = 8192 if ndim == 1 else 2 * sliding.LARGEST_SIDE[ndim]
            sizes = tuple(genes.size(f"size {axis}", 9, longest, boldness=3) for axis in range(ndim))
        else:
            steps, sizes = sliding.draw_sliding(draw, windows.spread("window", window, ndim), unit_stride=0.6)
        if draw.as_written and window and "stride" not in draw.choices and genes.weighted("no stride", {0: 4, 1: 1}):
            steps["stride"] = None
        op = cls(
            kind,
            window,
            **steps,
            ceil_mode=draw.parameter("ceil_mode", (False, True), {True: 2 if kind == "avg" else 1}),
            count_include_pad=draw.parameter(
                "count_include_pad", (True, False) if kind == "avg" else (True,), {True: 1.3}
            ),
            return_indices=draw.parameter("return_indices", (False, True) if kind in SELECTING_KINDS else (False,)),
            layout=layout,
        )
        batch, channels = genes.size("batch", 3, 64, boldness=0.5), genes.size("channels", 5, 256, alignable=True)
        return op, (windows.join_layout(batch, channels, sizes, layout == "channels_last"),)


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
