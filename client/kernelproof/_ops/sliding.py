"""What the ops that slide a window share: their flags, their axes' names, their params.txt and their sweeps."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from .._arguments import Shape
from .._draw.draw import Draw
from .op import GivenShape, Op, Specs, as_flag
from .window import Axis, Geometry, check_rank, spread

LAYOUTS = ("channels_first", "channels_last")
LARGEST_SIDE = {1: 1024, 2: 64, 3: 16}  # These bound a sweep's images, by their number of dimensions.

STRIDE_FLAG = as_flag("one value, or one a dimension.")
PADDING_FLAG = as_flag("1, or 1,2, or before:after as 0:1,0:1, or same.", words={"same": "same", "valid": "valid"})
DILATION_FLAG = as_flag("1 is dense.")
LAYOUT_FLAG = as_flag("channels_first (NCHW) or channels_last (NHWC).", choices=LAYOUTS)

_UNIT_AXIS = Axis(size=1, taps=1, stride=1, dilation=1, before=0, after=0)
_AXIS_KEYS = {
    "in": "size",
    "out": "outputs",
    "window": "taps",
    "stride": "stride",
    "dilation": "dilation",
    "pad_before": "before",
    "pad_after": "after",
}


class Sliding(Op):
    _usual_ndims = (1, 2, 3)  # A sweep's `ndim` counts the spatial dimensions.
    _legal_ndims = (1, 3)

    layout: str  # Each subclass declares this as a field, in the order of its own arguments.

    @abstractmethod
    def _geometry(self, *shapes: GivenShape) -> Geometry:
        """Raises InvalidArgument unless inputs of these shapes fit the op."""

    def output_shape(self, *shapes: GivenShape) -> Shape:
        return self._geometry(*shapes).output_shape

    def _axis_names(self, rank: int) -> tuple[str, ...]:
        spatial = spatial_names(rank - 2)
        return ("batch", *spatial, "channel") if self.layout == "channels_last" else ("batch", "channel", *spatial)

    def _case_params(self, specs: Specs) -> dict[str, object]:
        geometry = self._geometry(*self._in_order(specs))
        params = {key: value for key, value in super()._case_params(specs).items() if not isinstance(value, tuple)}
        params |= {"ndim": len(geometry.axes), "batch": geometry.batch, "channels": geometry.channels}
        params["out_channels"] = geometry.out_channels
        for key, field in _AXIS_KEYS.items():
            params |= in_three_dimensions(
                key, [getattr(axis, field) for axis in geometry.axes], getattr(_UNIT_AXIS, field)
            )
        return params


def in_three_dimensions(key: str, values: Sequence[int], neutral: int) -> dict[str, object]:
    """A params.txt always has three dimensions, so that one loop nest serves every case."""
    return {f"{key}_{name}": value for name, value in zip("dhw", (neutral, neutral, *values)[-3:], strict=True)}


def spatial_names(ndim: int) -> tuple[str, ...]:
    return ("position",) if ndim == 1 else ("depth", "row", "column")[-ndim:]


def draw_spatial_ndim(draw: Draw) -> int:
    if (x := draw.given(0)) is None:
        return draw.ndim({1: 1.5, 2: 3})
    check_rank(x)
    return len(x) - 2


def draw_sliding(draw: Draw, taps: Shape, unit_stride: float, transposed: bool = False) -> tuple[dict[str, Any], Shape]:
    """Stride, dilation and padding, and sizes that the window fits. `unit_stride` is the odds of 1 against 2.

    A transposed op's window slides over its output, so its input may have any size.
    """
    genes, ndim = draw.genes, len(taps)
    strides = {1: unit_stride, 2: 1} | ({} if genes.ordinary else {3: 0.6, 4: 0.2, 5: 0.1})
    dilations = {1: 1.0} if genes.ordinary or not genes.weighted("dilated", {0: 3, 1: 2}) else {1: 3, 2: 5, 3: 2}
    stride, dilation = (
        draw.parameter(name)
        if name in draw.choices
        else tuple(genes.weighted(f"{name} {axis}", odds, 1) for axis in range(ndim))
        for name, odds in (("stride", strides), ("dilation", dilations))
    )
    spans = [(count - 1) * gap + 1 for count, gap in zip(taps, spread("dilation", dilation, ndim), strict=True)]
    padding = draw.parameter("padding") if "padding" in draw.choices else _draw_padding(draw, taps)
    pads: Any = [0] * ndim if isinstance(padding, str) else spread("padding", padding, ndim)
    sizes = []
    for axis, (span, pad) in enumerate(zip(spans, pads, strict=True)):
        both_sides = sum(pad) if isinstance(pad, tuple) else 2 * pad
        least = 1 if transposed or padding == "same" else max(span - both_sides, 1)
        sizes.append(least - 1 + genes.size(f"size {axis}", 11 - 2 * ndim, LARGEST_SIDE[ndim]))
    steps = {"stride": stride, "dilation": dilation, "padding": padding}
    if draw.as_written and genes.weighted("folded", {0: 1, 1: 1}):
        steps = {name: value if name in draw.choices else _folded(value) for name, value in steps.items()}
    return steps, tuple(sizes)


def _folded(value: Any) -> Any:
    """The value as people write it, with one number in place of several that are equal."""
    if not isinstance(value, tuple):
        return value
    items = tuple(map(_folded, value))
    return items[0] if len(set(items)) == 1 and isinstance(items[0], int) else items


def _draw_padding(draw: Draw, taps: Shape) -> str | tuple[tuple[int, int], ...]:
    genes, pairs = draw.genes, []
    if draw.as_written and (word := genes.pick("padding word", ("", "valid", "same"), {"": 4, "same": 4})):
        return word
    unusual = not genes.ordinary and genes.weighted("uneven", {0: 2, 1: 1})
    for axis, count in enumerate(taps):
        odds = {0: 2.0, 1: 2.0 * (count > 1), count // 2: 3.0} | ({count - 1: 1, count: 0.3} if unusual else {})
        both = genes.weighted(f"padding {axis}", odds)
        before, after = (
            genes.weighted(f"{side} {axis}", {0: 5, 1: 3, 2: 1}) if unusual else 0 for side in ("before", "after")
        )
        pairs.append((both + before, both + after))
    return tuple(pairs)
