"""Computes Pool: sums and selections over the windows of each channel."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._dtypes import BFLOAT16, FLOAT16, FLOAT64, INTEGERS, Array
from kernelproof._ops.window import Axis, Geometry

from ...arrays.halves import from_ordered, ordered
from ...arrays.tiling import LARGE_TILE, Box, Index, Load, Where, compact, extent, is_box, positions, tile_size, widen
from ...families.selection import SelectedTerms
from ...families.terms import Factors
from ...numerics.sums import Sums, root, scaled_squares
from ..windows import cells as windows
from ..windows.cells import channels_first, channels_first_view
from ..windows.gather import Border, gather
from ..windows.reference import WindowTerms
from .reductions import reduce_windows

_ELEMENT_BYTES = 40  # about what a tile takes for each output; its cells of x must not take more
_MOST_CELLS_AT_ONCE = 1 << 21


@dataclass(frozen=True, eq=False)
class PoolReference(WindowTerms, SelectedTerms):
    products = False

    geometry: Geometry
    x: Array
    kind: str
    count_include_pad: bool
    load: Load = widen  # integers are left as they are
    border: Border = "constant"  # of chosen elements only

    @property
    def term_shape(self) -> Shape:
        """Returns 1 for the channel, then the taps along each axis."""
        return 1, *(windows.taps_read(axis, skip_padding=True) for axis in self.geometry.axes)

    @property
    def padding_value(self) -> Any:
        """Returns the value that changes no result."""
        if self.kind not in ("max", "min"):
            return 0.0
        if self.x.dtype in INTEGERS:
            return np.iinfo(self.x.dtype).min if self.kind == "max" else np.iinfo(self.x.dtype).max
        return -np.inf if self.kind == "max" else np.inf

    def boxes(self, largest: int = LARGE_TILE) -> list[Box]:
        shape, axes = self.geometry.output_shape, self.geometry.axes
        cells_per_output = math.prod(min(axis.size / axis.outputs, axis.taps) for axis in axes)
        cells_per_element = _ELEMENT_BYTES / (14 if self.kind in ("avg", "sum") else 2.5 * self.x.itemsize)
        weight = max(cells_per_output / cells_per_element, 1)
        tile = tile_size(math.ceil(math.prod(shape) * weight), most=largest)
        most_cells = int(1.25 * tile * cells_per_element)
        return windows.split_by_slab(shape, self._first_spatial, axes, int(tile / weight), most_cells, True)

    def sums(self, box: Box) -> Sums:
        """Returns a tile's sums, for the kinds avg and sum."""
        if index := self._lone_window(box):
            return Sums(*(each.reshape(extent(box)) for each in self.sums_at(index)))
        cells, slides = self._slab(box, 0)
        cells = compact(self.load)(cells)
        total = reduce_windows(np.add, cells, self._first_spatial, slides, FLOAT64)
        cells, scale = scaled_squares(cells, self.x.dtype)
        squares = reduce_windows(np.add, cells, self._first_spatial, slides, cells.dtype)
        return Sums(total, root(squares, scale, self.x.dtype))

    def selected(self, box: Box) -> Array:
        """Returns a tile's results for the kinds max, min and absmax, in the dtype of x. NaN wins."""
        if index := self._lone_window(box):
            return self.selected_at(index).astype(self.x.dtype).reshape(extent(box))
        largest, halves = self.kind != "min", self.x.dtype in (FLOAT16, BFLOAT16)
        cells, slides = self._slab(box, self.padding_value)
        if self.kind == "absmax":
            cells = cells.view(np.int16) & 0x7FFF if halves else np.abs(cells)
        elif halves:
            cells = ordered(cells, largest)
        best = reduce_windows(np.maximum if largest else np.minimum, cells, self._first_spatial, slides, cells.dtype)
        if not halves:
            return best
        return best.view(self.x.dtype) if self.kind == "absmax" else from_ordered(best, self.x.dtype, largest)

    def select(self, terms: Array) -> Array:
        rows = terms.reshape(len(terms), -1)
        return np.asarray(rows.min(axis=1) if self.kind == "min" else rows.max(axis=1))

    def factors(self, index: Index, part: Box | None = None) -> Factors:
        part = part or self.all_terms
        batch, channel, *outputs = channels_first(self.geometry, index)
        x, axes = channels_first_view(self.geometry, self.x), self.geometry.axes
        found, real = gather(x, axes, batch, channel[:, None], tuple(outputs), part[1:], self.border, True)
        found, padded = self.read(found), self.kind in ("max", "min") and not real.all()
        return Factors(np.where(real, found, self.padding_value) if padded else found, None, real)

    @property
    def has_divisor(self) -> bool:
        return self.kind == "avg"

    def divisor_at(self, where: Where) -> Array | None:
        if not self.has_divisor:
            return None
        count = np.ones(())
        for dimension, axis in enumerate(self.geometry.axes, self._first_spatial):
            start, stop = (-axis.before, axis.size + axis.after) if self.count_include_pad else (0, axis.size)
            if is_box(where) and windows.all_taps_between(axis, where[dimension], start, stop):
                count = count * axis.taps  # NumPy divides faster by one number
            else:
                count = count * windows.taps_between(axis, positions(where, dimension), start, stop)
        return count

    def read(self, values: Array) -> Array:
        """Turns cells of x into the values that are pooled."""
        if values.dtype in INTEGERS:
            return values
        return np.abs(self.load(values)) if self.kind == "absmax" else self.load(values)

    @property
    def _first_spatial(self) -> int:
        return 1 if self.geometry.channels_last else 2

    def _lone_window(self, box: Box) -> Index | None:
        """Returns the index of a tile that is one window too large to convert at once, so that it is read in parts."""
        lone = self.term_count > _MOST_CELLS_AT_ONCE and math.prod(extent(box)) == 1
        return tuple(np.array([side.start]) for side in box) if lone else None

    def _slab(self, box: Box, fill: Any) -> tuple[Array, list[Axis]]:
        batch, channels, *spatial = channels_first(self.geometry, box)
        x = self.x[batch, ..., channels] if self.geometry.channels_last else self.x[batch, channels]
        return windows.slab(x, self._first_spatial, self.geometry.axes, tuple(spatial), fill, skip_padding=True)
