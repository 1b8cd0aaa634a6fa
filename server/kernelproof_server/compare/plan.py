"""Chooses a scan's tiles and threads, within its memory."""

import math
from typing import NamedTuple

from ..arrays.threads import MAX_WORKERS
from ..arrays.tiling import LARGEST_TILE, TILE, Box, extent, tile_size
from ..families.expectation import Expectation

_WORKING_MEMORY = 128 << 20  # for all threads together, plus as much as the tensors take
_ELEMENTS_A_THREAD = 3 << 14  # NumPy works through these in the time that it takes to hand over the GIL


class Plan(NamedTuple):
    boxes: list[Box]
    workers: int
    comparing: int  # of them at a time: comparing a small tile is many short calls, and threads only slow each other


def plan_scan(expectation: Expectation, spare_bytes: int) -> Plan:
    """Plans a scan. `spare_bytes` is the output's size, less what the scan keeps for its elements."""
    memory = max(_WORKING_MEMORY + expectation.input_bytes + spare_bytes, _WORKING_MEMORY // 2)
    affordable = memory // expectation.bytes_per_element
    largest = min(max(affordable // MAX_WORKERS, TILE), LARGEST_TILE)
    boxes = expectation.boxes(largest)
    if len(boxes) < 2:
        return Plan(boxes, 1, 1)
    size = math.prod(extent(boxes[0]))
    # A tile with few outputs may still hold a full tile's worth of their terms.
    held = max(size, min(tile_size(math.prod(expectation.shape) * expectation.term_count, most=largest), largest))
    return Plan(boxes, max(affordable // held, 1), 1 + size // _ELEMENTS_A_THREAD)
