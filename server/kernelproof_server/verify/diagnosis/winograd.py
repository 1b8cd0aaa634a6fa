"""Two fingerprints of Winograd convolution: errors that repeat with its tiles, and a replay of its roundings."""

import math
from dataclasses import replace

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._ops.window import Geometry

from ...reference.conv import ConvReference
from ...reference.tiling import Index
from ...reference.windows import channels_first, channels_first_view, in_layout
from ..formats import Format

# F(m, 3), from Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks": input, filter and output.
_TRANSFORMS = {
    2: (
        np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]]),
        np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
        np.array([[1, 1, 1, 0], [0, 1, -1, -1]]),
    ),
    4: (
        np.array([
            [4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
            [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1],
        ]),
        np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
        np.array([[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]),
    ),
}  # fmt: skip
_STEPS_PER_OCTAVE = 16  # of a mark


def replay(reference: ConvReference, index: Index, tile: int, storage: Format) -> Array | None:
    """The sums that F(tile, 3) gives with its transformed operands kept in `storage`; None if it does not apply."""
    geometry, (into, filters, out) = reference.geometry, _TRANSFORMS[tile]
    if any(axis.taps not in (1, 3) or axis.stride > 1 or axis.dilation > 1 for axis in geometry.axes):
        return None
    batch, channel, *outputs = channels_first(geometry, index)
    tiles = tuple(axis._replace(taps=tile + 2, stride=tile) if axis.taps == 3 else axis for axis in geometry.axes)
    starts = (output // axis.stride for axis, output in zip(tiles, outputs, strict=True))
    reader = replace(reference, geometry=geometry._replace(axes=tiles))
    x, w, _ = reader.operands(in_layout(geometry, (batch, channel, *starts)))
    weights = np.ones([len(x)] + [1] * (x.ndim - 1))
    for dimension, (axis, output) in enumerate(zip(tiles, outputs, strict=True), 2):
        if axis.taps > 1:
            x, w = _along(dimension, into, x), _along(dimension, filters, w)
            weights = weights * np.expand_dims(out[output % tile], [n for n in range(1, x.ndim) if n != dimension])
    return np.asarray((storage.round(x) * storage.round(w) * weights).reshape(len(x), -1).sum(axis=1))


def error_period(geometry: Geometry, marks: Array) -> int | None:
    """Larger tiles err more at their ends than in their middle, alike along each transformed axis."""
    if any(axis.stride > 1 or axis.dilation > 1 for axis in geometry.axes):
        return None
    # Windows that reach into the padding have smaller bounds, which would pass for larger errors.
    most = 240 if len(geometry.axes) == 1 else 24
    inner = (slice(axis.before, max(min(axis.outputs - axis.after, axis.before + most), 0)) for axis in geometry.axes)
    marks = np.minimum(channels_first_view(geometry, marks)[(slice(8), slice(64), *inner)], 0x7000)
    wide = [(n, axis.before) for n, axis in enumerate(geometry.axes, 2) if axis.taps > 2][-2:]
    for period in (4, 6):
        long = [(axis, start) for axis, start in wide if marks.shape[axis] >= period]
        repeats = sum(marks.shape[axis] // period for axis, _ in long)
        if repeats >= 2 and all(_is_periodic(marks, axis, start, period) for axis, start in long):
            return period
    return None


def _along(dimension: int, matrix: Array, values: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(np.tensordot(values, matrix, (dimension, 1)), -1, dimension))


def _is_periodic(marks: Array, axis: int, start: int, period: int) -> bool:
    others = tuple(other for other in range(marks.ndim) if other != axis)
    counts = np.count_nonzero(marks, axis=others)
    if not counts.all():
        return False
    octaves = marks.sum(axis=others, dtype=np.int64) / counts / _STEPS_PER_OCTAVE
    phases = (start + np.arange(len(octaves))) % period
    profile = np.array([np.median(octaves[phases == phase]) for phase in range(period)])
    contrast, scatter = profile.max() - profile.min(), np.median(np.abs(octaves - profile[phases]))
    significant = contrast > max(0.35, 3 * scatter, 9 / math.sqrt(counts.sum() / period))
    worst_at_an_end = profile.argmax() in (0, period - 1) and profile.argmin() not in (0, period - 1)
    every_other = np.abs(profile - np.roll(profile, 2)).max() < contrast / 3
    return bool(significant and contrast < 3.5 and worst_at_an_end and not every_other)
