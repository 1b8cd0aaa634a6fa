"""Replays a Winograd convolution that keeps its transformed operands in a narrow type, and bounds its errors."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._ops.window import Geometry

from ....arrays.tiling import Index
from ....numerics.formats import TF32, Format
from ...windows.cells import channels_first, in_layout
from ..reference import ConvReference

_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)  # as in Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks"
_TILES = (2, 3, 4, 6)
# These multiply the root of the summed squares of all that is rounded, as it arrives at the output. The errors'
# standard deviation is at most 0.4 of that root.
_LIKELY, _POSSIBLE = 2.2, 3.5


def can_replay(geometry: Geometry) -> bool:
    return all(axis.taps in (1, 3) and axis.stride == axis.dilation == 1 for axis in geometry.axes)


@functools.cache
def _transforms(tile: int) -> tuple[Array, Array, Array]:
    """Returns Cook and Toom's matrices for the input, the filter and the output. The last point is infinity."""
    points = np.array(_POINTS[: tile + 1], float)
    others = [np.delete(points, number) for number in range(len(points))]
    into = np.array([*(np.append(np.poly(rest)[::-1], 0) for rest in others), np.poly(points)[::-1]])
    scales = np.array([*(np.prod(point - rest) for point, rest in zip(points, others, strict=True)), 1])
    filters, out = (np.vstack([points[:, None] ** np.arange(size), np.eye(size)[-1]]) for size in (3, tile))
    return into, filters / scales[:, None], out.T


@dataclass(frozen=True, eq=False)
class Winograd:
    """Models the algorithm F(tile, 3)."""

    reference: ConvReference
    tile: int
    storage: Format
    tile_known: bool = False  # on easy data, a large tile is as quiet as a small one
    passes: int = 0  # If not 0, a transform is rounded after each axis: 1 takes them in order, and -1 in reverse.
    narrow_sums: bool = False  # the running sums over the channels are kept in that type too

    def replay(self, index: Index) -> Array:
        """Returns the sums, with only the transformed operands rounded."""
        (x, w, phases), (into, filters, out) = self._operands(index), _transforms(self.tile)
        for dimension in list(phases)[:: self.passes or 1]:
            x, w = _along(dimension, into, x), _along(dimension, filters, w)
            x, w = (self.storage.round(x), self.storage.round(w)) if self.passes else (x, w)
        return _outputs(self.storage.round(x) * self.storage.round(w), out, phases)

    def likely_error(self, index: Index) -> Array:
        return _LIKELY * self._error_scale(index)

    def possible_error(self, index: Index) -> Array:
        tiles = (self.tile,) if self.tile_known else _TILES
        return np.asarray(_POSSIBLE * np.max([replace(self, tile=tile)._error_scale(index) for tile in tiles], axis=0))

    def at_its_noisiest(self) -> "Winograd":
        return replace(self, narrow_sums=self.storage != TF32)

    def _error_scale(self, index: Index) -> Array:
        """Returns the errors' scale if each pass and the sums over the channels are rounded, in either mirroring."""
        (x, w, phases), variances = self._operands(index), []
        mirrored = [matrix[::-1, ::-1] for matrix in _transforms(self.tile)]  # as in cuDNN
        for matrices in (_transforms(self.tile), mirrored):
            into, filters, out = matrices
            (cells, of_cells), (taps, of_taps) = self._rounded(x, into, phases), self._rounded(w, filters, phases)
            of_products = (of_cells * taps**2 + cells**2 * of_taps).sum(axis=1, keepdims=True)
            of_sums = 2 * self._squares((cells * taps).sum(axis=1, keepdims=True))
            if self.narrow_sums:
                of_sums += self._squares((cells * taps).cumsum(axis=1)).sum(axis=1, keepdims=True)
            variances.append(_outputs(of_products + of_sums, out**2, phases))
        return np.asarray(self.storage.unit * np.sqrt(np.maximum(*variances)))

    def _rounded(self, values: Array, matrix: Array, phases: dict[int, Array]) -> tuple[Array, Array]:
        """Returns the transformed values, and the squares of what was rounded on the way to each."""
        squares = np.zeros_like(values)
        for dimension in phases:
            values = _along(dimension, matrix, values)
            squares = _along(dimension, matrix**2, squares) + self._squares(values)
        return values, squares

    def _squares(self, values: Array) -> Array:
        return np.asarray(np.maximum(np.abs(values), self.storage.smallest_normal) ** 2 * (values != 0))

    def _operands(self, index: Index) -> tuple[Array, Array, dict[int, Array]]:
        """Returns each output's tile of x, its filter, and its position in the tile along each transformed axis."""
        geometry, tile = self.reference.geometry, self.tile
        batch, channel, *outputs = channels_first(geometry, index)
        tiles = tuple(axis._replace(taps=tile + 2, stride=tile) if axis.taps == 3 else axis for axis in geometry.axes)
        starts = (output // axis.stride for axis, output in zip(tiles, outputs, strict=True))
        reader = replace(self.reference, geometry=geometry._replace(axes=tiles))
        whole = (self.reference.all_terms[0], *(slice(0, axis.taps) for axis in tiles))
        x, w, _ = reader.factors(in_layout(geometry, (batch, channel, *starts)), whole)
        assert w is not None
        return x, w, {number + 2: outputs[number] % tile for number, axis in enumerate(tiles) if axis.taps > 1}


def _outputs(products: Array, out: Array, phases: dict[int, Array]) -> Array:
    products = products.sum(axis=1, keepdims=True)
    for dimension, phase in phases.items():
        products = products * np.expand_dims(out[phase], [n for n in range(1, products.ndim) if n != dimension])
    return np.asarray(products.reshape(len(products), -1).sum(axis=1))


def _along(dimension: int, matrix: Array, values: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(np.tensordot(values, matrix, (dimension, 1)), -1, dimension))
