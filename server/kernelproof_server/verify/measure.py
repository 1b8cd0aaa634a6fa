"""The statistics of a large tile, exact, and its errors in float32 for the first pass."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import FLOAT64, Array

from ..reference.tiling import widen
from .formats import Format, is_float
from .summary import Summary, count_beyond, largest_relative, norm
from .tile import Tile, in_float32

Observer = Callable[[Array], None]

FAINT = 2.0**-100  # in float32, a divisor below this has lost its digits


class BeyondFloat32Error(FloatingPointError):
    """The tile must be compared in float64."""


class Measured(NamedTuple):
    summary: Summary
    expected: Array  # in float32, if there is any error
    size: Array | None = None  # of each error, in float32; None if all are 0
    downward: Array | None = None  # which errors are negative, if the tile is lopsided
    lost: Array | None = None  # where the actual value is NaN or infinite, and the size is given as 0


def measure(tile: Tile, given: Array, actual: Array, output: Format, observe: Observer | None) -> Measured:
    """`actual` is the flat `given` in float32. Arrays are let go early: the tile's size rests on its peak of memory."""
    expected = tile.value().reshape(-1)
    require(is_float(expected.dtype))
    count, same = actual.size, not observe and _same_bits(given, expected)
    expected = widen(actual if same else expected)
    require(math.isfinite(expected_norm := norm(expected)))
    if same:
        return Measured(Summary(count, count, expected_norm=expected_norm), expected)
    error, finite, lost = np.subtract(actual, expected), count, None
    if observe:
        observe(error)
    if not (error_norm := norm(error)):
        return Measured(Summary(count, count, expected_norm=expected_norm), expected)
    if not math.isfinite(error_norm):
        lost = ~np.isfinite(actual)
        np.copyto(error, 0, where=lost)
        finite, error_norm, expected_norm = count - int(np.count_nonzero(lost)), norm(error), norm(expected * ~lost)

    single, room = in_float32(expected), error / expected
    del expected
    max_relative = largest_relative(room, single)
    max_error, error_sum = float(np.abs(error, out=room)[room.argmax()]), float(np.add.reduce(room))
    size, downward = in_float32(room, upward=True), error < 0 if tile.lopsided else None
    del room
    max_ulps, signed_ulp_sum, beyond_edge = _in_ulps(error, size, single, output)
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
    return Measured(summary, single, size, downward, lost)


def require(holds: object) -> None:
    if not holds:
        raise BeyondFloat32Error


def too_faint(divisors: Array, size: Array, output: Format) -> bool:
    """Whether float32 cannot divide the errors by these. Around 0, only float16's spacing is large enough."""
    return bool(output.smallest_normal < FAINT and divisors.min() < FAINT and ((divisors < FAINT) & (size > 0)).any())


def _in_ulps(error: Array, size: Array, single: Array, output: Format) -> tuple[float, float, tuple[int, ...]]:
    """The largest error, the sum of those away from 0 less those toward it, and the histogram. Overwrites `error`."""
    if too_faint(spacing := output.ulp(single), size, output):
        spacing = output.ulp(single := single.astype(FLOAT64))
    bits = np.dtype(f"i{single.itemsize}")
    signed = single.view(bits) & -(1 << 8 * bits.itemsize - 1)  # np.copysign is slow
    signed |= spacing.view(bits)
    outward = np.divide(error, signed.view(single.dtype), out=error)
    ulps = np.divide(size, spacing, out=spacing)
    require(math.isfinite(ulps[worst := ulps.argmax()]))
    return float(abs(outward[worst])), float(np.add.reduce(outward)), count_beyond(size, ulps, ulps[worst])


def _same_bits(given: Array, expected: Array) -> bool:
    bits = f"i{given.itemsize}"
    return given.dtype == expected.dtype and np.array_equal(given.view(bits), expected.view(bits))
