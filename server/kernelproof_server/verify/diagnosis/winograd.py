"""Replays the roundings of a Winograd convolution that keeps its transformed operands in a narrow type."""

from dataclasses import replace

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._ops.window import Geometry

from ...reference.conv import ConvReference
from ...reference.tiling import Index
from ...reference.windows import channels_first, in_layout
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


def can_replay(geometry: Geometry) -> bool:
    return all(axis.taps in (1, 3) and axis.stride == axis.dilation == 1 for axis in geometry.axes)


def replay(reference: ConvReference, index: Index, tile: int, storage: Format) -> Array:
    """The sums that F(tile, 3) gives with its transformed operands kept in `storage`."""
    geometry = reference.geometry
    into, filters, out = _TRANSFORMS[tile]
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


def _along(dimension: int, matrix: Array, values: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(np.tensordot(values, matrix, (dimension, 1)), -1, dimension))
