"""Chooses what one thread of conv_depthwise.cu computes."""

import math
from typing import NamedTuple

from kernelproof._ops import Conv
from kernelproof._signature import Signature

from ..program import Target, ceil_div
from ..teams import resident_threads
from .shapes import padded_axes
from .window import Window

_MOST_TAPS = 49  # of a window that is not cut, whose weights must all fit in registers
_MOST_CELLS = 320  # that a pass loads; more would take seconds to compile
_SMALL_WINDOW = 9  # taps


class Tile(NamedTuple):
    filters: int
    height: Window
    width: Window
    blocks: int  # resident on a multiprocessor, which caps the registers

    @property
    def outputs(self) -> int:
        return self.filters * self.height.tile * self.width.tile

    def halved(self) -> "Tile":
        if self.height.tile > self.width.tile:
            return self._replace(height=self.height._replace(tile=ceil_div(self.height.tile, 2)))
        return self._replace(width=self.width._replace(tile=ceil_div(self.width.tile, 2)))


def choose_tile(signature: Signature[Conv], target: Target) -> Tile:
    _, h, w = padded_axes(signature.geometry.axes)
    tile = _for_a_whole_window(signature) if h.taps * w.taps <= _MOST_TAPS else _for_a_cut_window(signature, target)
    while tile.height.cells * tile.width.cells > _MOST_CELLS:
        tile = tile.halved()
    return tile


def _for_a_whole_window(signature: Signature[Conv]) -> Tile:
    _, h, w = padded_axes(signature.geometry.axes)
    words, taps = signature.compute_dtype.itemsize // 4, h.taps * w.taps
    if _lanes_run_along_rows(signature):
        columns = 1 if w.outputs < 16 and taps <= _SMALL_WINDOW else 2  # short rows scatter a warp's stores enough
        filters, (height, width) = 1, (7, columns) if h.outputs > 1 else (1, 8)
        blocks = 4
    else:
        filters = _filters(signature, 1 if words == 2 or taps > 32 else 4 if taps <= _SMALL_WINDOW else 2)
        height, width = (4, {4: 2, 2: 4, 1: 7}[filters * words]) if h.outputs > 1 else (1, 32 // (filters * words))
        blocks = 4 if h.span * w.span <= _SMALL_WINDOW else 3
    return Tile(filters, Window(h, height, h.taps), Window(w, width, w.taps), blocks if words * taps <= 50 else 2)


def _for_a_cut_window(signature: Signature[Conv], target: Target) -> Tile:
    """A pass shares most of its loads if it and the tile are long on one axis, at best not that of the lanes."""
    _, h, w = padded_axes(signature.geometry.axes)
    words = signature.compute_dtype.itemsize // 4
    if _lanes_run_along_rows(signature):
        filters, tall, most_outputs, most_taps = 1, h.taps >= 8, 16 // words, 64 // words
    else:
        filters, tall, most_outputs = _filters(signature, 2 // words), h.taps > w.taps, 16
        most_taps = 16 if min(h.outputs, w.outputs) > 1 else 32
    long, short = (h, w) if tall else (w, h)
    long_side = Window(long, ceil_div(long.outputs, ceil_div(long.outputs, most_outputs)), min(most_taps, 32))
    short_side = Window(short, min(short.outputs, 2), most_taps // long_side.pass_taps)
    height, width = (long_side, short_side) if tall else (short_side, long_side)
    tile = Tile(filters, height, width, blocks=3)
    while tile.outputs > max(4 * signature.outputs[0].size // resident_threads(target), filters):
        tile = tile.halved()  # or a few threads would take long
    return tile


def _lanes_run_along_rows(signature: Signature[Conv]) -> bool:
    return not signature.geometry.channels_last or signature.geometry.out_channels < 4


def _filters(signature: Signature[Conv], most: int) -> int:
    """Several filters can share a thread's loads only if each has a channel to itself."""
    geometry = signature.geometry
    return math.gcd(most, geometry.channels) if geometry.out_channels == geometry.channels == geometry.groups else 1
