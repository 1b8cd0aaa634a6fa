"""Compares a large tile mostly in float32, which moves half the memory that float64 does.

Errors and their sums are in float64. Bounds and ratios are good to six digits, which cannot settle an element at the
very edge of its bound: that goes to the float64 rule. So does a whole tile whose figures are beyond float32's range.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import FLOAT32, FLOAT64, Array

from ..reference.halves import computable
from ..reference.tiling import widen
from .band import bound_ratio, own_rounding
from .formats import Format, is_float
from .summary import Summary, count_beyond, largest_relative, norm
from .tile import Margins, Tile, in_float32

SMALLEST_TILE = 1 << 14  # below this, starting NumPy's calls costs more than their work
_EDGE = 1 - 2.0**-18, 1.002  # of the ratios that bound_ratio must decide
_FAINT = 2.0**-100  # a divisor below this has lost its digits
_SIGN = -(1 << 31)


class Comparison(NamedTuple):
    """Of flat arrays."""

    actual: Array
    expected: Array
    error: Array
    ratio: Array  # in float64
    summary: Summary  # with no mismatches counted yet


class _BeyondFloat32Error(Exception):
    pass


def first_pass(tile: Tile, given: Array, output: Format) -> Comparison | None:
    """None if the tile must be compared in float64."""
    singles = all(map(is_float, (given.dtype, tile.value.dtype))) and given.itemsize <= 4 and output.bits <= 24
    if not singles or given.size < SMALLEST_TILE:
        return None
    try:
        return _compare(tile, computable(given.reshape(-1)), widen(tile.value.reshape(-1)), output)
    except (_BeyondFloat32Error, FloatingPointError):
        return None


def _compare(tile: Tile, actual: Array, expected: Array, output: Format) -> Comparison:
    count, expected_norm = actual.size, norm(expected)
    _require(math.isfinite(expected_norm))
    error = actual.astype(FLOAT64)
    error -= expected
    summary, lost = Summary(count, count, error_norm=norm(error), expected_norm=expected_norm), None
    if not summary.error_norm:
        return Comparison(actual, expected, error, np.broadcast_to(0.0, count), summary)
    finite_error = error
    if not math.isfinite(summary.error_norm):
        lost = ~np.isfinite(actual)
        finite_error, finite = np.where(lost, 0, error), count - int(np.count_nonzero(lost))
        summary = Summary(count, finite, error_norm=norm(finite_error), expected_norm=norm(expected * ~lost))

    wide = np.abs(finite_error)  # the one float64 array to work in, which ends as the ratios
    summary = replace(summary, max_error=float(wide.max()), error_sum=float(wide.sum()))
    with np.errstate(under="raise", over="raise"):
        size, single = in_float32(wide, wide, away=True), in_float32(expected, wide)
    relative = largest_relative(np.divide(finite_error, expected, out=wide), expected)
    summary = _with_ulps(replace(summary, max_relative=relative), single, finite_error, size, wide, output)

    margins = tile.margins(single)
    _require(lost is None or (not margins.nan and margins.reach.max() < output.largest))
    rough = _ratio(margins, actual, finite_error, size, output)
    wide[...], peak = rough, float(rough.max())
    _require(math.isfinite(peak))
    if peak > (edge := 1 if margins.above is None else _EDGE[0]):  # an exact band's ties are common, and are certain
        offsets = np.flatnonzero((rough > edge) & (rough <= _EDGE[1]))
        _require(offsets.size <= count // 8)
        if offsets.size:
            band = tile.part(np.unravel_index(offsets, tile.value.shape)).band()
            wide[offsets] = bound_ratio(band, widen(actual[offsets]), output)
            peak = float(wide.max())
    if lost is not None:
        np.copyto(wide, peak := np.inf, where=lost)
    return Comparison(actual, expected, error, wide, replace(summary, max_ratio=peak))


def _with_ulps(summary: Summary, single: Array, error: Array, size: Array, room: Array, output: Format) -> Summary:
    spacing = _divisor(output.ulp(single), size, output)
    signed = single.view(np.int32) & _SIGN  # np.copysign is slow
    signed |= spacing.view(np.int32)
    signed_sum = float(np.dot(error, np.reciprocal(signed.view(FLOAT32), out=room)))
    ulps = np.divide(size, spacing, out=signed.view(FLOAT32))
    _require(math.isfinite(ulps[worst := ulps.argmax()]))
    most = float(abs(error[worst]) / spacing[worst])
    return replace(summary, max_ulps=most, signed_ulp_sum=signed_sum, beyond_edge=count_beyond(size, ulps, ulps[worst]))


def _ratio(margins: Margins, actual: Array, error: Array, size: Array, output: Format) -> Array:
    """Error over bound. It overwrites the margins."""
    reach, below, above, _ = margins
    bound = own_rounding(reach, actual, output)
    if below is not None and above is not None and below is not above:
        downward = error < 0
        bound += np.multiply(below, downward, out=below)
        bound += np.multiply(above, ~downward, out=above)
    elif above is not None:
        bound += above
    return np.divide(size, _divisor(bound, size, output), out=bound)


def _divisor(values: Array, size: Array, output: Format) -> Array:
    """The same values, once it is known that they can divide the errors."""
    if output.smallest_normal < _FAINT and values.min() < _FAINT:
        _require(not ((values < _FAINT) & (size > 0)).any())
    return values


def _require(holds: object) -> None:
    if not holds:
        raise _BeyondFloat32Error
