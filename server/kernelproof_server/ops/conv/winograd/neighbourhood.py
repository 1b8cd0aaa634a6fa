"""Measures the sums around an output. Winograd's and an FFT's errors follow their magnitude, not the output's own."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from kernelproof._dtypes import Array

from ....arrays.tiling import Where, extent, positions, split, widen
from ...windows.cells import channels_first, channels_first_view
from ..reference import ConvReference

CELL = 8  # about as wide as the Winograd tiles in use


class Neighbourhood:
    """Holds the norm that a sum would have if every cell of x were as large as is typical nearby, or in its plane."""

    def __init__(self, reference: ConvReference, batches: slice, filters: int) -> None:
        """Covers those batches, and the first so many filters: whole groups, or a part of the first."""
        self.geometry = geometry = reference.geometry
        x, w = (channels_first_view(geometry, tensor) for tensor in (reference.x, reference.w))
        groups = -(-filters * geometry.groups // len(w))
        x, w, self._first_batch = x[batches, : groups * w.shape[1]], w[:filters], batches.start
        coarse = tuple(-(-size // CELL) for size in x.shape[2:])
        energy = np.empty((*x.shape[:2], *coarse))
        for planes in split(x.shape[:2], (1 << 17) // x[0, 0].size):
            energy[planes] = local_energy(x[planes], [1 + axis.span // CELL for axis in geometry.axes])
        weights = np.empty(w.shape[:2])
        for part in split(w.shape[:2], (1 << 17) // w[0, 0].size):
            rows = widen(w[part]).reshape(*extent(part), -1)
            weights[part] = np.einsum("kct,kct->kc", rows, rows)
        product = weights.reshape(groups, -1, w.shape[1]) @ energy.reshape(len(x), groups, w.shape[1], -1)
        self._norms = np.sqrt(product).reshape(len(x), len(w), *coarse)

    def at(self, where: Where) -> Array:
        per_axis = tuple(positions(where, axis) for axis in range(len(where)))
        batch, filters, *outputs = channels_first(self.geometry, per_axis)
        cells = (
            np.clip(output * axis.stride - axis.before + axis.span // 2, 0, axis.size - 1) // CELL
            for output, axis in zip(outputs, self.geometry.axes, strict=True)
        )
        return np.asarray(self._norms[(batch - self._first_batch, filters, *cells)])


@dataclass(frozen=True, eq=False)
class TransformNoise:
    """Gives the error that a transform is allowed."""

    neighbourhood: Neighbourhood
    gain: float  # as a share of the neighbourhood's magnitude, at the worst position in a tile
    most: float  # at any position
    profiles: tuple[Array, ...]  # for each spatial axis, the size of the errors at each position in a tile
    uneven: bool

    def __call__(self, where: Where, total: Array) -> Array:
        per_axis = tuple(positions(where, axis) for axis in range(len(where)))
        share = np.array(self.gain)
        for profile, outputs in zip(
            self.profiles, channels_first(self.neighbourhood.geometry, per_axis)[2:], strict=True
        ):
            share = share * profile[outputs % len(profile)]
        return np.asarray(np.minimum(share, self.most) * np.maximum(self.neighbourhood.at(where), np.abs(total)))


def local_energy(planes: Array, radii: list[int]) -> Array:
    energy = np.square(widen(planes))
    spatial = tuple(range(2, planes.ndim))
    whole = energy.mean(axis=spatial, keepdims=True)
    for axis in spatial:
        energy = np.maximum.reduceat(energy, np.arange(0, energy.shape[axis], CELL), axis)
    energy /= 8  # about the mean on normal data, and still near the peak where there is an outlier
    return np.asarray(np.maximum(ndimage.maximum_filter(energy, (1, 1, *(2 * cells + 1 for cells in radii))), whole))
