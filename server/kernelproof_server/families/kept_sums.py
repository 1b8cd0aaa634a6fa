"""Keeps the sums of tiles that have failed, so that a second scan need not compute them again."""

import threading

import numpy as np

from ..arrays.tiling import Box, Index
from ..numerics.sums import Sums

_MOST_BYTES = 32 << 20


class KeptSums:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tiles: list[tuple[object, Box, Sums]] = []
        self._bytes = 0

    def add(self, reference: object, box: Box, sums: Sums) -> None:
        with self._lock:
            self._bytes += sums.total.nbytes + sums.norm.nbytes
            if self._bytes <= _MOST_BYTES:
                self._tiles.append((reference, box, sums))

    def find(self, reference: object, box: Box) -> Sums | None:
        """Returns the sums of a box if it lies in one kept tile. Never write to them."""
        for source, tile, sums in self._tiles:
            sides = list(zip(box, tile, strict=True))
            if source is reference and all(b.start <= a.start and a.stop <= b.stop for a, b in sides):
                part = tuple(slice(a.start - b.start, a.stop - b.start) for a, b in sides)
                return Sums(sums.total[part], sums.norm[part])
        return None

    def at(self, reference: object, index: Index) -> Sums | None:
        """Returns the sums of chosen elements, if all of them are kept."""
        places = np.transpose(index).tolist()
        found = [self.find(reference, tuple(slice(at, at + 1) for at in place)) for place in places]
        if not found or not all(found):
            return None
        return Sums(*np.array(found, float).reshape(len(found), 2).T)
