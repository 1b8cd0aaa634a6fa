"""Reads the input cells under chosen windows. The diagnosis asks for a few many times, and for some very deep ones."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._dtypes import Array
from kernelproof._ops.window import Axis

from ...arrays.tiling import Box, Index, extent
from .cells import cells

# A border says what a cell outside x holds. Only "constant" is ever right: the others reproduce mistakes.
Border = Literal["constant", "edge", "reflect", "symmetric", "wrap", "next_row"]

_DEEP = 512  # cells in one window: enough to be worth a call of their own


def gather(
    x: Array,
    axes: Sequence[Axis],
    batch: Array,
    channels: Array,
    outputs: Index,
    taps: Box,
    border: Border,
    skip_padding: bool = False,
) -> tuple[Array, Array]:
    """Returns a channels-first x's cells as (element, channel, *taps), 0 in the padding, and a mask of the real ones.

    `channels` is (element, channel), and holds a run of them in each row.
    """
    rank, count = len(axes), len(batch)
    if isinstance(x, np.ndarray) and border == "constant" and channels.shape[1] * math.prod(extent(taps)) >= _DEEP:
        firsts = [
            cells(axis, at, skip_padding, slice(part.start, part.start + 1))[:, 0]
            for axis, at, part in zip(axes, outputs, taps, strict=True)
        ]
        return _window_by_window(x, axes, batch, channels, firsts, extent(taps))
    read = [
        cells(axis, output, skip_padding, part).reshape(count, *[1] * (1 + number), -1, *[1] * (rank - 1 - number))
        for number, (axis, output, part) in enumerate(zip(axes, outputs, taps, strict=True))
    ]
    real = np.ones((count, 1, *(cell.shape[2 + dimension] for dimension, cell in enumerate(read))), bool)
    if border == "next_row" and x.size:
        real &= _inside(read[-2], axes[-2])
        read[-2:] = read[-2] + read[-1] // axes[-1].size, read[-1] % axes[-1].size
    if border in ("constant", "next_row"):
        for cell, axis in zip(read, axes, strict=True):
            real &= _inside(cell, axis)
    elif x.size:
        read = [_fold(cell, axis.size, border) for cell, axis in zip(read, axes, strict=True)]
    if not x.size:
        return np.zeros((*channels.shape, *real.shape[2:]), x.dtype), real
    planes = batch.reshape(-1, 1, *[1] * rank), channels.reshape(*channels.shape, *[1] * rank)
    found = np.asarray(x[(*planes, *map(_fold, read, x.shape[2:]))])
    return (found if real.all() else np.where(real, found, np.zeros((), x.dtype))), real


def _inside(cell: Array, axis: Axis) -> Array:
    return np.less(cell.astype(np.uint64), axis.size)  # a negative cell becomes a vast one


def _window_by_window(
    x: Array, axes: Sequence[Axis], batch: Array, channels: Array, firsts: list[Array], taps: Shape
) -> tuple[Array, Array]:
    """Copies each window as a slice of x. `firsts` holds, for each axis, the cell under each window's first tap."""
    found, real = np.zeros((*channels.shape, *taps), x.dtype), np.zeros((len(batch), 1, *taps), bool)
    for element, (image, channel, *corner) in enumerate(np.transpose([batch, channels[:, 0], *firsts]).tolist()):
        source: list[Any] = [image, slice(channel, channel + channels.shape[1])]
        target: list[Any] = [element, slice(None)]
        for axis, first, count in zip(axes, corner, taps, strict=True):
            start, stop = (min(max(-((first - end) // axis.dilation), 0), count) for end in (0, axis.size))
            target.append(slice(start, stop))
            source.append(slice(first + start * axis.dilation, first + stop * axis.dilation, axis.dilation))
        found[tuple(target)], real[tuple(target)] = x[tuple(source)], True
    return found, real


def _fold(cell: Array, size: int, border: Border = "edge") -> Array:
    if border == "wrap":
        return cell % size
    if border == "reflect":
        return np.asarray(size - 1 - np.abs(cell % max(2 * size - 2, 1) - (size - 1)))
    if border == "symmetric":
        return np.asarray(np.minimum(cell % (2 * size), (-1 - cell) % (2 * size)))
    return np.asarray(np.minimum(np.maximum(cell, 0), size - 1))
