"""Adds values to the cells that they belong to, which is the reverse of gathering windows."""

from collections.abc import Iterator

import numpy as np

from kernelproof._dtypes import FLOAT64, Array

from ..backend import Checkpoint
from .pieces import pieces


class Totals:
    """Running sums for a tensor of planes. They are in float64, because very many windows may share a cell."""

    def __init__(self, planes: Array) -> None:
        self._sums: Array = np.zeros(planes.shape, FLOAT64)

    def add(self, planes: tuple[slice, ...], offsets: Array, values: Array) -> None:
        """`values` starts with the axes that `planes` cuts. `offsets` broadcasts to it, and may repeat a cell."""
        shape = self._sums.shape
        starts = np.ravel_multi_index(tuple(np.ogrid[planes]), shape[:-1]) * shape[-1]
        flat = starts.reshape(*starts.shape, *[1] * (values.ndim - starts.ndim)) + offsets
        # NumPy's fast path wants one axis and one dtype.
        np.add.at(self._sums.reshape(-1), flat.reshape(-1), values.astype(FLOAT64).reshape(-1))

    def in_pieces(self, checkpoint: Checkpoint) -> Iterator[tuple[tuple[slice, ...], Array]]:
        for piece in pieces(self._sums.shape):
            checkpoint()
            yield piece, self._sums[piece]
