"""Computes Conv as a matrix product of the filters with a tile's windows."""

import functools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._dtypes import Array
from kernelproof._ops.window import Axis, Geometry

from ...arrays.tiling import (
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
from ...cores import usable_cores
from ...families.terms import Factors
from ...numerics.sums import Sums, added, root, scaled_squares
from ..windows import cells as windows
from ..windows.cells import channels_first, channels_first_view, in_layout
from ..windows.gather import Border, gather
from ..windows.reference import WindowTerms
from .products import Product, product_for

_SLAB_CELLS = 4 * LARGEST_TILE  # of x, for one tile
_FILTER_CELLS = 1 << 22  # filters up to this size are widened once and shared; larger ones, a part for each tile
_FEWEST_PLACES = 512  # in a tile, for BLAS to run at its speed
_WORTH_A_TILE = 1 << 25  # products
_MOST_TERMS_AT_ONCE = 1 << 13  # With more, a tile that is wide enough for BLAS is summed in parts.
_PART_CELLS = 1 << 19  # of the windows, and of the filters, for one such part


class _Filters(NamedTuple):
    values: Array  # as (group, filter, channel, *taps)
    squares: Array
    scale: float

    def take(self, groups: slice, filters: slice) -> "_Filters":
        """Returns whole groups, or some filters of one group."""
        first = groups.start * self.values.shape[1]
        which = groups, slice(filters.start - first, filters.stop - first)
        return _Filters(self.values[which], self.squares[which], self.scale)


@dataclass(frozen=True, eq=False)
class ConvReference(WindowTerms):
    products = True

    geometry: Geometry
    x: Array
    w: Array
    bias: Array | None
    load: Load = widen
    border: Border = "constant"  # of chosen elements only

    @property
    def term_shape(self) -> Shape:
        """Returns the number of channels in a group, then the taps along each axis."""
        return channels_first(self.geometry, self.w.shape)[1:]

    def boxes(self, largest: int = LARGE_TILE) -> list[Box]:
        geometry, terms = self.geometry, max(self.term_count, 1)
        if not geometry.out_channels:
            return []
        per_group, depth = geometry.out_channels // geometry.groups, geometry.channels // geometry.groups
        places = (geometry.batch, *(axis.outputs for axis in geometry.axes))
        if terms > _MOST_TERMS_AT_ONCE:
            return self._square_boxes(places)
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

    def _square_boxes(self, places: Shape) -> list[Box]:
        """Returns tiles of as many places as filters, which convert the fewest operands for their products."""
        geometry, side = self.geometry, _FEWEST_PLACES
        per_group = geometry.out_channels // geometry.groups
        while side > 64 and geometry.groups * -(-per_group // side) * -(-math.prod(places) // side) < usable_cores():
            side //= 2
        return [
            in_layout(geometry, (batch, slice(first + filters.start, first + filters.stop), *rest))
            for first in range(0, geometry.out_channels, per_group)
            for (filters,) in split((per_group,), side)
            for batch, *rest in split(places, side)
        ]

    def sums(self, box: Box) -> Sums:
        if self.term_count <= _MOST_TERMS_AT_ONCE:
            return self._partial_sums(box, self.all_terms)
        batch, filters, *spatial = channels_first(self.geometry, extent(box))
        parts = split(self.term_shape, _PART_CELLS // max(filters, batch * math.prod(spatial), 4))
        return functools.reduce(added, (self._partial_sums(box, part) for part in parts))

    def _partial_sums(self, box: Box, part: Box) -> Sums:
        geometry, product = self.geometry, self._product
        batch, filters, *spatial = channels_first(geometry, box)
        per_group = geometry.out_channels // geometry.groups
        groups = slice(filters.start // per_group, -(-filters.stop // per_group))
        cells, slides = self._slab(batch, groups, tuple(spatial), part)
        w = self.shared_filters.take(groups, filters) if self.shared_filters else self._filters(groups, filters, part)

        def multiply(cells: Array, weights: Array) -> Array:
            result = product.multiply(windows.slide(cells, 2, slides), weights)
            result = result.reshape(len(result), filters.stop - filters.start, *result.shape[3:])
            return np.ascontiguousarray(result.transpose(in_layout(geometry, tuple(range(result.ndim)))))

        total = multiply(cells if product.copies else widen(cells), w.values)
        cells, scale = scaled_squares(cells, self.x.dtype)
        squares = multiply(cells, w.squares.astype(np.result_type(cells, w.squares), copy=False))
        return Sums(total, root(squares, scale * w.scale, self.x.dtype))

    def factors(self, index: Index, part: Box | None = None) -> Factors:
        geometry, part = self.geometry, part or self.all_terms
        batch, filters, *outputs = channels_first(geometry, index)
        group = filters // (geometry.out_channels // geometry.groups)
        channels = (group * self.term_shape[0])[:, None] + np.arange(part[0].start, part[0].stop)
        x = channels_first_view(geometry, self.x)
        cells, real = gather(x, geometry.axes, batch, channels, tuple(outputs), part[1:], self.border)
        return Factors(self.load(cells), self.weights(filters, part), real)

    def weights(self, filters: Array, part: Box) -> Array:
        where: Any = (filters, *part)
        return self.load(channels_first_view(self.geometry, self.w)[where])

    def bias_at(self, where: Where) -> Array | None:
        if self.bias is None:
            return None
        return widen(self.bias[positions(where, len(where) - 1 if self.geometry.channels_last else 1)])

    @property
    def has_bias(self) -> bool:
        return self.bias is not None

    def prepare(self) -> None:
        _ = self.shared_filters

    @cached_property
    def shared_filters(self) -> _Filters | None:
        if self.w.size > _FILTER_CELLS or self.term_count > _MOST_TERMS_AT_ONCE:
            return None
        return self._filters(slice(0, self.geometry.groups), slice(0, len(self.w)), self.all_terms)

    @cached_property
    def _product(self) -> Product:
        return product_for(self.geometry)

    def _filters(self, groups: slice, filters: slice, part: Box) -> _Filters:
        w, order = channels_first_view(self.geometry, self.w)[(filters, *part)], self._product.filter_order
        count = groups.stop - groups.start
        laid_out = np.ascontiguousarray(w.reshape(count, len(w) // count, *w.shape[1:]).transpose(order))
        values = compact(self.load)(laid_out).transpose(_inverse(order))
        return _Filters(widen(values), *scaled_squares(values, w.dtype))

    def _slab(self, batch: slice, groups: slice, spatial: Box, part: Box) -> tuple[Array, list[Axis]]:
        """Returns the padded part of x that a tile reads, as (group, batch, *cells, channel), and its axes."""
        x, order = channels_first_view(self.geometry, self.x), self._product.cell_order
        depth, (channels, *taps) = self.term_shape[0], part
        x = x[batch, groups.start * depth : groups.stop * depth]
        x = x.reshape(len(x), groups.stop - groups.start, depth, *x.shape[2:])[:, :, channels]
        x = x.transpose(1, 0, *range(3, x.ndim), 2).transpose(order)
        axes = [
            axis._replace(taps=some.stop - some.start, before=axis.before - some.start * axis.dilation)
            for axis, some in zip(self.geometry.axes, taps, strict=True)
        ]
        padded, slides = windows.slab(x, order.index(2), axes, spatial, 0)
        return compact(self.load)(padded).transpose(_inverse(order)), slides


def _inverse(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(order.index, range(len(order))))
