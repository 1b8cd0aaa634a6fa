"""Computes Pool's gradient: each cell sums what the windows over it pass back."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._dtypes import FLOAT64, Array
from kernelproof._ops.window import Axis, Geometry

from ...arrays.tiling import LARGE_TILE, Box, Index, Load, Where, extent, positions, split, tile_size, widen
from ...cancellation import checkpoint
from ...families.terms import Factors, Unit
from ...numerics.sums import Sums, root, scaled_squares
from ..windows.cells import channels_first, channels_first_view, in_layout
from ..windows.reference import WindowTerms
from .phases import clipped, covering, on_own_axis, output_step, outputs_over, taps_in_phase
from .winners import GivenWinners, Winners, flat_offsets

_GATHERED_CELLS = 1 << 20  # At most this many terms of a tile are gathered at a time.


@dataclass(frozen=True, eq=False)
class PoolGradient(WindowTerms):
    products = False

    geometry: Geometry
    x: Array  # This is dy.
    divisor: Callable[[Where], Array | None] | None = None  # It gives that of each window of an average.
    winners: Winners | GivenWinners | None = None  # A selection has these.
    signed: Array | None = None  # This is an absmax Pool's own x, whose signs the gradient takes.
    load: Load = widen

    @property
    def term_shape(self) -> Shape:
        """Returns 1 for the channel, then the most windows that lie over one cell along each axis."""
        pairs = zip(self.geometry.axes, self._outputs, strict=True)
        return 1, *(min(taps_in_phase(axis), -(-count // output_step(axis))) for axis, count in pairs)

    @property
    def units(self) -> list[Unit]:
        return [Unit("window (of those over a cell)", self.orders[0], self.term_count)]

    def changed(self, **fields: Any) -> Self:
        if "geometry" in fields and isinstance(self.winners, Winners):
            fields["winners"] = replace(self.winners, geometry=fields["geometry"])
        return super().changed(**fields)

    def factors(self, index: Index, part: Box | None = None) -> Factors:
        geometry, (windows, present) = self.geometry, self.windows_over(index, part or self.all_terms)
        cells = [each.reshape(-1, *[1] * (len(index) - 1)) for each in channels_first(geometry, index)[2:]]
        terms = self._passed_back(in_layout(geometry, windows))
        if self.winners is not None:
            present = present & (self.winners.at(windows) == flat_offsets(geometry.axes, cells))
        terms = np.where(present, terms, 0)
        if self.signed is not None:
            terms = terms * _signs(self.signed[index]).reshape(cells[0].shape)
        return Factors(terms, None, present)

    def windows_over(self, index: Index, part: Box) -> tuple[Index, Array]:
        """Returns the windows over those cells, channels first and shaped like the terms, and marks the real ones."""
        batch, channel, *cells = channels_first(self.geometry, index)
        outputs, present = [], np.ones((), bool)
        for number, (at, some) in enumerate(zip(cells, part[1:], strict=True)):
            over, real = (on_own_axis(each, number, len(cells)) for each in self._along(number, at, some))
            outputs.append(over)
            present = present & real
        return (*(each.reshape(-1, *[1] * (1 + len(cells))) for each in (batch, channel)), *outputs), present

    def prepare(self) -> None:
        _ = self.winners and self.winners.whole

    def boxes(self, largest: int = LARGE_TILE) -> list[Box]:
        shape = self.geometry.input_shape
        return split(shape, tile_size(math.prod(shape), most=largest))

    def sums(self, box: Box) -> Sums:
        geometry = self.geometry
        batch, channels, *cells = channels_first(geometry, box)
        region = (batch, channels, *map(_windows_over, geometry.axes, cells, self._outputs))
        terms = channels_first_view(geometry, self._passed_back(in_layout(geometry, region)))
        add_up = self._shared(region, tuple(cells)) if self.winners is None else self._selected(region, tuple(cells))
        squares, scale = scaled_squares(terms, FLOAT64)
        order = in_layout(geometry, tuple(range(len(box))))
        total, squares = (np.ascontiguousarray(add_up(each).transpose(order)) for each in (terms, squares))
        norm = root(squares, scale, self.x.dtype)
        if self.signed is not None:
            signs = _signs(self.signed[box])
            return Sums(total * signs, norm * np.abs(signs))
        return Sums(total, norm)

    def _shared(self, region: Box, cells: Box) -> Callable[[Array], Array]:
        """Returns a function that adds each window's value to all its cells, one axis after another."""

        def add_up(values: Array) -> Array:
            for number, (held, wanted) in enumerate(zip(region[2:], cells, strict=True)):
                dimension, at = 2 + number, np.arange(wanted.start, wanted.stop)
                values = np.insert(values, values.shape[dimension], 0, dimension)  # A missing window reads this zero.
                size = len(at) * values.size // values.shape[dimension]
                partial = []
                for (part,) in split(self.term_shape[1 + number :][:1], max(_GATHERED_CELLS // max(size, 1), 1)):
                    checkpoint()
                    over, real = self._along(number, at, part)
                    partial.append(values.take(np.where(real, over - held.start, -1).T, dimension).sum(dimension))
                    partial = [functools.reduce(np.add, partial)]
                [values] = partial
            return values

        return add_up

    def _selected(self, region: Box, cells: Box) -> Callable[[Array], Array]:
        """Returns a function that adds each window's value to the cell that won it, if that is in the tile."""
        assert self.winners is not None
        shape, won = (*extent(region[:2]), *extent(cells)), self.winners.whole[region]
        at = np.unravel_index(won.ravel(), [axis.size for axis in self.geometry.axes])
        planes = positions((slice(0, shape[0]), *region[1:]), 0) * shape[1] + positions(region, 1) - region[1].start
        targets, inside = np.broadcast_to(planes, won.shape).ravel(), np.ones(won.size, bool)
        for cell, wanted in zip(at, cells, strict=True):
            targets = targets * (wanted.stop - wanted.start) + (cell - wanted.start)
            inside &= (cell >= wanted.start) & (cell < wanted.stop)
        targets = targets[inside]
        return lambda values: (
            np.bincount(targets, values.ravel()[inside], math.prod(shape)).astype(FLOAT64, copy=False).reshape(shape)
        )

    def _along(self, number: int, cells: Array, part: slice) -> tuple[Array, Array]:
        """Returns that part of the windows over some cells of one axis, and marks those that exist."""
        axis, count = self.geometry.axes[number], self._outputs[number]
        outputs, taps = covering(axis, cells, part, count)
        return outputs.clip(0, count - 1), (taps < axis.taps) & (outputs >= 0)

    def _passed_back(self, windows: Where) -> Array:
        values, divisor = self.load(self.x[windows]), self.divisor and self.divisor(windows)
        return values if divisor is None else values / divisor

    @property
    def _outputs(self) -> Shape:
        return channels_first(self.geometry, self.x.shape)[2:]


def _windows_over(axis: Axis, cells: slice, count: int) -> slice:
    return clipped(outputs_over(axis, cells, slice(0, axis.taps)), count)


def _signs(values: Array) -> Array:
    """Returns the slope of the magnitude, which PyTorch takes to be 0 at 0 and at NaN."""
    return np.nan_to_num(np.sign(widen(values)))
