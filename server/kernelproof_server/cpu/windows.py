"""Which input cells the windows of a Conv or a Pool read. Padding is never materialised: it may be huge."""

from collections.abc import Sequence

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._ops.window import Axis


def as_planes(tensor: Array, channels_last: bool) -> Array:
    """Indexed by batch, channel and flat spatial offset. A view, if `tensor` is contiguous."""
    if channels_last:
        return tensor.reshape(tensor.shape[0], -1, tensor.shape[-1]).transpose(0, 2, 1)
    return tensor.reshape(*tensor.shape[:2], -1)


def coordinates(flat: slice, sizes: Sequence[int]) -> tuple[Array, ...]:
    return np.unravel_index(np.arange(flat.start, flat.stop), sizes)


def taps_within(axis: Axis, outputs: Array, low: int, high: int) -> tuple[Array, Array]:
    """The first and last tap of each output's window that read a cell from `low` to `high` - 1."""
    origin = outputs * axis.stride - axis.before
    first, last = -((origin - low) // axis.dilation), (high - 1 - origin) // axis.dilation
    return np.maximum(first, 0), np.minimum(last, axis.taps - 1)


def window_cells(
    axes: Sequence[Axis], outputs: slice, taps: slice, counts: Sequence[int] | None = None
) -> tuple[Array, Array]:
    """Flat offsets, indexed by output and tap, and which of them stand for padding.

    A tap over padding is given the nearest cell of its own window, so that it cannot change a max or a min.
    `counts` may give an axis fewer taps than it has: they are then counted from the first that reads a cell.
    """
    shape = (outputs.stop - outputs.start, taps.stop - taps.start)
    offsets, padded = np.zeros(shape, np.int64), np.zeros(shape, bool)
    output_coordinates = coordinates(outputs, [axis.outputs for axis in axes])
    counts = counts or [axis.taps for axis in axes]
    for axis, count, output, tap in zip(axes, counts, output_coordinates, coordinates(taps, counts), strict=True):
        first, last = taps_within(axis, output[:, None], 0, axis.size)
        tap = tap + first if count < axis.taps else tap
        nearest = np.clip(tap, first, last)
        cell = output[:, None] * axis.stride - axis.before + nearest * axis.dilation
        padded |= (nearest != tap) | (cell < 0) | (cell >= axis.size)
        offsets = offsets * axis.size + np.clip(cell, 0, axis.size - 1)
    return offsets, padded
