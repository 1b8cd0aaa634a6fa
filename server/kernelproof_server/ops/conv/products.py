"""Multiplies filters with the windows of a padded tile, in three ways that give one result and suit different shapes.

Each takes windows as (group, batch, *outputs, channel, *taps) and filters as (group, filter, channel, *taps), and gives
(batch, group, filter, *outputs) in the filters' dtype. All are views: the order in memory is what sets the ways apart.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._ops.window import Geometry

from ...arrays.tiling import Box, extent, split
from ...cancellation import checkpoint

WINDOW_CELLS = 1 << 20  # in one matrix of windows
_REPEATED_WEIGHTS = 1 << 17  # More than this leave the cache.


class Product(NamedTuple):
    multiply: Callable[[Array, Array], Array]
    # These give the order in memory that it is quickest on, outermost first.
    cell_order: tuple[int, ...]  # of (group, batch, *cells, channel)
    filter_order: tuple[int, ...]
    copies: bool = True  # It copies the windows, and so can widen them on the way.


def product_for(geometry: Geometry) -> Product:
    """Picks the quickest way for this Conv. Windows are cheap to copy only in long runs."""
    depth, last, rank = geometry.channels // geometry.groups, geometry.axes[-1], len(geometry.axes)
    places, channel, taps = range(1, rank + 2), rank + 2, range(3, rank + 3)
    if depth == 1 and geometry.out_channels == geometry.groups >= 16:
        return Product(_by_channel, (channel, *places, 0), (1, 2, *taps, 0), copies=False)
    run, pointwise = depth * (last.taps if last.dilation == 1 else 1), all(axis.taps == 1 for axis in geometry.axes)
    if run >= 8 if geometry.channels_last else run >= 64 and not pointwise:
        # BLAS has a faster way with small matrices, unless one is transposed. Transposing large filters would not pay.
        small = (
            geometry.out_channels // geometry.groups * depth * math.prod(axis.taps for axis in geometry.axes) < 1 << 14
        )
        return Product(_by_rows, (0, *places, channel), (0, *taps, 2, 1) if small else (0, 1, *taps, 2))
    return Product(_by_columns, (0, channel, *places), (0, 1, 2, *taps))


def _by_rows(windows: Array, filters: Array) -> Array:
    """Makes each window a row of a matrix, copying it in runs of channels."""
    (groups, count), places = filters.shape[:2], _places(windows, filters)
    terms = math.prod(filters.shape[2:])
    channel = len(places) + 1
    windows = windows.transpose(*range(channel), *range(channel + 1, windows.ndim), channel)
    weights = filters.transpose(0, 1, *range(3, filters.ndim), 2).reshape(groups, count, terms).swapaxes(1, 2)
    result = np.empty((*places, groups, count), filters.dtype)
    for which, *part in _matrices(groups, places, terms, count):
        size = which.stop - which.start, math.prod(extent(tuple(part)))
        rows = np.ascontiguousarray(windows[(which, *part)], filters.dtype).reshape(*size, terms)
        np.matmul(rows, weights[which], out=result[(*part, which)].reshape(*size[::-1], count).swapaxes(0, 1))
        del rows  # before the next is made
    return result.transpose(0, -2, -1, *range(1, len(places)))


def _by_columns(windows: Array, filters: Array) -> Array:
    """Makes each window a column of a matrix, copying it in runs along the last spatial axis."""
    (groups, count), places = filters.shape[:2], _places(windows, filters)
    terms = math.prod(filters.shape[2:])
    order = (0, *range(len(places) + 1, windows.ndim), *range(1, len(places) + 1))
    weights = filters.reshape(groups, count, terms)
    result = np.empty((groups, count, *places), filters.dtype)
    for which, *part in _matrices(groups, places, terms, count):
        size = which.stop - which.start, math.prod(extent(tuple(part)))
        columns = np.ascontiguousarray(windows[(which, *part)].transpose(order), filters.dtype)
        target = result[(which, slice(None), *part)].reshape(size[0], count, size[1])
        np.matmul(weights[which], columns.reshape(size[0], terms, size[1]), out=target)
        del columns
    return result.transpose(2, 0, 1, *range(3, result.ndim))


def _by_channel(windows: Array, filters: Array) -> Array:
    """Multiplies a depthwise Conv in place: no cell of a window is used twice, so a copy would not pay."""
    rank, groups, places = filters.ndim - 3, len(filters), _places(windows, filters)
    result = np.empty((*places, groups), filters.dtype)
    # These are (*taps, batch, *outputs, group), and (*taps, group).
    cells = windows.squeeze(rank + 2).transpose(*range(rank + 2, 2 * rank + 2), *range(1, rank + 2), 0)
    weights, target = np.moveaxis(filters[:, 0, 0], 0, -1), result
    # einsum pays for each run of groups, so a row of outputs is made one run, with the weights repeated along it.
    if cells.strides[-2] == groups * cells.strides[-1] and weights.size * places[-1] <= _REPEATED_WEIGHTS:
        cells, target = cells.reshape(*cells.shape[:-2], -1), result.reshape(*places[:-1], -1)
        weights = np.tile(weights, places[-1])
    outputs, taps = "bxyz"[: target.ndim - 1], "ijk"[:rank]
    np.einsum(f"{taps}{outputs}g,{taps}g->{outputs}g", cells, weights, out=target)
    return np.moveaxis(result, -1, 1)[:, :, None]


def _places(windows: Array, filters: Array) -> tuple[int, ...]:
    """Returns the size of the batch, and the number of outputs along each axis."""
    return windows.shape[1 : filters.ndim - 1]


def _matrices(groups: int, places: tuple[int, ...], terms: int, filters: int) -> Iterator[Box]:
    """Yields each matrix as a run of consecutive places, so that reshaping its part of a result makes no copy."""
    cells = WINDOW_CELLS * (2 if filters * terms > WINDOW_CELLS // 4 else 1)  # BLAS packs the filters anew for each
    for box in split((groups, *places), cells // max(terms, 1)):
        checkpoint()
        yield box
