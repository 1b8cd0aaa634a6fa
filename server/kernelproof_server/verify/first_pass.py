"""Compares a large tile mostly in float32, which moves half the memory that float64 does.

Errors and their sums are in float64. Bounds and ratios are good to six digits, which cannot settle an element at the
very edge of its bound: that goes to the float64 rule. So does a whole tile whose figures are beyond float32's range.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import FLOAT64, Array

from ..reference.halves import computable
from ..reference.tiling import widen
from .band import bound_ratio, own_rounding
from .formats import Format, is_float
from .measure import FAINT, Measured, Observer, measure, require, too_faint
from .summary import Summary
from .tile import Tile

SMALLEST_TILE = 3 << 13  # below this, starting NumPy's calls costs more than their work
_EDGE = 1 - 2.0**-18, 1.002  # of the ratios that bound_ratio must decide


class Comparison(NamedTuple):
    """Of flat arrays."""

    actual: Array
    expected: Array  # only its zeros, signs and special values need be exact
    ratio: Array  # in float64
    summary: Summary  # with no mismatches counted yet


def first_pass(tile: Tile, given: Array, output: Format, observe: Observer | None = None) -> Comparison | None:
    """None if the tile must be compared in float64. `observe` is shown the errors, perhaps even then."""
    if given.size < SMALLEST_TILE or not is_float(given.dtype) or given.itemsize > 4 or output.bits > 24:
        return None
    actual = computable(given := given.reshape(-1))
    try:
        measured = measure(tile, given, actual, output, observe)
        if measured.size is None:
            return Comparison(actual, measured.expected, np.broadcast_to(0.0, actual.size), measured.summary)
        ratio, peak = _ratio(tile, actual, measured.size, measured, output)
    except FloatingPointError:
        return None
    return Comparison(actual, measured.expected, ratio, replace(measured.summary, max_ratio=peak))


def _ratio(tile: Tile, actual: Array, size: Array, measured: Measured, output: Format) -> tuple[Array, float]:
    """Error over bound, on the same side of 1 as bound_ratio has it, and the maximum."""
    with np.errstate(over="raise"):
        bound, exact = _bound(tile, actual, size, measured, output)
    ratio = np.divide(size, bound, out=np.empty(size.shape))
    require(math.isfinite(peak := float(ratio[ratio.argmax()])))
    edge = 1 if exact else _EDGE[0]  # a power of two divides exactly, so ties with it, which are common, are certain
    if peak > edge and (offsets := np.flatnonzero((ratio > edge) & (ratio <= _EDGE[1]))).size:
        require(offsets.size <= size.size // 8)
        ratio[offsets] = bound_ratio(tile.keep(offsets)(), widen(actual[offsets]), output)
        peak = float(ratio.max())
    if measured.lost is not None:
        np.copyto(ratio, peak := np.inf, where=measured.lost)
    return ratio, peak


def _bound(tile: Tile, actual: Array, size: Array, measured: Measured, output: Format) -> tuple[Array, bool]:
    """On the side where each error lies, and whether it is only the output's own rounding."""
    reach, below, margin, nan = tile.margins(measured.expected)
    require(measured.lost is None or (not nan and reach.max() < output.largest))
    if margin is not None and below is not None and measured.downward is not None:
        margin *= ~measured.downward
        margin += np.multiply(below, measured.downward, out=below)
    bound = own_rounding(reach, actual, output)  # leaves the magnitude that it rests on in `reach`
    if margin is not None:
        bound += margin
    if too_faint(bound, size, output):
        bound = own_rounding(reach.astype(FLOAT64), actual, output)
        if margin is not None:
            require(not ((margin < FAINT) & (margin > 0) & (size > 0)).any())
            bound += margin
        require(not ((bound < FAINT) & (size > 0) & (size < FAINT)).any())
    return bound, margin is None
