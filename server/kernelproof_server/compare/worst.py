"""Keeps the elements that are furthest beyond their bounds, or nearest to them, as the tiles come in."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from kernelproof._dtypes import Array

from ..arrays.tiling import Box
from ..numerics.interval import Interval

WORST_COUNT = 8


class Suspects(NamedTuple):
    """Holds the worst few elements of one tile."""

    box: Box
    offsets: Array  # in the box
    ratio: Array
    interval: Callable[[], Interval]  # most tiles' suspects are outranked before it is needed
    actual: Array
    cleared: Array  # offsets that passed only a recheck, and so have a wider bound than the interval's


class Ranking:
    """Ranks the worst elements. Ties go to the earlier tile, so the order in which threads finish cannot matter."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ranked: list[tuple[tuple[float, list[int], int], Suspects, int]] = []

    def has_room(self, box: Box, ratio: float) -> bool:
        """Returns whether an element of that tile with that ratio would be among the worst so far."""
        ranked = self._ranked
        return len(ranked) < WORST_COUNT or (-ratio, _corner(box)) < ranked[-1][0][:2]

    def add(self, tile: Suspects) -> None:
        corner, pairs = _corner(tile.box), enumerate(zip(tile.ratio.tolist(), tile.offsets.tolist(), strict=True))
        entries = [((-ratio, corner, offset), tile, position) for position, (ratio, offset) in pairs]
        with self._lock:
            self._ranked = sorted(self._ranked + entries, key=lambda entry: entry[0])[:WORST_COUNT]

    def ranked(self) -> list[tuple[Suspects, int]]:
        """Returns the elements worst first, each as its tile's suspects and its position among them."""
        return [(tile, position) for _, tile, position in self._ranked]


def _corner(box: Box) -> list[int]:
    return [side.start for side in box]
