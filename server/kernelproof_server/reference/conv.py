"""Conv as a matrix product of the filters with a tile's windows."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelproof._dtypes import FLOAT64, Array
from kernelproof._ops.window import Axis, Geometry

from . import windows
from .sums import Sums, scaled_squares
from .tiling import TILE, Box, Index, Load, Where, extent, positions, split, tile_size, widen
from .windows import Border, channels_first, channels_first_view, in_layout

_WINDOW_CELLS = 1 << 20  # in one tile's matrix of windows
_FILTER_CELLS = 1 << 22  # filters up to this size are widened once and shared; larger ones, a part for each tile


@dataclass(frozen=True, eq=False)
class ConvReference:
    geometry: Geometry
    x: Array
    w: Array
    bias: Array | None
    load: Load = widen
    border: Border = "constant"  # of chosen elements only

    @property
    def term_count(self) -> int:
        return math.prod(self.w.shape[1:])

    def boxes(self) -> list[Box]:
        geometry, terms = self.geometry, max(self.term_count, 1)
        if not geometry.out_channels:
            return []
        per_group = geometry.out_channels // geometry.groups
        places = (geometry.batch, *(axis.outputs for axis in geometry.axes))
        fewest_places = min(max(math.prod(places), 1), 512)
        tile = tile_size(math.prod(geometry.output_shape))
        window_cells = _WINDOW_CELLS * tile_size(math.prod(places) * terms // 8) // TILE
        most = tile // fewest_places if self.w.size <= _FILTER_CELLS else _WINDOW_CELLS // terms
        most = min(most, per_group * max(_WINDOW_CELLS // (terms * fewest_places), 1))
        boxes = []
        for groups, within in split((geometry.groups, per_group), max(most, 1)):
            filters = slice(groups.start * per_group + within.start, (groups.stop - 1) * per_group + within.stop)
            group_count, filter_count = extent((groups, filters))
            limit = min(tile // filter_count, window_cells // (terms * group_count))
            boxes += [in_layout(geometry, (batch, filters, *rest)) for batch, *rest in split(places, limit)]
        return boxes

    def sums(self, box: Box) -> Sums:
        geometry = self.geometry
        batch, filters, *spatial = channels_first(geometry, box)
        per_group, depth = geometry.out_channels // geometry.groups, geometry.channels // geometry.groups
        first, stop = filters.start // per_group, -(-filters.stop // per_group)
        x = channels_first_view(geometry, self.x)[batch, first * depth : stop * depth].swapaxes(0, 1)
        padded, slides = windows.slab(x, 2, geometry.axes, tuple(spatial), 0.0, self.load)
        x_squares, x_scale = scaled_squares(padded)
        if self.shared_filters is None:
            w, w_squares, w_scale = self._filters(filters)
        else:
            w, w_squares, w_scale = self.shared_filters
            w, w_squares = w[filters], w_squares[filters]
        order = in_layout(geometry, (1, 0, *range(2, x.ndim)))
        total = np.ascontiguousarray(_correlate(padded, slides, w, stop - first).transpose(order))
        squares = _correlate(x_squares, slides, w_squares, stop - first)
        norm = np.sqrt(squares, out=squares).transpose(order).astype(FLOAT64, order="C")
        return Sums(total, np.multiply(norm, x_scale * w_scale, out=norm))

    def operands(self, index: Index) -> tuple[Array, Array, Array]:
        """For chosen elements: cells of x and weights as (element, channel, *taps), and which cells are real."""
        geometry = self.geometry
        batch, filters, *outputs = channels_first(geometry, index)
        depth = geometry.channels // geometry.groups
        channels = (filters // (geometry.out_channels // geometry.groups) * depth)[:, None] + np.arange(depth)
        x = channels_first_view(geometry, self.x)
        cells, real = windows.gather(x, geometry.axes, batch, channels, tuple(outputs), self.border)
        return np.where(real, self.load(cells), 0.0), self.load(channels_first_view(geometry, self.w)[filters]), real

    def terms(self, index: Index) -> Array:
        cells, weights, _ = self.operands(index)
        return np.asarray(cells * weights)

    def bias_at(self, where: Where) -> Array | None:
        if self.bias is None:
            return None
        return widen(self.bias[positions(where, len(where) - 1 if self.geometry.channels_last else 1)])

    def divisor_at(self, where: Where) -> Array | None:
        return None

    @cached_property
    def shared_filters(self) -> tuple[Array, Array, float] | None:
        return self._filters(slice(None)) if self.w.size <= _FILTER_CELLS else None

    def _filters(self, which: slice) -> tuple[Array, Array, float]:
        w = channels_first_view(self.geometry, self.w)[which]
        rows = self.load(w).reshape(len(w), self.term_count)
        return rows, *scaled_squares(rows)


def _correlate(padded: Array, slides: list[Axis], filters: Array, groups: int) -> Array:
    """(channel, batch, *cells) and (filter, term) give (filter, batch, *outputs)."""
    rank = len(slides)
    for dimension, axis in enumerate(slides, 2):
        padded = windows.slide(padded, dimension, axis)
    places = padded.shape[1 : 2 + rank]
    by_term = np.ascontiguousarray(padded.transpose(0, *range(2 + rank, 2 + 2 * rank), *range(1, 2 + rank)))
    count, terms = filters.shape
    product = filters.reshape(groups, count // groups, terms) @ by_term.reshape(groups, terms, math.prod(places))
    return np.asarray(product.reshape(count, *places))
