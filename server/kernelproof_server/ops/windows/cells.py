"""Locates the input cells under a sliding window, and reads those under a tile of outputs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from kernelproof._arguments import Shape
from kernelproof._dtypes import Array
from kernelproof._ops.window import Axis, Geometry

from ...arrays.tiling import Box, Item, extent, split_evenly


def channels_first(geometry: Geometry, per_axis: tuple[Item, ...]) -> tuple[Item, ...]:
    """Reorders one item for each axis to (batch, channel, *spatial)."""
    return (per_axis[0], per_axis[-1], *per_axis[1:-1]) if geometry.channels_last else per_axis


def in_layout(geometry: Geometry, per_axis: tuple[Item, ...]) -> tuple[Item, ...]:
    """Reorders one item for each axis from (batch, channel, *spatial) to the op's layout."""
    return (per_axis[0], *per_axis[2:], per_axis[1]) if geometry.channels_last else per_axis


def channels_first_view(geometry: Geometry, tensor: Array) -> Array:
    return tensor.transpose(channels_first(geometry, tuple(range(tensor.ndim))))


def cells(axis: Axis, outputs: Array, skip_padding: bool = False, part: slice | None = None) -> Array:
    """Returns the cell that each tap of each output reads, with the taps, or that part of them, in a new last axis.

    With `skip_padding`, a window far longer than x is cut down to taps_read, keeping every tap that falls in x.
    """
    origin, taps = outputs * axis.stride, taps_read(axis, skip_padding)
    if taps < axis.taps:
        origin = origin + np.clip(-((origin - axis.before) // axis.dilation), 0, axis.taps - taps) * axis.dilation
    first, stop = (tap * axis.dilation - axis.before for tap in ((part.start, part.stop) if part else (0, taps)))
    return np.asarray(origin[..., None] + np.arange(first, stop, axis.dilation))


def taps_read(axis: Axis, skip_padding: bool) -> int:
    return axis.size if skip_padding and axis.taps > 2 * axis.size + 16 else axis.taps


def taps_between(axis: Axis, outputs: Array, start: int, stop: int) -> Array:
    """Counts the taps of each output that read a cell in [start, stop)."""
    origin = outputs * axis.stride - axis.before
    first, last = (np.minimum(np.maximum(-((origin - end) // axis.dilation), 0), axis.taps) for end in (start, stop))
    return np.asarray(last - first)


def all_taps_between(axis: Axis, outputs: slice, start: int, stop: int) -> bool:
    first, last = (output * axis.stride - axis.before for output in (outputs.start, outputs.stop - 1))
    return bool(start <= first and last + axis.span <= stop)


def pointed_cells(axes: Sequence[Axis], outputs: Sequence[Array], offsets: Array) -> tuple[list[Array], Array]:
    """Returns the cells that flat offsets in a plane name, and marks those that lie in their own output's window."""
    inside = (offsets >= 0) & (offsets < math.prod(axis.size for axis in axes))
    rest, named = np.where(inside, offsets, 0).astype(np.intp), []
    for axis, output in zip(axes[::-1], outputs[::-1], strict=True):
        named.append(rest % axis.size)
        rest = rest // axis.size
        step = named[-1] - (output * axis.stride - axis.before)
        inside &= (step >= 0) & (step < axis.span) & (axis.dilation == 1 or step % axis.dilation == 0)
    return named[::-1], inside


def split_by_slab(
    shape: Shape, first: int, axes: Sequence[Axis], size: int, most_cells: int, skip_padding: bool = False
) -> list[Box]:
    """Returns boxes of about `size` outputs, or fewer if their slabs would have more than `most_cells`."""
    while len(boxes := split_evenly(shape, size)) < math.prod(shape):
        lengths = list(extent(boxes[0]))
        for dimension, axis in enumerate(axes, first):
            count, taps = lengths[dimension], taps_read(axis, skip_padding)
            lengths[dimension] = (
                count * taps if _mostly_gaps(axis, count, taps) else (count - 1) * axis.stride + axis.span
            )
        if math.prod(lengths) <= most_cells:
            break
        size = min(size * 3 // 4, 2 * size * most_cells // math.prod(lengths))
    return boxes


def _mostly_gaps(axis: Axis, count: int, taps: int) -> bool:
    """Returns whether `count` outputs skip most of the cells that they span. Gaps may be vast, and are not fetched."""
    return (count - 1) * axis.stride + axis.span > 2 * count * taps or taps < axis.taps


def slab(
    x: Array, first: int, axes: Sequence[Axis], box: Box, fill: Any, skip_padding: bool = False
) -> tuple[Array, list[Axis]]:
    """Returns the padded part of x that a tile reads, contiguous, and unpadded axes that slide over it.

    The spatial axes of x start at `first`, and `box` slices only those.
    """
    margins, slides = [(0, 0)] * x.ndim, []
    holes: list[Any] = []
    for dimension, (axis, part) in enumerate(zip(axes, box, strict=True), first):
        count, lead = part.stop - part.start, (slice(None),) * dimension
        start, length = part.start * axis.stride - axis.before, (count - 1) * axis.stride + axis.span
        taps = taps_read(axis, skip_padding)
        if _mostly_gaps(axis, count, taps):
            read = cells(axis, np.arange(part.start, part.stop), skip_padding).ravel()
            inside: Any = (*lead, read.clip(0, axis.size - 1))
            x = x[inside] if axis.size else x
            margins[dimension] = (0, read.size - x.shape[dimension])
            holes.append((*lead, (read < 0) | (read >= axis.size)))
            slides.append(Axis(read.size, taps, taps, 1, 0, 0))
        else:
            x = x[(*lead, slice(max(start, 0), max(start + length, 0)))]
            before = min(max(-start, 0), length)
            margins[dimension] = (before, length - before - x.shape[dimension])
            slides.append(Axis(length, axis.taps, axis.stride, axis.dilation, 0, 0))
    if not holes and not any(map(any, margins)):
        return np.ascontiguousarray(x), slides
    padded = np.empty([size + sum(sides) for size, sides in zip(x.shape, margins, strict=True)], x.dtype)
    padded[...] = fill
    padded[tuple(slice(before, before + size) for size, (before, _) in zip(x.shape, margins, strict=True))] = x
    for hole in holes:
        padded[hole] = fill
    return padded, slides


def slide(padded: Array, first: int, axes: Sequence[Axis]) -> Array:
    """Returns a view in which the dimensions from `first` on count outputs, and new last ones count taps."""
    shape, strides = list(padded.shape), list(padded.strides)
    for dimension, axis in enumerate(axes, first):
        step, outputs = strides[dimension], axis.outputs
        shape[dimension], strides[dimension] = outputs, step * axis.stride * (outputs > 1)
        shape.append(axis.taps)
        strides.append(step * axis.dilation * (axis.taps > 1))
    return as_strided(padded, shape, strides, writeable=False)
