"""Computes a Conv's data gradient, which is also a ConvTranspose.

A tile is one matrix product of the filters with dy, whose columns are then added to the cells that their taps read.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._dtypes import Array
from kernelproof._ops.window import Axis, Geometry

from ...arrays.tiling import (
    LARGE_TILE,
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
from ...cancellation import checkpoint
from ...families.terms import Factors, Unit
from ...numerics.everywhere import everywhere
from ...numerics.sums import Sums, added, root, scaled_squares
from ..conv.reference import ConvReference
from ..windows.cells import channels_first, channels_first_view, in_layout
from ..windows.reference import WindowTerms
from .columns import columns_of, cut, runs_along
from .phases import Covering, clipped, covering, in_last_axes, on_own_axis, outputs_over, taps_in_phase

_OPERAND_CELLS = 1 << 20  # At most this much of dy, and of the filters, is widened at a time.
_COLUMN_CELLS = 1 << 20  # The product of the two is made in parts of this size.
_MOST_CHANNELS = 128  # A tile with more would have too few places for BLAS.
_LONG_RUN = 16  # With this many channels in a group, they make the better inner loop.
_MOST_STUFFED = 1 << 25  # A diagnosis may spread dy over this many cells.
_WORTH_A_TILE = 1 << 25  # Fewer products than this do not pay for a thread.
_SMALLEST_TILE = 64 * 64  # A smaller one spends its time on widening the filters.


@dataclass(frozen=True, eq=False)
class DataGradient(WindowTerms):
    products = True

    geometry: Geometry
    x: Array  # This is dy, or a ConvTranspose's x.
    w: Array
    bias: Array | None = None
    load: Load = widen
    summed: str = "output channel"  # This names the channels of dy, as the user's op does.

    @property
    def term_shape(self) -> Shape:
        """Returns the number of filters in a group, then the most taps that reach one cell along each axis."""
        return self.w.shape[0] // self.geometry.groups, *map(taps_in_phase, self.geometry.axes)

    @property
    def term_nouns(self) -> tuple[str, str]:
        return self.summed, "tap"

    @property
    def units(self) -> list[Unit]:
        """Under a stride, the taps that the terms count are not the filter's, so only channels are named."""
        strided = self.term_shape[1:] != tuple(axis.taps for axis in self.geometry.axes)
        return [unit for unit in super().units if not strided or unit.noun.startswith((self.summed, "term"))]

    @property
    def has_bias(self) -> bool:
        return self.bias is not None

    def bias_at(self, where: Where) -> Array | None:
        if self.bias is None:
            return None
        return widen(self.bias[positions(where, len(where) - 1 if self.geometry.channels_last else 1)])

    def factors(self, index: Index, part: Box | None = None) -> Factors:
        filters, *taps = part or self.all_terms
        batch, channel, *cells = channels_first(self.geometry, index)
        dy, w, rank = channels_first_view(self.geometry, self.x), channels_first_view(self.geometry, self.w), len(cells)
        group, within = np.divmod(channel, w.shape[1])
        which = (group * self.term_shape[0])[:, None] + np.arange(filters.start, filters.stop)
        which, batch, within = (
            each.reshape(len(each), -1, *[1] * rank) for each in (which, batch[:, None], within[:, None])
        )
        over = self.windows_over(tuple(cells), tuple(taps))
        is_term, present = self.masks(over)
        outputs = (each.outputs.clip(0, size - 1) for each, size in zip(over, dy.shape[2:], strict=True))
        read_taps = (np.minimum(each.taps, size - 1) for each, size in zip(over, w.shape[2:], strict=True))
        left, right = self.load(dy[(batch, which, *outputs)]), self.load(w[(which, within, *read_taps)])
        return Factors(np.where(present, left, 0), np.where(is_term, right, 0), present)

    def windows_over(self, cells: Index, part: Box) -> list[Covering]:
        """Returns the windows over those cells along each axis, shaped like the terms."""
        return [
            Covering(*(on_own_axis(each, number, len(cells)) for each in covering(axis, at, taps)))
            for number, (axis, at, taps) in enumerate(zip(self.geometry.axes, cells, part, strict=True))
        ]

    def masks(self, over: list[Covering]) -> tuple[Array, Array]:
        """Marks the taps that exist, and those of them whose window exists too. The others read padding."""
        sizes = channels_first(self.geometry, self.x.shape)[2:]
        taps = (each.taps < axis.taps for each, axis in zip(over, self.geometry.axes, strict=True))
        inside = ((each.outputs >= 0) & (each.outputs < size) for each, size in zip(over, sizes, strict=True))
        is_term = functools.reduce(np.logical_and, taps)
        return is_term, functools.reduce(np.logical_and, inside, is_term)

    def as_conv(self) -> ConvReference | None:
        """Returns the same finite sums as a Conv of dy with flipped filters, and with zeros in a stride's holes."""
        geometry, dy = self.geometry, self.x
        sizes = tuple((axis.outputs - 1) * axis.stride + 1 for axis in geometry.axes)
        shape = in_layout(geometry, (geometry.batch, geometry.out_channels, *sizes))
        if not self.w.size or math.prod(shape) > max(dy.size, _MOST_STUFFED):
            return None
        if shape != dy.shape:
            dy, steps = np.zeros(shape, dy.dtype), (slice(None, None, axis.stride) for axis in geometry.axes)
            dy[in_layout(geometry, (slice(None), slice(None), *steps))] = self.x
        w = channels_first_view(geometry, self.w)
        w = w.reshape(geometry.groups, -1, *w.shape[1:]).swapaxes(1, 2).reshape(geometry.channels, -1, *w.shape[2:])
        w = np.flip(w, tuple(range(2, w.ndim))).transpose(in_layout(geometry, tuple(range(w.ndim))))
        axes = tuple(
            Axis(size, axis.taps, 1, axis.dilation, axis.span - 1 - axis.before, axis.size + axis.before - size)
            for axis, size in zip(geometry.axes, sizes, strict=True)
        )
        swapped = geometry._replace(channels=geometry.out_channels, out_channels=geometry.channels, axes=axes)
        return ConvReference(swapped, dy, w, self.bias, self.load)

    def prepare(self) -> None:
        _ = self._skips_padding

    @cached_property
    def _skips_padding(self) -> bool:
        """Returns whether the zeros beyond the ends of dy can be left out, as they can unless a weight is infinite."""
        return everywhere(self.w, np.isfinite)

    def boxes(self, largest: int = LARGE_TILE) -> list[Box]:
        geometry = self.geometry
        if not (size := math.prod(geometry.input_shape)):
            return []
        tile = tile_size(size, min(max(_WORTH_A_TILE // max(self.term_count, 1), _SMALLEST_TILE), TILE), largest)
        places, depth = (geometry.batch, *(axis.size for axis in geometry.axes)), geometry.channels // geometry.groups
        # Groups share nothing, so a tile takes several only if it can have whole planes of them.
        whole = places if geometry.groups == 1 else places[1:]
        most = max(min(depth, _MOST_CHANNELS), tile // math.prod(whole))
        boxes = []
        for groups, within in split((geometry.groups, depth), most):
            channels = slice(groups.start * depth + within.start, (groups.stop - 1) * depth + within.stop)
            parts = split(places, tile // (channels.stop - channels.start))
            boxes += [in_layout(geometry, (batch, channels, *rest)) for batch, *rest in parts]
        return boxes

    def sums(self, box: Box) -> Sums:
        geometry, count = self.geometry, self.term_shape[0]
        batch, channels, *cells = channels_first(geometry, box)
        dy, w = channels_first_view(geometry, self.x), channels_first_view(geometry, self.w)
        depth = w.shape[1]
        groups = slice(channels.start // depth, -(-channels.stop // depth))
        within = slice(channels.start % depth, (channels.stop - 1) % depth + 1)
        region = self._region(tuple(cells), tuple(slice(0, axis.taps) for axis in geometry.axes), clip=True)
        # These are (group, filter, batch, *outputs) and (group, filter, channel, *taps).
        dy = in_last_axes(dy.reshape(len(dy), geometry.groups, count, *dy.shape[2:])[batch, groups], region)
        dy = np.moveaxis(dy, 0, 2)
        w = w.reshape(geometry.groups, count, *w.shape[1:])[groups, :, within]
        step = max(_OPERAND_CELLS * count // max(dy.size, w.size, 1), 1)
        parts = (slice(start, start + step) for start in range(0, max(count, 1), step))
        return functools.reduce(added, (self._partial_sums(dy[:, part], w[:, part], region, box) for part in parts))

    def _partial_sums(self, dy: Array, w: Array, region: Box, box: Box) -> Sums:
        left, right = compact(self.load)(np.ascontiguousarray(dy)), compact(self.load)(w)
        total = self._scattered(widen(left), widen(right), region, box)
        (left, dy_scale), (right, w_scale) = scaled_squares(left, dy.dtype), scaled_squares(right, w.dtype)
        return Sums(total, root(self._scattered(left, right, region, box), dy_scale * w_scale, dy.dtype))

    def _scattered(self, dy: Array, w: Array, region: Box, box: Box) -> Array:
        """Returns a tile of the transposed convolution of `dy`, which holds that region of the outputs."""
        geometry, (groups, _, batch), depth = self.geometry, dy.shape[:3], w.shape[2]
        cells = channels_first(geometry, box)[2:]
        channels_inner, dtype = depth >= _LONG_RUN, np.result_type(dy, w)
        if channels_inner:
            tile = np.moveaxis(np.zeros((batch, *extent(cells), groups, depth), dtype), (-2, -1), (1, 2))
        else:
            tile = np.zeros((batch, groups, depth, *extent(cells)), dtype)
        for taps in self._tap_parts(cells, _COLUMN_CELLS // (groups * depth * batch)):
            checkpoint()
            outputs = self._region(cells, taps, clip=self._skips_padding)
            if 0 not in extent(outputs):
                columns = columns_of(cut(dy, region, outputs), in_last_axes(w, taps), channels_inner)
                for runs in itertools.product(*map(runs_along, geometry.axes, cells, taps, outputs)):
                    target = in_last_axes(tile, (run[0] for run in runs))
                    target += in_last_axes(columns, (key for run in runs for key in run[1:]))
        tile = tile.reshape(batch, groups * depth, *extent(cells))
        return np.ascontiguousarray(tile.transpose(in_layout(geometry, tuple(range(tile.ndim)))))

    def _region(self, cells: Box, taps: Box, clip: bool) -> Box:
        region = tuple(map(outputs_over, self.geometry.axes, cells, taps))
        return tuple(map(clipped, region, channels_first(self.geometry, self.x.shape)[2:])) if clip else region

    def _tap_parts(self, cells: Box, most_columns: int) -> Iterator[Box]:
        """Cuts the taps into parts whose columns fit in memory, and mostly land in the tile."""
        axes = self.geometry.axes
        longest = [
            axis.taps
            if length == axis.size and self._skips_padding
            else min(length // (2 * axis.dilation) + 1, axis.taps)
            for axis, length in zip(axes, extent(cells), strict=True)
        ]
        sizes = channels_first(self.geometry, self.x.shape)[2:]
        places = math.prod(
            min(-(-(length + (taps - 1) * axis.dilation) // axis.stride), size if self._skips_padding else math.inf)
            for axis, length, taps, size in zip(axes, extent(cells), longest, sizes, strict=True)
        )
        steps = extent(split(tuple(longest), int(most_columns // places))[0])
        return itertools.product(
            *(
                [slice(start, min(start + step, axis.taps)) for start in range(0, axis.taps, step)]
                for axis, step in zip(axes, steps, strict=True)
            )
        )
