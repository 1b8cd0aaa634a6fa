"""Multiplies a data gradient's filters with dy, and finds the cells that each column of that product goes to.

Here dy is (group, filter, batch, *outputs), and the filters are (group, filter, channel, *taps).
"""

import math
from typing import Any

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._ops.window import Axis

from ...arrays.tiling import Box, extent
from .phases import clipped, in_last_axes


def cut(dy: Array, region: Box, wanted: Box) -> Array:
    """Returns the wanted outputs from a `dy` that holds a region of them, with zeros for any that it lacks."""
    runs = [slice(run.start - held.start, run.stop - held.start) for run, held in zip(wanted, region, strict=True)]
    found = in_last_axes(dy, map(clipped, runs, extent(region)))
    if found.shape[3:] == extent(wanted):
        return found
    padded = np.zeros((*dy.shape[:3], *extent(wanted)), dy.dtype)
    places = (
        slice(max(-run.start, 0), max(-run.start, 0) + size) for run, size in zip(runs, found.shape[3:], strict=True)
    )
    in_last_axes(padded, places)[...] = found
    return padded


def columns_of(dy: Array, w: Array, channels_inner: bool) -> Array:
    """Sums over the filters. The result is (batch, group, channel), and then taps and outputs for each axis in turn."""
    (groups, filters, depth, *taps), places = w.shape, dy.shape[2:]
    rank, right = len(taps), dy.reshape(groups, filters, math.prod(places))
    if channels_inner:
        left = np.moveaxis(w, 2, -1).reshape(groups, filters, math.prod(taps) * depth)
        product = (right.swapaxes(1, 2) @ left).reshape(groups, *places, *taps, depth)
        lead, first_tap, first_output = (1, 0, -1), 2 + rank, 2
    else:
        left = w.reshape(groups, filters, depth * math.prod(taps)).swapaxes(1, 2)
        product = (left * right if filters == 1 else left @ right).reshape(groups, depth, *taps, *places)
        lead, first_tap, first_output = (2 + rank, 0, 1), 2, 3 + rank
    return np.asarray(
        product.transpose(*lead, *(first + axis for axis in range(rank) for first in (first_tap, first_output)))
    )


def runs_along(axis: Axis, cells: slice, taps: slice, outputs: slice) -> list[tuple[slice, Any, Any]]:
    """Returns the additions along one axis: the cells of the tile, and the taps and outputs that go to them.

    Each is one tap of many windows, or many taps of one window, whichever makes fewer.
    """
    origin = outputs.start * axis.stride + taps.start * axis.dilation - axis.before - cells.start
    length, tap_count, output_count = extent((cells, taps, outputs))
    by_tap = tap_count <= output_count
    loops = (tap_count, axis.dilation), (output_count, axis.stride)
    (count, step), (inner_count, inner_step) = loops if by_tap else loops[::-1]
    runs: list[tuple[slice, Any, Any]] = []
    for number in range(count):
        start = origin + number * step
        run = clipped(slice(-(start // inner_step), -((start - length) // inner_step)), inner_count)
        if run.start < run.stop:
            target = slice(start + run.start * inner_step, start + (run.stop - 1) * inner_step + 1, inner_step)
            runs.append((target, number, run) if by_tap else (target, run, number))
    return runs
