"""Compares a large tile mostly in float32, which moves half the memory that float64 does.

Errors and their sums are in float64. Bounds and ratios are good to six digits, which cannot settle an element at the
very edge of its bound: that goes to the float64 rule. So does a whole tile whose figures are beyond float32's range.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import FLOAT32, Array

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
    expected: Array  # only its zeros, signs and special values need be exact
    ratio: Array  # in float64
    summary: Summary  # with no mismatches counted yet


class _Errors(NamedTuple):
    size: Array  # in float32
    downward: Array | None  # if the tile is lopsided
    lost: Array | None  # where the actual value is NaN or infinite, and the size is given as 0


class _BeyondFloat32Error(Exception):
    pass


def first_pass(
    tile: Tile, given: Array, output: Format, observe: Callable[[Array], None] | None = None
) -> Comparison | None:
    """None if the tile must be compared in float64. `observe` is shown the errors, perhaps even then."""
    if given.size < SMALLEST_TILE or not is_float(given.dtype) or given.itemsize > 4 or output.bits > 24:
        return None
    try:
        return _compare(tile, given.reshape(-1), output, observe)
    except (_BeyondFloat32Error, FloatingPointError):
        return None


def _compare(tile: Tile, given: Array, output: Format, observe: Callable[[Array], None] | None) -> Comparison:
    actual, count = computable(given), given.size
    summary, single, errors = _measure(tile, actual, given, output, observe)
    if errors is None:
        return Comparison(actual, single, np.broadcast_to(0.0, count), summary)
    size, downward, lost = errors
    margins = tile.margins(single)
    _require(lost is None or (not margins.nan and margins.reach.max() < output.largest))
    edge = 1 if margins.above is None else _EDGE[0]  # an exact band's ties are common, and are certain
    bound = _divisor(_bound(margins, actual, downward, output), size, output)
    del margins
    ratio = np.divide(size, bound, out=np.empty(count))
    peak = float(ratio[ratio.argmax()])
    _require(math.isfinite(peak))
    if peak > edge and (offsets := np.flatnonzero((ratio > edge) & (ratio <= _EDGE[1]))).size:
        _require(offsets.size <= count // 8)
        ratio[offsets] = bound_ratio(tile.keep(offsets)(), widen(actual[offsets]), output)
        peak = float(ratio.max())
    if lost is not None:
        np.copyto(ratio, peak := np.inf, where=lost)
    return Comparison(actual, single, ratio, replace(summary, max_ratio=peak))


def _measure(
    tile: Tile, actual: Array, given: Array, output: Format, observe: Callable[[Array], None] | None
) -> tuple[Summary, Array, _Errors | None]:
    """All that needs float64. Gives the summary, the reference in float32, and the errors unless all are 0."""
    expected = tile.value().reshape(-1)
    _require(is_float(expected.dtype))
    count, same = actual.size, not observe and _same_bits(given, expected)
    expected = widen(actual if same else expected)
    expected_norm = norm(expected)
    _require(math.isfinite(expected_norm))
    if same:
        return Summary(count, count, expected_norm=expected_norm), actual, None
    error, finite, lost = np.subtract(actual, expected), count, None
    if observe:
        observe(error)
    if not (error_norm := norm(error)):
        return Summary(count, count, expected_norm=expected_norm), expected, None
    if not math.isfinite(error_norm):
        lost = ~np.isfinite(actual)
        np.copyto(error, 0, where=lost)
        finite, error_norm, expected_norm = count - int(np.count_nonzero(lost)), norm(error), norm(expected * ~lost)

    room = np.abs(error)
    max_error, error_sum = float(room[room.argmax()]), float(np.add.reduce(room))
    with np.errstate(under="raise", over="raise"):
        size, single = in_float32(room, upward=True), in_float32(expected)
    max_relative = largest_relative(np.divide(error, expected, out=room), expected)
    downward = error < 0 if tile.lopsided else None
    del expected, room

    spacing = _divisor(output.ulp(single), size, output)
    signed = single.view(np.int32) & _SIGN  # np.copysign is slow
    signed |= spacing.view(np.int32)
    signed_ulp_sum = float(np.add.reduce(signed_ulps := np.divide(error, signed.view(FLOAT32), out=error)))
    ulps = np.divide(size, spacing, out=signed.view(FLOAT32))
    _require(math.isfinite(ulps[worst := ulps.argmax()]))
    max_ulps = float(abs(signed_ulps[worst]))
    summary = Summary(
        count,
        finite,
        max_error=max_error,
        max_relative=max_relative,
        max_ulps=max_ulps,
        error_sum=error_sum,
        signed_ulp_sum=signed_ulp_sum,
        error_norm=error_norm,
        expected_norm=expected_norm,
        beyond_edge=count_beyond(size, ulps, ulps[worst]),
    )
    return summary, single, _Errors(size, downward, lost)


def _same_bits(given: Array, expected: Array) -> bool:
    bits = f"i{given.itemsize}"
    return given.dtype == expected.dtype and np.array_equal(given.view(bits), expected.view(bits))


def _bound(margins: Margins, actual: Array, downward: Array | None, output: Format) -> Array:
    """On the side where each error lies. It overwrites the margins."""
    reach, below, above, _ = margins
    bound = own_rounding(reach, actual, output)
    if below is not None and above is not None and downward is not None:
        bound += np.multiply(below, downward, out=below)
        bound += np.multiply(above, ~downward, out=above)
    elif above is not None:
        bound += above
    return bound


def _divisor(values: Array, size: Array, output: Format) -> Array:
    """The same values, once it is known that they can divide the errors."""
    if output.smallest_normal < _FAINT and values.min() < _FAINT:
        _require(not ((values < _FAINT) & (size > 0)).any())
    return values


def _require(holds: object) -> None:
    if not holds:
        raise _BeyondFloat32Error
