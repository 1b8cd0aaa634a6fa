"""Finds the cell that each window of a max, min or absmax Pool passes its gradient to, as a flat offset in its plane.

That is the first of the best cells or, as in PyTorch, the last NaN.
"""

import functools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._errors import InvalidArgument
from kernelproof._ops.window import Axis, Geometry

from ...arrays.halves import computable
from ...arrays.tiling import Box, Index, in_parallel, positions, split
from ...compare.findings import position
from ..pool.reference import PoolReference
from ..windows import cells as windows
from ..windows.cells import channels_first, channels_first_view
from .phases import on_own_axis

SMALL_WINDOW = 256  # Larger windows are all searched at once, unless few of them are wanted.


@dataclass(frozen=True, eq=False)
class Winners:
    """Searches x. Both results are channels-first."""

    geometry: Geometry
    x: Array
    kind: str
    last: bool = False  # Ties go to the last cell, which is a mistake.

    def at(self, index: Index) -> Array:
        """Returns the offsets for those windows. The arrays of `index` need only broadcast."""
        taps, count = math.prod(axis.taps for axis in self.geometry.axes), np.broadcast(*index).size
        if "whole" in vars(self) or (taps > SMALL_WINDOW and count * taps > self.x.size):
            return np.asarray(self.whole[index])
        keys, offsets = self.candidates(index)
        return np.take_along_axis(offsets, self._best(keys, -1), -1)[..., 0]

    def candidates(self, index: Index) -> tuple[Array, Array]:
        """Returns the keys and the offsets of those windows' cells, in a last axis. A cell may come several times."""
        shape, axes = np.broadcast_shapes(*(each.shape for each in index)), self.geometry.axes
        batch, channel, *outputs = (np.broadcast_to(each, shape).ravel() for each in index)
        cells = [
            on_own_axis(_real_cells(*pair), number, len(axes))
            for number, pair in enumerate(zip(axes, outputs, strict=True))
        ]
        plane = (each.reshape(-1, *[1] * (1 + len(axes))) for each in (batch, channel))
        keys = self._keys(channels_first_view(self.geometry, self.x)[(*plane, *cells)])
        return keys.reshape(*shape, -1), flat_offsets(axes, cells).reshape(*shape, -1)

    @cached_property
    def whole(self) -> Array:
        geometry = self.geometry
        small = math.prod(axis.size for axis in geometry.axes) < 1 << 31
        offsets = np.empty(channels_first(geometry, geometry.output_shape), np.int32 if small else np.int64)
        boxes = [channels_first(geometry, box) for box in PoolReference(geometry, self.x, "sum", True).boxes()]
        in_parallel(lambda box: np.copyto(offsets[box], self._search(box), "same_kind"), boxes)
        return offsets

    def _search(self, box: Box) -> Array:
        """Searches one axis at a time, the last first, which keeps the row-major order among ties."""
        axes = self.geometry.axes
        cells = [_real_cells(axis, np.arange(part.start, part.stop)) for axis, part in zip(axes, box[2:], strict=True)]
        read = tuple(slice(each.min(), each.max() + 1) for each in cells)
        keys, offsets, pitch = self._keys(channels_first_view(self.geometry, self.x)[(*box[:2], *read)]), None, 1
        for number in reversed(range(len(axes))):
            dimension, local = 2 + number, cells[number] - read[number].start
            best = self._best(keys.take(local, dimension), dimension + 1).squeeze(dimension + 1)
            chosen = local[np.arange(len(local)).reshape(-1, *[1] * (len(axes) - 1 - number)), best]
            keys = np.take_along_axis(keys, chosen, dimension)
            within_rows = 0 if offsets is None else np.take_along_axis(offsets, chosen, dimension)
            offsets, pitch = within_rows + (chosen + read[number].start) * pitch, pitch * axes[number].size
        return np.asarray(offsets)

    def _keys(self, values: Array) -> Array:
        """Returns values of which the largest wins."""
        values = computable(values)
        return {"max": np.asarray, "min": np.negative, "absmax": np.abs}[self.kind](values)  # type: ignore[no-any-return, operator]

    def _best(self, keys: Array, axis: int) -> Array:
        def last_largest(values: Array) -> Array:
            return np.asarray(values.shape[axis] - 1 - np.flip(values, axis).argmax(axis, keepdims=True))

        best, nans = last_largest(keys) if self.last else keys.argmax(axis, keepdims=True), np.isnan(keys)
        return np.where(nans.any(axis, keepdims=True), last_largest(nans), best) if nans.any() else best


@dataclass(frozen=True, eq=False)
class GivenWinners:
    """Reads the indices that a Pool has returned."""

    geometry: Geometry
    indices: Array

    def at(self, index: Index) -> Array:
        return np.asarray(self.whole[index])

    @property
    def whole(self) -> Array:
        return channels_first_view(self.geometry, self.indices)

    def check(self) -> None:
        """Raises InvalidArgument if an index lies outside its window. Libraries disagree on what that should give."""
        for box in split(self.indices.shape):
            outputs = channels_first(self.geometry, tuple(positions(box, axis) for axis in range(len(box))))[2:]
            _, inside = windows.pointed_cells(self.geometry.axes, outputs, self.indices[box])
            if not inside.all():
                first = tuple(at + part.start for at, part in zip(np.argwhere(~inside)[0], box, strict=True))
                raise InvalidArgument(
                    "indices: expected each to be the flat offset, within one plane of x, of a cell in its own window; "
                    f"got {self.indices[first]} at {position(first)}"
                )


def flat_offsets(axes: tuple[Axis, ...], cells: list[Array]) -> Array:
    pairs = zip(axes, cells, strict=True)
    return functools.reduce(lambda offsets, pair: offsets * pair[0].size + pair[1], pairs, np.zeros((), np.int64))


def _real_cells(axis: Axis, outputs: Array) -> Array:
    """Returns each window's cells. A tap in the padding repeats the nearest that is not, and so changes no result."""
    cells = windows.cells(axis, outputs, skip_padding=True)
    first = cells[:, :1] % axis.dilation
    last = first + (axis.size - 1 - first) // axis.dilation * axis.dilation
    return np.asarray(np.minimum(np.maximum(cells, first), last).clip(0, axis.size - 1))
