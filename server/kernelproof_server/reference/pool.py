"""Pool, one spatial dimension after another."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelproof._dtypes import FLOAT64, INTEGERS, Array
from kernelproof._ops.window import Axis, Geometry

from . import windows
from .sums import Sums, scaled_squares
from .tiling import Box, Index, Load, Where, positions, split, tile_size, widen
from .windows import Border, channels_first, channels_first_view

_UNROLLED_TAPS = 12  # NumPy's reductions are slow over a short axis


@dataclass(frozen=True, eq=False)
class PoolReference:
    geometry: Geometry
    x: Array
    kind: str
    count_include_pad: bool
    load: Load = widen  # integers are left as they are
    border: Border = "constant"  # of chosen elements only

    @property
    def term_count(self) -> int:
        return math.prod(windows.taps_read(axis, skip_padding=True) for axis in self.geometry.axes)

    @property
    def padding_value(self) -> Any:
        """The value that changes no result."""
        if self.kind not in ("max", "min"):
            return 0.0
        if self.x.dtype in INTEGERS:
            return np.iinfo(self.x.dtype).min if self.kind == "max" else np.iinfo(self.x.dtype).max
        return -np.inf if self.kind == "max" else np.inf

    def boxes(self) -> list[Box]:
        cells_per_output = math.prod(
            min(
                -(-(axis.size + axis.before + axis.after) // axis.outputs),
                2 * windows.taps_read(axis, skip_padding=True),
            )
            for axis in self.geometry.axes
        )
        tile = tile_size(max(self.x.size, math.prod(self.geometry.output_shape)))
        return split(self.geometry.output_shape, min(tile, 4 * tile // cells_per_output))

    def sums(self, box: Box) -> Sums:
        """Of avg and sum."""
        padded, slides = self._slab(box)
        squares, scale = scaled_squares(padded)
        norm = np.sqrt(self._reduce(np.add, squares, slides)).astype(FLOAT64)
        return Sums(self._reduce(np.add, padded, slides), np.multiply(norm, scale, out=norm))

    def selected(self, box: Box) -> Array:
        """Of max, min and absmax. NaN wins."""
        return self._reduce(np.minimum if self.kind == "min" else np.maximum, *self._slab(box))

    def select(self, terms: Array) -> Array:
        rows = terms.reshape(len(terms), -1)
        return np.asarray(rows.min(axis=1) if self.kind == "min" else rows.max(axis=1))

    def cells(self, index: Index) -> tuple[Array, Array]:
        """For chosen elements: their windows as (element, 1, *taps), and which cells are real."""
        batch, channel, *outputs = channels_first(self.geometry, index)
        x = channels_first_view(self.geometry, self.x)
        found, real = windows.gather(x, self.geometry.axes, batch, channel[:, None], tuple(outputs), self.border, True)
        return np.where(real, self.read(found), self.padding_value), real

    def terms(self, index: Index) -> Array:
        return self.cells(index)[0]

    def bias_at(self, where: Where) -> Array | None:
        return None

    def divisor_at(self, where: Where) -> Array | None:
        if self.kind != "avg":
            return None
        count = np.ones(())
        for dimension, axis in enumerate(self.geometry.axes, self._first_spatial):
            start, stop = (-axis.before, axis.size + axis.after) if self.count_include_pad else (0, axis.size)
            count = count * windows.taps_between(axis, positions(where, dimension), start, stop)
        return count

    def read(self, values: Array) -> Array:
        """Cells of x, as the values that are pooled."""
        if values.dtype in INTEGERS:
            return values
        return np.abs(self.load(values)) if self.kind == "absmax" else self.load(values)

    @property
    def _first_spatial(self) -> int:
        return 1 if self.geometry.channels_last else 2

    def _slab(self, box: Box) -> tuple[Array, list[Axis]]:
        batch, channels, *spatial = channels_first(self.geometry, box)
        x = self.x[batch, ..., channels] if self.geometry.channels_last else self.x[batch, channels]
        return windows.slab(
            x, self._first_spatial, self.geometry.axes, tuple(spatial), self.padding_value, self.read, True
        )

    def _reduce(self, combine: np.ufunc, padded: Array, slides: list[Axis]) -> Array:
        if all(axis.taps == axis.size for axis in slides):  # global: one pass over each whole plane
            spatial = tuple(range(self._first_spatial, self._first_spatial + len(slides)))
            return np.asarray(combine.reduce(padded, spatial, keepdims=True))
        for dimension, axis in enumerate(slides, self._first_spatial):
            taps = windows.slide(padded, dimension, axis)
            if 1 < axis.taps <= _UNROLLED_TAPS:
                padded = combine(taps[..., 0], taps[..., 1])
                for tap in range(2, axis.taps):
                    combine(padded, taps[..., tap], out=padded)
            else:
                padded = combine.reduce(taps, axis=-1)
        return padded
