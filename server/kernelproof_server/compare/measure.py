"""Computes a large tile's exact statistics, and its errors in float32 for the first pass."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import Array

from ..arrays.tiling import widen
from ..families.tile import Tile, in_float32
from ..numerics.formats import Format, is_float
from .summary import Summary, count_beyond, largest_relative, norm

Observer = Callable[[Array], None]


class BeyondFloat32Error(FloatingPointError):
    """The tile must be compared in float64."""


class Errors(NamedTuple):
    single: Array  # the reference in float32
    size: Array  # in float32
    downward: Array | None  # which are negative, if the tile is lopsided
    lost: Array | None  # where the actual value is NaN or infinite, and the size is given as 0


def measure(
    tile: Tile, given: Array, actual: Array, output: Format, observe: Observer | None, statistics: bool
) -> tuple[Summary, Errors | None]:
    """Returns a tile's summary and its errors, or None if all are 0. `actual` is the flat `given` in float32.

    It works in place where it can, since memory limits the size of a tile.
    """
    expected = tile.value().reshape(-1)
    require(is_float(expected.dtype))
    count, same = actual.size, not observe and _same_bits(given, expected)
    expected = widen(actual if same else expected)
    require(math.isfinite(expected_norm := norm(expected)))
    if same:
        return Summary(count, count, expected_norm=expected_norm), None
    error, finite, lost = np.subtract(actual, expected), count, None
    if observe:
        observe(error)
    if not (error_norm := norm(error)):
        return Summary(count, count, expected_norm=expected_norm), None
    if not math.isfinite(error_norm):
        lost = ~np.isfinite(actual)
        np.copyto(error, 0, where=lost)
        finite, error_norm, expected_norm = count - int(np.count_nonzero(lost)), norm(error), norm(expected * ~lost)

    single, downward = in_float32(expected), error < 0 if tile.lopsided else None
    if not statistics:
        size = in_float32(np.abs(error, out=error), upward=True)
        return Summary(count, finite, expected_norm=expected_norm), Errors(single, size, downward, lost)

    # The errors become ulps, sizes and relative errors in turn.
    max_ulps, signed_ulp_sum, beyond_edge = _in_ulps(error, single, output)
    max_error, error_sum = float(error[error.argmax()]), float(np.add.reduce(error))
    size = in_float32(error, upward=True)
    max_relative = largest_relative(np.divide(error, expected, out=error), single)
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
        beyond_edge=beyond_edge,
    )
    return summary, Errors(single, size, downward, lost)


def require(holds: object) -> None:
    if not holds:
        raise BeyondFloat32Error


def _in_ulps(error: Array, single: Array, output: Format) -> tuple[float, float, tuple[int, ...]]:
    """Returns the largest error, the signed sum and the histogram, in ulps, and leaves magnitudes in `error`.

    An error away from 0 is positive. It counts in binades, since float32 cannot hold an ulp near 0.
    """
    binade = output.binade(single)
    signed = binade.view(np.uint32)
    signed |= single.view(np.uint32) & 0x80000000  # np.copysign takes several times as long
    signed_sum = float(np.add.reduce(np.divide(error, binade, out=error)))
    shares = np.abs(error, out=error)
    most = float(shares[shares.argmax()])
    beyond_edge = count_beyond(shares, most, output.step)
    error *= np.abs(binade, out=binade)  # exact: it is a power of two
    return most / output.step, signed_sum / output.step, beyond_edge


def _same_bits(given: Array, expected: Array) -> bool:
    bits = f"i{given.itemsize}"
    return given.dtype == expected.dtype and np.array_equal(given.view(bits), expected.view(bits))
