"""Conv as a matrix product of the filters with a tile's windows."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._ops.window import Axis, Geometry

from . import windows
from .gather import Border, gather
from .products import Product, product_for
from .sums import Sums, root, scaled_squares
from .tiling import (
    LARGE_TILE,
    LARGEST_TILE,
    TILE,
    Box,
    Index,
    Load,
    Where,
    compact,
    extent,
    positions,
    split,
    tile_size,
    widen,
)
from .windows import channels_first, channels_first_view, in_layout

_SLAB_CELLS = 4 * LARGEST_TILE  # of x, for one tile
_FILTER_CELLS = 1 << 22  # filters up to this size are widened once and shared; larger ones, a part for each tile
_FEWEST_PLACES = 512  # in a tile, for BLAS to run at its speed
_WORTH_A_TILE = 1 << 25  # products


class _Filters(NamedTuple):
    values: Array  # as (group, filter, channel, *taps)
    squares: Array
    scale: float

    def take(self, groups: slice, filters: slice) -> "_Filters":
        """Whole groups, or some filters of one."""
        first = groups.start * self.values.shape[1]
        which = groups, slice(filters.start - first, filters.stop - first)
        return _Filters(self.values[which], self.squares[which], self.scale)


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

    def boxes(self, largest: int = LARGE_TILE) -> list[Box]:
        geometry, terms = self.geometry, max(self.term_count, 1)
        if not geometry.out_channels:
            return []
        per_group, depth = geometry.out_channels // geometry.groups, geometry.channels // geometry.groups
        places = (geometry.batch, *(axis.outputs for axis in geometry.axes))
        fewest_places = min(max(math.prod(places), 1), _FEWEST_PLACES)
        least = max(min(_WORTH_A_TILE // terms, TILE), min(_FEWEST_PLACES * per_group, LARGE_TILE))
        tile = tile_size(math.prod(geometry.output_shape), least, largest)
        most = tile // fewest_places if self.w.size <= _FILTER_CELLS else _FILTER_CELLS // 4 // terms
        most = min(most, per_group * max(_SLAB_CELLS // (max(depth, 1) * fewest_places), 1))
        boxes = []
        for groups, within in split((geometry.groups, per_group), max(most, 1)):
            filters = slice(groups.start * per_group + within.start, (groups.stop - 1) * per_group + within.stop)
            group_count, filter_count = extent((groups, filters))
            cells = min(8 * max(tile, TILE), _SLAB_CELLS) // max(depth * group_count, 1)
            parts = windows.split_by_slab(places, 1, geometry.axes, tile // filter_count, cells)
            boxes += [in_layout(geometry, (batch, filters, *rest)) for batch, *rest in parts]
        return boxes

    def sums(self, box: Box) -> Sums:
        geometry, product = self.geometry, self._product
        batch, filters, *spatial = channels_first(geometry, box)
        per_group, depth = geometry.out_channels // geometry.groups, geometry.channels // geometry.groups
        groups = slice(filters.start // per_group, -(-filters.stop // per_group))
        cells, slides = self._slab(batch, groups, depth, tuple(spatial))
        w = self.shared_filters.take(groups, filters) if self.shared_filters else self._filters(groups, filters)

        def multiply(cells: Array, weights: Array) -> Array:
            result = product.multiply(windows.slide(cells, 2, slides), weights)
            result = result.reshape(len(result), filters.stop - filters.start, *result.shape[3:])
            return np.ascontiguousarray(result.transpose(in_layout(geometry, tuple(range(result.ndim)))))

        total = multiply(cells if product.copies else widen(cells), w.values)
        cells, scale = scaled_squares(cells, self.x.dtype)
        squares = multiply(cells, w.squares.astype(np.result_type(cells, w.squares), copy=False))
        return Sums(total, root(squares, scale * w.scale, self.x.dtype))

    def operands(self, index: Index) -> tuple[Array, Array, Array]:
        """For chosen elements: cells of x and weights as (element, channel, *taps), and which cells are real."""
        geometry = self.geometry
        batch, filters, *outputs = channels_first(geometry, index)
        depth = geometry.channels // geometry.groups
        channels = (filters // (geometry.out_channels // geometry.groups) * depth)[:, None] + np.arange(depth)
        x = channels_first_view(geometry, self.x)
        cells, real = gather(x, geometry.axes, batch, channels, tuple(outputs), self.border)
        return self.load(cells), self.load(channels_first_view(geometry, self.w)[filters]), real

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
    def shared_filters(self) -> _Filters | None:
        if self.w.size > _FILTER_CELLS:
            return None
        return self._filters(slice(0, self.geometry.groups), slice(0, len(self.w)))

    @cached_property
    def _product(self) -> Product:
        return product_for(self.geometry)

    def _filters(self, groups: slice, filters: slice) -> _Filters:
        w, order = channels_first_view(self.geometry, self.w)[filters], self._product.filter_order
        count = groups.stop - groups.start
        laid_out = np.ascontiguousarray(w.reshape(count, len(w) // count, *w.shape[1:]).transpose(order))
        values = compact(self.load)(laid_out).transpose(_inverse(order))
        return _Filters(widen(values), *scaled_squares(values, w.dtype))

    def _slab(self, batch: slice, groups: slice, depth: int, spatial: Box) -> tuple[Array, list[Axis]]:
        """As (group, batch, *cells, channel)."""
        x, order = channels_first_view(self.geometry, self.x), self._product.cell_order
        x = x[batch, groups.start * depth : groups.stop * depth]
        x = x.reshape(len(x), groups.stop - groups.start, depth, *x.shape[2:])
        x = x.transpose(1, 0, *range(3, x.ndim), 2).transpose(order)
        padded, slides = windows.slab(x, order.index(2), self.geometry.axes, spatial, 0)
        return compact(self.load)(padded).transpose(_inverse(order)), slides


def _inverse(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(order.index, range(len(order))))
