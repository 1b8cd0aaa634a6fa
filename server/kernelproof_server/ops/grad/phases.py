"""Finds the windows that lie over a cell of the input.

Under a stride, only every few taps can reach a cell. The cells that the same taps reach form a phase. The holes between
those taps are not terms: a product with a stuffed zero would turn an infinite weight into NaN.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._ops.window import Axis


class Covering(NamedTuple):
    """Holds, in a last axis, the windows over each of some cells. They come in the order of their taps."""

    outputs: Array  # which window, perhaps one beyond either end
    taps: Array  # which of its taps reads the cell; at least `axis.taps` where the phase has no more


def tap_step(axis: Axis) -> int:
    """Returns the distance between the taps of one phase."""
    return axis.stride // math.gcd(axis.stride, axis.dilation)


def output_step(axis: Axis) -> int:
    """Returns the distance between the windows over one cell."""
    return axis.dilation // math.gcd(axis.stride, axis.dilation)


def taps_in_phase(axis: Axis) -> int:
    """Returns the most taps that any phase has."""
    return -(-axis.taps // tap_step(axis))


def covering(axis: Axis, cells: Array, part: slice, outputs: int | None = None) -> Covering:
    """Returns that part of the windows over each cell. Given how many `outputs` exist, it starts at one that does."""
    common, step = math.gcd(axis.stride, axis.dilation), tap_step(axis)
    padded = cells[..., None] + axis.before
    first = np.where(padded % common, axis.taps, padded // common % step * pow(output_step(axis), -1, step) % step)
    if outputs is not None:
        beyond = (padded - first * axis.dilation) // axis.stride - (outputs - 1)
        first = first + np.maximum(-(-beyond // output_step(axis)), 0) * step
    taps = first + np.arange(part.start, part.stop) * step
    return Covering((padded - taps * axis.dilation) // axis.stride, taps)


def outputs_over(axis: Axis, cells: slice, taps: slice) -> slice:
    """Returns the run of windows whose taps in that run may reach those cells. It may pass either end."""
    first = -((axis.dilation * (taps.stop - 1) - axis.before - cells.start) // axis.stride)
    last = (cells.stop - 1 + axis.before - axis.dilation * taps.start) // axis.stride
    return slice(first, max(last + 1, first))


def clipped(run: slice, size: int) -> slice:
    return slice(min(max(run.start, 0), size), min(max(run.stop, 0), size))


def on_own_axis(values: Array, number: int, rank: int) -> Array:
    """Reshapes (element, tap) to (element, channel, *taps), with the taps on that one of `rank` spatial axes."""
    return values.reshape(len(values), *[1] * (1 + number), values.shape[1], *[1] * (rank - 1 - number))


def in_last_axes(array: Array, keys: Iterable[Any]) -> Array:
    """Returns the view that those slices or positions pick from an array's last axes."""
    where: Any = (..., *keys)
    view: Array = array[where]
    return view
