"""Pool as a reduction of gathered windows."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kernelproof._dtypes import FLOATS, Array, DType, round_to
from kernelproof._ops.pool import SELECTING_KINDS
from kernelproof._ops.window import Axis
from kernelproof._signature import Signature

from ..backend import Checkpoint, Inputs
from .pieces import PIECE, pieces
from .windows import as_planes, coordinates, taps_within, window_cells

# Cell values indexed by batch, channel, output and tap; their offsets; which of them stand for padding.
Windows = Iterator[tuple[Array, Array, Array]]


class PoolWindows:
    """Reads windows a few taps at a time, since one window may be larger than a piece."""

    def __init__(self, axes: Sequence[Axis], dtype: DType, checkpoint: Checkpoint) -> None:
        self._axes, self._dtype, self._checkpoint = axes, dtype, checkpoint
        self._counts = [min(axis.taps, axis.size) for axis in axes]  # any further taps can only read padding
        self.tap_count = math.prod(self._counts)

    def offsets(self, cells: slice) -> Iterator[tuple[Array, Array]]:
        for (taps,) in pieces((self.tap_count,)):
            self._checkpoint()
            yield window_cells(self._axes, cells, taps, self._counts)

    def gather(self, planes: Array, images: slice, channels: slice, cells: slice) -> Windows:
        for offsets, padded in self.offsets(cells):
            yield np.take(planes[images, channels], offsets, axis=-1).astype(self._dtype, copy=False), offsets, padded


def pool(signature: Signature[Any], inputs: Inputs, outputs: Sequence[Array], checkpoint: Checkpoint) -> None:
    op, geometry, x = signature.op, signature.geometry, inputs[0]
    assert x is not None
    dtype = signature.compute_dtype if x.dtype in FLOATS else x.dtype
    planes = np.ascontiguousarray(as_planes(x, geometry.channels_last))
    values, *indices = (as_planes(output, geometry.channels_last) for output in outputs)
    windows = PoolWindows(geometry.axes, dtype, checkpoint)
    for piece in pieces(values.shape, PIECE // windows.tap_count):
        gathered = windows.gather(planes, *piece)
        if op.kind in SELECTING_KINDS:
            result, chosen = select(op.kind, gathered)
            if indices:
                indices[0][piece] = chosen
        else:
            result = np.add.reduce([np.where(padded, 0, cells).sum(-1) for cells, _, padded in gathered])
            if op.kind == "avg":
                result = (result / divisors(geometry.axes, piece[2], op.count_include_pad)).astype(dtype)
        values[piece] = round_to(result, values.dtype)


def pool_copies(signature: Signature[Any]) -> int:
    """The bytes of x transposed."""
    return signature.input(0).nbytes if signature.geometry.channels_last else 0


def select(kind: str, windows: Windows) -> tuple[Array, Array]:
    winners = [_winner(kind, np.abs(cells) if kind == "absmax" else cells, offsets) for cells, offsets, _ in windows]
    if len(winners) == 1:
        return winners[0]
    return _winner(kind, *(np.stack(column, axis=-1) for column in zip(*winners, strict=True)))


def _winner(kind: str, cells: Array, offsets: Array) -> tuple[Array, Array]:
    # Both pick the first NaN, or else the first of equals.
    tap = cells.argmin(-1, keepdims=True) if kind == "min" else cells.argmax(-1, keepdims=True)
    offsets = np.broadcast_to(offsets, cells.shape)
    return np.take_along_axis(cells, tap, -1)[..., 0], np.take_along_axis(offsets, tap, -1)[..., 0]


def divisors(axes: Sequence[Axis], cells: slice, count_include_pad: bool) -> Array:
    counts = np.ones(cells.stop - cells.start)
    for axis, outputs in zip(axes, coordinates(cells, [axis.outputs for axis in axes]), strict=True):
        low, high = (-axis.before, axis.size + axis.after) if count_include_pad else (0, axis.size)
        first, last = taps_within(axis, outputs, low, high)
        counts *= last - first + 1
    return counts
