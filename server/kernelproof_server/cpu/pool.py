"""Pool as a reduction of gathered windows."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kernelproof._dtypes import FLOATS, Array, round_to
from kernelproof._ops.pool import SELECTING_KINDS
from kernelproof._ops.window import Axis
from kernelproof._signature import Signature

from ..backend import Checkpoint, Inputs
from .pieces import PIECE, pieces
from .windows import as_planes, coordinates, taps_within, window_cells

# Cell values indexed by batch, channel, output and tap; their offsets; which of them stand for padding.
Windows = Iterator[tuple[Array, Array, Array]]


def pool(signature: Signature[Any], inputs: Inputs, outputs: Sequence[Array], checkpoint: Checkpoint) -> None:
    op, geometry, x = signature.op, signature.geometry, inputs[0]
    assert x is not None
    dtype = signature.compute_dtype if x.dtype in FLOATS else x.dtype
    planes = np.ascontiguousarray(as_planes(x, geometry.channels_last))
    values, *indices = (as_planes(output, geometry.channels_last) for output in outputs)
    counts = [min(axis.taps, axis.size) for axis in geometry.axes]  # any further taps can only read padding
    tap_count = math.prod(counts)

    def windows(images: slice, channels: slice, cells: slice) -> Windows:
        for (taps,) in pieces((tap_count,)):
            checkpoint()
            offsets, padded = window_cells(geometry.axes, cells, taps, counts)
            yield np.take(planes[images, channels], offsets, axis=-1).astype(dtype, copy=False), offsets, padded

    for piece in pieces(values.shape, PIECE // tap_count):
        if op.kind in SELECTING_KINDS:
            result, chosen = _select(op.kind, windows(*piece))
            if indices:
                indices[0][piece] = chosen
        else:
            result = np.add.reduce([np.where(padded, 0, cells).sum(-1) for cells, _, padded in windows(*piece)])
            if op.kind == "avg":
                result = (result / _divisors(geometry.axes, piece[2], op.count_include_pad)).astype(dtype)
        values[piece] = round_to(result, values.dtype)


def pool_copies(signature: Signature[Any]) -> int:
    """The bytes of x transposed."""
    return signature.input(0).nbytes if signature.geometry.channels_last else 0


def _select(kind: str, windows: Windows) -> tuple[Array, Array]:
    winners = [_winner(kind, np.abs(cells) if kind == "absmax" else cells, offsets) for cells, offsets, _ in windows]
    if len(winners) == 1:
        return winners[0]
    return _winner(kind, *(np.stack(column, axis=-1) for column in zip(*winners, strict=True)))


def _winner(kind: str, cells: Array, offsets: Array) -> tuple[Array, Array]:
    # Both pick the first NaN, or else the first of equals.
    tap = cells.argmin(-1, keepdims=True) if kind == "min" else cells.argmax(-1, keepdims=True)
    offsets = np.broadcast_to(offsets, cells.shape)
    return np.take_along_axis(cells, tap, -1)[..., 0], np.take_along_axis(offsets, tap, -1)[..., 0]


def _divisors(axes: Sequence[Axis], cells: slice, count_include_pad: bool) -> Array:
    counts = np.ones(cells.stop - cells.start)
    for axis, outputs in zip(axes, coordinates(cells, [axis.outputs for axis in axes]), strict=True):
        low, high = (-axis.before, axis.size + axis.after) if count_include_pad else (0, axis.size)
        first, last = taps_within(axis, outputs, low, high)
        counts *= last - first + 1
    return counts
