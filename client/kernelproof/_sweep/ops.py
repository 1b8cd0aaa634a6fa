"""From genes to an op and its inputs' shapes. Parameters lean to the edges where kernels go wrong."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from .._arguments import Shape, refuse
from .._expression import ARITY, ELEMENTWISE_NAMES, EPILOGUE_NAMES, Input, parse, walk
from .._ops import Conv, Elementwise, Op, Pool, TopK
from .._ops.pool import POOL_KINDS, SELECTING_KINDS
from .._ops.window import check_rank, join_layout, split_layout, spread
from .genes import Genes, near_an_edge
from .space import PER_DIMENSION, Shapes, Space

_EXPRESSIONS = (
    *("a + b", "a - b", "a * b", "a / b", "pow(a, b)", "min(a, b)", "max(a, b)"),
    *(f"{function}(a)" for function, arity in ARITY.items() if arity == 1),
    *("leaky_relu(a, 0.125)", "elu(a, 1.5)", "clip(a, -1, 2)"),
    *("neg(relu(a))", "silu(a) * b", "gelu(a + b)", "a * b + c", "relu(a * b + c) - d"),
)
_LAYOUTS = ("channels_first", "channels_last")
_LARGEST_SIDE = {1: 1024, 2: 64, 3: 16}
_LONGEST_ROW = 1 << 17


class Builder:
    def __init__(self, space: Space, genes: Genes) -> None:
        self._space, self._genes = space, genes
        self._given: Shapes = genes.pick("shapes", space.shapes) if space.shapes else ()
        self._x = self._given[0] if self._given else None

    def build(self) -> tuple[Op, Shapes]:
        """Raises InvalidArgument where the genes and the narrowing do not fit together."""
        builders: dict[type[Op], Callable[[], tuple[Op, Shapes]]] = {
            Conv: self._conv,
            Pool: self._pool,
            Elementwise: self._elementwise,
            TopK: self._topk,
        }
        op, shapes = builders[self._space.op_type]()
        return op, (*self._given, *shapes[len(self._given) :])

    def _conv(self) -> tuple[Op, Shapes]:
        genes, layout, ndim = self._genes, self._parameter("layout", _LAYOUTS), self._spatial_ndim()
        last = layout == "channels_last"
        w = self._given[1] if len(self._given) > 1 else None
        depthwise = genes.weighted("depthwise", {0: 6, 1: 1})
        if "groups" in self._space.choices:
            groups = self._parameter("groups")
        elif self._x is not None:
            channels = split_layout(self._x, last)[1]
            divisors = [count for count in range(1, min(channels, 4096) + 1) if channels % count == 0]
            groups = genes.pick("groups", divisors or [1], {1: len(divisors) + 1})
            if w is not None and len(w) == len(self._x):
                groups = max(channels // max(split_layout(w, last)[1], 1), 1)
        elif depthwise:
            groups = genes.size("groups", 6, 128, alignable=True)
        else:
            groups = genes.weighted("groups", {1: 20, 2: 5, 3: 3, 4: 2, 8: 1}, 1)
        if depthwise:
            channels, filters = 1, genes.weighted("filters", {1: 4, 2: 2, 3: 1}, 1)
        else:
            channels, filters = (genes.size(name, 6, 256, alignable=True) for name in ("channels", "filters"))
        if self._x is not None:
            channels = split_layout(self._x, last)[1] // groups
        odds = {1: 2, 3: 6, 5: 1, 7: 1} if genes.ordinary else {1: 4, 2: 4, 3: 6, 4: 2, 5: 2, 7: 1, 11: 0.3}
        taps = tuple(genes.weighted(f"taps {axis}", odds, 1) for axis in range(ndim))
        if w is not None and len(w) == ndim + 2:
            filters, taps = w[0] // groups, split_layout(w, last)[2]
        sliding, sizes = self._sliding(taps, unit_stride=2)
        epilogue = self._parameter("epilogue", [None])
        op = Conv(
            **sliding, groups=groups, layout=layout, precision=self._parameter("precision", ["ieee"]), epilogue=epilogue
        )
        x = self._x or join_layout(genes.size("batch", 3, 64, boldness=0.5), groups * channels, sizes, last)
        w = w or join_layout(groups * filters, channels, taps, last)
        bias = (w[0],) if genes.pick("bias", self._space.biases) else None
        if epilogue is None:
            return op, (x, w, bias)
        output = Conv(**sliding, groups=groups, layout=layout).output_shape(x, w)
        count = _input_count(epilogue, EPILOGUE_NAMES) - 1
        return op, (x, w, bias, *(self._broadcast(name, output) for name in EPILOGUE_NAMES[1 : 1 + count]))

    def _pool(self) -> tuple[Op, Shapes]:
        genes, layout, ndim = self._genes, self._parameter("layout", _LAYOUTS), self._spatial_ndim()
        last = layout == "channels_last"
        kind = self._parameter("kind", POOL_KINDS, {"max": 4, "avg": 5})
        odds = {2: 1, 3: 1} if genes.ordinary else {1: 2, 2: 6, 3: 6, 4: 3, 5: 2, 7: 1, 9: 0.4, 17: 0.3}
        if "window" in self._space.choices:
            window = self._parameter("window")
        elif genes.weighted("global", {0: 9, 1: 1}):
            window = None
        else:
            window = tuple(genes.weighted(f"taps {axis}", odds, 1) for axis in range(ndim))
        if window is None:
            sliding = {name: self._parameter(name) for name in PER_DIMENSION[1:] if name in self._space.choices}
            longest = 8192 if ndim == 1 else 2 * _LARGEST_SIDE[ndim]
            sizes = tuple(genes.size(f"size {axis}", 9, longest, boldness=3) for axis in range(ndim))
        else:
            sliding, sizes = self._sliding(spread("window", window, ndim), unit_stride=0.6)
        op = Pool(
            kind,
            window,
            **sliding,
            ceil_mode=self._parameter("ceil_mode", (False, True), {True: 2 if kind == "avg" else 1}),
            count_include_pad=self._parameter(
                "count_include_pad", (True, False) if kind == "avg" else (True,), {True: 1.3}
            ),
            return_indices=self._parameter("return_indices", (False, True) if kind in SELECTING_KINDS else (False,)),
            layout=layout,
        )
        batch, channels = genes.size("batch", 3, 64, boldness=0.5), genes.size("channels", 5, 256, alignable=True)
        return op, (join_layout(batch, channels, sizes, last),)

    def _elementwise(self) -> tuple[Op, Shapes]:
        expression = self._parameter("expression", _EXPRESSIONS)
        count = max(_input_count(expression, ELEMENTWISE_NAMES), len(self._given))
        if self._x is not None:
            return Elementwise(expression), (self._x,) * count
        rank = self._genes.pick("ndim", self._space.ndims, {1: 3, 2: 3, 3: 3, 4: 2})
        output = (*self._outer_sizes(rank - 1), self._row_length(rank))
        if count == 1 or not self._genes.weighted("broadcast", {0: 2, 1: 3}):
            return Elementwise(expression), (output,) * count
        shapes = (self._broadcast(name, output, keep_rank=name == "a") for name in ELEMENTWISE_NAMES[:count])
        return Elementwise(expression), tuple(shapes)

    def _topk(self) -> tuple[Op, Shapes]:
        genes = self._genes
        rank = len(self._x) if self._x else genes.pick("ndim", self._space.ndims, {1: 2, 2: 4, 3: 3})
        axis = self._parameter("axis", range(-1, -rank - 1, -1), {-1: rank})
        if not -rank <= axis < rank:
            raise refuse("axis", f"{-rank} to {rank - 1} for an x of {rank} axes", axis)
        length = self._x[axis] if self._x else self._row_length(rank)
        if "k" in self._space.choices:
            k = self._parameter("k")
        else:

            def draw_k(random: Any) -> int:
                choices = (1, length, random.randint(1, 8), random.randint(1, max(length, 1)))
                return int(random.choices([*choices, near_an_edge(random, 1, max(length, 1))], (1, 1, 3, 2, 3))[0])

            k = min(genes.number("k", draw_k, 1), length)
        shape = list(self._outer_sizes(rank - 1))
        shape.insert(axis % rank, max(length, k))
        largest, in_order = (
            self._parameter("largest", (True, False)),
            self._parameter("sorted", (True, False), {True: 3}),
        )
        return TopK(k, axis, largest, in_order), (tuple(shape),)

    def _parameter(self, name: str, usual: Sequence[Any] = (), weights: dict[Any, float] | None = None) -> Any:
        return self._genes.pick(name, self._space.choices.get(name, usual), weights)

    def _spatial_ndim(self) -> int:
        if self._x is not None:
            check_rank(self._x)
            return len(self._x) - 2
        return self._genes.pick("ndim", self._space.ndims, {1: 1.5, 2: 3})

    def _sliding(self, taps: Shape, unit_stride: float) -> tuple[dict[str, Any], Shape]:
        """Stride, dilation and padding, and sizes that the window fits. `unit_stride` is the odds of 1 against 2."""
        genes, choices, ndim = self._genes, self._space.choices, len(taps)
        strides = {1: unit_stride, 2: 1} | ({} if genes.ordinary else {3: 0.6, 4: 0.2, 5: 0.1})
        dilations = {1: 1.0} if genes.ordinary or not genes.weighted("dilated", {0: 3, 1: 2}) else {1: 3, 2: 5, 3: 2}
        stride, dilation = (
            self._parameter(name)
            if name in choices
            else tuple(genes.weighted(f"{name} {axis}", odds, 1) for axis in range(ndim))
            for name, odds in (("stride", strides), ("dilation", dilations))
        )
        spans = [(count - 1) * gap + 1 for count, gap in zip(taps, spread("dilation", dilation, ndim), strict=True)]
        padding = self._parameter("padding") if "padding" in choices else self._padding(taps)
        pads: Any = [0] * ndim if isinstance(padding, str) else spread("padding", padding, ndim)
        sizes = []
        for axis, (span, pad) in enumerate(zip(spans, pads, strict=True)):
            least = 1 if padding == "same" else max(span - (sum(pad) if isinstance(pad, tuple) else 2 * pad), 1)
            sizes.append(least - 1 + genes.size(f"size {axis}", 11 - 2 * ndim, _LARGEST_SIDE[ndim]))
        return {"stride": stride, "dilation": dilation, "padding": padding}, tuple(sizes)

    def _padding(self, taps: Shape) -> tuple[tuple[int, int], ...]:
        genes, pairs = self._genes, []
        unusual = not genes.ordinary and genes.weighted("uneven", {0: 2, 1: 1})
        for axis, count in enumerate(taps):
            odds = {0: 2.0, 1: 2.0 * (count > 1), count // 2: 3.0} | ({count - 1: 1, count: 0.3} if unusual else {})
            both = genes.weighted(f"padding {axis}", odds)
            before, after = (
                genes.weighted(f"{side} {axis}", {0: 5, 1: 3, 2: 1}) if unusual else 0 for side in ("before", "after")
            )
            pairs.append((both + before, both + after))
        return tuple(pairs)

    def _outer_sizes(self, count: int) -> Shape:
        return tuple(self._genes.size(f"outer{axis}", 5, 256, boldness=0.7) for axis in range(count))

    def _row_length(self, rank: int) -> int:
        longest = _LONGEST_ROW if rank < 3 else int(math.sqrt(_LONGEST_ROW))
        return self._genes.size("length", 20, longest, boldness=2.5, alignable=True)

    def _broadcast(self, name: str, full: Shape, keep_rank: bool = False) -> Shape:
        shape = [
            1 if self._genes.weighted(f"{name}{axis} is 1", {0: 2, 1: 1}) else full[axis] for axis in range(len(full))
        ]
        return tuple(shape[0 if keep_rank else self._genes.weighted(f"{name} rank", {0: 6, 1: 3, 2: 1, 8: 0.5}) :])


def _input_count(expression: str, names: str) -> int:
    return 1 + max(node.index for node in walk(parse("expression", expression, names)) if isinstance(node, Input))
