"""Computes a Conv's gradients for its weights and its bias, which sum over the images and the places in them.

The first is a convolution of x with dy as the filter: the stride and the dilation change places.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._dtypes import Array
from kernelproof._ops.sliding import spatial_names
from kernelproof._ops.window import Axis, Geometry

from ...arrays.tiling import LARGE_TILE, Box, Index, Load, compact, extent, split, widen
from ...cancellation import checkpoint
from ...cores import usable_cores
from ...families.terms import Factors, Order, Unit
from ...numerics.sums import Sums, added, root, scaled_squares, sums_of
from ..windows import cells as windows
from ..windows.cells import channels_first, channels_first_view, in_layout
from ..windows.gather import Border, gather
from ..windows.reference import WindowTerms
from .phases import in_last_axes

_PART_CELLS = 1 << 19  # At most this much of the windows, and of dy, is widened at a time.
_LONGEST_SIDE, _SHORTEST_SIDE = 512, 32  # A square tile converts the fewest operands for its products.
_WORTH_A_TILE = 1 << 23  # Fewer products than this do not pay for a thread.


class OverPlaces(WindowTerms):
    """Describes terms whose axes are the images, and then the places of dy."""

    dy: Array

    @property
    def term_shape(self) -> Shape:
        batch, _, *places = channels_first(self.geometry, self.dy.shape)
        return batch, *places

    @property
    def term_nouns(self) -> tuple[str, str]:
        return "image", "place (of each image)"

    @property
    def orders(self) -> list[Order]:
        return [tuple(range(len(self.term_shape)))]

    @property
    def units(self) -> list[Unit]:
        (images, *sizes), [natural] = self.term_shape, self.orders
        units = [Unit("image", natural, images), Unit("term", natural, self.term_count)]
        if images > 1 < math.prod(sizes):
            units.append(Unit(self.term_nouns[1], (*natural[1:], 0), math.prod(sizes)))
        for axis, (name, size) in enumerate(zip(spatial_names(len(sizes)), sizes, strict=True), 1):
            if size < math.prod(sizes):
                units.append(Unit(f"{name} (of each image)", (axis, *natural[:axis], *natural[axis + 1 :]), size))
        return units

    def dy_at(self, channels: Array, part: Box) -> Array:
        where: Any = (channels, *part)
        return self.load(_images_second(self.geometry, self.dy)[where])


@dataclass(frozen=True, eq=False)
class WeightGradient(OverPlaces):
    products = True

    geometry: Geometry
    x: Array
    dy: Array
    load: Load = widen
    border: Border = "constant"  # This holds for chosen elements only.

    @property
    def swapped_axes(self) -> list[Axis]:
        """Returns the axes along which dy slides over x. Their outputs are the filter's taps."""
        return [
            Axis(axis.size, places, axis.dilation, axis.stride, axis.before, axis.after)
            for axis, places in zip(self.geometry.axes, self.term_shape[1:], strict=True)
        ]

    def factors(self, index: Index, part: Box | None = None) -> Factors:
        geometry, part = self.geometry, part or self.all_terms
        filters, within, *taps = channels_first(geometry, index)
        channels = filters // self._per_group * self._depth + within
        images = np.broadcast_to(np.arange(part[0].start, part[0].stop), (len(filters), *extent(part[:1])))
        x = _images_second(geometry, self.x)
        cells, real = gather(x, self.swapped_axes, channels, images, tuple(taps), part[1:], self.border)
        return Factors(self.load(cells), self.dy_at(filters, part), real)

    def boxes(self, largest: int = LARGE_TILE) -> list[Box]:
        geometry, per_group = self.geometry, self._per_group
        columns = (self._depth, *(axis.taps for axis in geometry.axes))
        size = geometry.out_channels * math.prod(columns)
        wanted = max(min(usable_cores(), size * self.term_count // _WORTH_A_TILE), 1)
        side = min(_LONGEST_SIDE, math.isqrt(largest))
        while (
            side > _SHORTEST_SIDE and geometry.groups * -(-per_group // side) * -(-math.prod(columns) // side) < wanted
        ):
            side //= 2
        # Small groups go together, as many as leave a tile for each thread.
        whole = per_group <= side and math.prod(columns) <= side
        together = max(min(side // max(per_group, 1), geometry.groups // wanted), 1) if whole else 1
        return [
            in_layout(
                geometry,
                (slice(groups.start * per_group + some.start, (groups.stop - 1) * per_group + some.stop), *rest),
            )
            for (groups,) in split((geometry.groups,), together)
            for (some,) in split((per_group,), side)
            for rest in split(columns, side)
        ]

    def sums(self, box: Box) -> Sums:
        filters, *columns = channels_first(self.geometry, box)
        groups = slice(filters.start // self._per_group, -(-filters.stop // self._per_group))
        widest = max(filters.stop - filters.start, (groups.stop - groups.start) * math.prod(extent(tuple(columns))))
        parts = split(self.term_shape, max(_PART_CELLS // widest, 1))
        shape = channels_first(self.geometry, extent(box))
        partial = (self._partial_sums(groups, filters, tuple(columns), part) for part in parts)
        sums = functools.reduce(added, partial) if parts else Sums(np.zeros(shape), np.zeros(shape))
        order = in_layout(self.geometry, tuple(range(len(shape))))
        return Sums(*(np.ascontiguousarray(each.reshape(shape).transpose(order)) for each in sums))

    def _partial_sums(self, groups: slice, filters: slice, columns: Box, part: Box) -> Sums:
        """Returns sums as (group, filter, channel and taps)."""
        checkpoint()
        (within, *taps), (images, *places), terms = columns, part, math.prod(extent(part))
        x, count = _images_second(self.geometry, self.x), groups.stop - groups.start
        x = x.reshape(self.geometry.groups, self._depth, *x.shape[1:])[groups, within, images]
        axes = [
            axis._replace(taps=some.stop - some.start, before=axis.before - some.start * axis.dilation)
            for axis, some in zip(self.swapped_axes, places, strict=True)
        ]
        slab, slides = windows.slab(x, 3, axes, tuple(taps), 0)
        dy = np.ascontiguousarray(_images_second(self.geometry, self.dy)[(filters, *part)])
        left, right = compact(self.load)(dy.reshape(count, -1, terms)), compact(self.load)(slab)

        def multiply(rows: Array, cells: Array) -> Array:
            under = np.moveaxis(windows.slide(cells, 3, slides), 2, 2 + len(slides))
            return np.asarray(rows @ np.ascontiguousarray(under, rows.dtype).reshape(count, -1, terms).swapaxes(1, 2))

        total = multiply(widen(left), right)
        (left, dy_scale), (right, x_scale) = scaled_squares(left, dy.dtype), scaled_squares(right, x.dtype)
        squares = multiply(left.astype(np.result_type(left, right), copy=False), right)
        return Sums(total, root(squares, dy_scale * x_scale, x.dtype))

    @property
    def _per_group(self) -> int:
        return self.geometry.out_channels // self.geometry.groups

    @property
    def _depth(self) -> int:
        return self.geometry.channels // self.geometry.groups


@dataclass(frozen=True, eq=False)
class BiasGradient(OverPlaces):
    products = False

    geometry: Geometry  # Only its layout matters.
    dy: Array
    load: Load = widen

    @property
    def x(self) -> Array:  # type: ignore[override]
        return self.dy

    def factors(self, index: Index, part: Box | None = None) -> Factors:
        return Factors(self.dy_at(index[0], part or self.all_terms), None, np.ones((1,) * self.dy.ndim, bool))

    def boxes(self, largest: int = LARGE_TILE) -> list[Box]:
        # With channels last, a tile takes whole cache lines.
        least = _SHORTEST_SIDE if self.geometry.channels_last else 1
        return split(channels_first(self.geometry, self.dy.shape)[1:2], max(largest // max(self.term_count, 1), least))

    def sums(self, box: Box) -> Sums:
        dy, zeros = _images_second(self.geometry, self.dy)[box], np.zeros(extent(box))
        sums = Sums(zeros, zeros)
        for part in split(self.term_shape, max(_PART_CELLS // len(dy), 1)):
            checkpoint()
            sums = added(sums, sums_of(self.load(in_last_axes(dy, part))))
        return sums


def _images_second(geometry: Geometry, tensor: Array) -> Array:
    """Returns a view as (channel, image, *spatial)."""
    return channels_first_view(geometry, tensor).transpose((1, 0, *range(2, tensor.ndim)))
