"""Compares a large tile mostly in float32, which moves half the memory that float64 does.

Errors and their sums are in float64. Bounds and ratios are good to six digits, which cannot settle an element at the
very edge of its bound: that goes to the float64 rule. So does a whole tile whose figures are beyond float32's range.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import FLOAT64, Array

from ..arrays.halves import computable
from ..arrays.tiling import widen
from ..families.tile import ExactTile, IntervalTile, Margins, Tile
from ..numerics.formats import Format, format_of, is_float
from ..numerics.interval import bound_ratio
from .measure import Observer, measure, require
from .summary import Summary, norm

SMALLEST_TILE = 3 << 13  # below this, starting NumPy's calls costs more than their work
_EDGE = 1 - 2.0**-18, 1.002  # of the ratios that bound_ratio must decide
_UNDERFLOW_RISK = 2.0**-100  # in float32, a figure below this may have lost its digits


class Comparison(NamedTuple):
    """Holds the result of comparing one tile. Its arrays are flat."""

    actual: Array
    ratio: Array  # in float64
    summary: Summary  # with no mismatches counted yet


def first_pass(
    tile: Tile, given: Array, output: Format, observe: Observer | None = None, statistics: bool = True
) -> Comparison | None:
    """Compares a tile, or returns None if that takes float64. `observe` is shown the errors, perhaps even then."""
    if given.size < SMALLEST_TILE or not is_float(given.dtype) or given.itemsize > 4 or output.bits > 24:
        return None
    try:
        return _compare(tile, given.reshape(-1), output, observe, statistics)
    except FloatingPointError:
        return None


def _compare(tile: Tile, given: Array, output: Format, observe: Observer | None, statistics: bool) -> Comparison:
    actual = computable(given)
    summary, errors = measure(tile, given, actual, output, observe, statistics)
    summary = replace(summary, bounded_norm=summary.expected_norm)
    if errors is None:
        summary = replace(summary, bound_norm=_norm_of_bounds(tile, actual, output))
        return Comparison(actual, np.broadcast_to(0.0, actual.size), summary)
    size, lost = errors.size, errors.lost
    with np.errstate(over="raise"):
        margins = _finite_margins(tile, errors.single)
        require(lost is None or (not margins.nan and margins.magnitude.max() < output.largest))
        bound = _bound(margins, actual, size, errors.downward, output)
    exact, forks = margins.above is None, margins.forks
    del errors, margins
    summary = replace(summary, bound_norm=norm(bound if lost is None else bound[~lost]))

    ratio = np.divide(size, bound, out=bound if bound.dtype == FLOAT64 else np.empty(size.shape))
    del size, bound
    require(math.isfinite(peak := float(ratio[ratio.argmax()])))
    if peak > _EDGE[0] and (offsets := np.flatnonzero(_at_edge(ratio, peak, given, output, exact))).size:
        require(offsets.size <= ratio.size // 8)
        ratio[offsets] = bound_ratio(tile.keep(offsets)(), widen(actual[offsets]), output)
        peak = float(ratio.max())
    if lost is not None:
        np.copyto(ratio, peak := np.inf, where=lost)
    require(peak <= 1 or not forks)
    return Comparison(actual, ratio, replace(summary, max_ratio=peak))


def _finite_margins(tile: Tile, single: Array) -> Margins:
    """Returns the margins if they are finite. Only the float64 rule knows what an infinite end admits."""
    margins = tile.margins(single)
    require(margins.above is None or math.isfinite(margins.magnitude.max()))
    return margins


def _norm_of_bounds(tile: Tile, actual: Array, output: Format) -> float:
    """Returns the norm of the bounds of a tile that has no error."""
    if isinstance(tile, ExactTile | IntervalTile) and not tile.lopsided:
        return norm(output.binade(actual)) * output.step / 2
    with np.errstate(over="raise"):
        margins = _finite_margins(tile, actual.copy())
        return norm(_bound(margins, actual, np.zeros(1, actual.dtype), None, output))


def _at_edge(ratio: Array, peak: float, given: Array, output: Format, exact: bool) -> Array:
    """Marks the ratios that the float64 rule must decide. An exact interval's ties pass here if they went to even."""
    if not exact or format_of(given.dtype) != output:
        return np.asarray((ratio > _EDGE[0]) & (ratio <= _EDGE[1]))
    odd_ties = (ratio == 1) & (given.view(f"u{given.itemsize}") & 1).astype(bool)
    return np.asarray(odd_ties if peak <= 1 else odd_ties | ((ratio > 1) & (ratio <= _EDGE[1])))


def _bound(margins: Margins, actual: Array, size: Array, downward: Array | None, output: Format) -> Array:
    """Returns each element's bound, on the side where its error lies. It overwrites the margins."""
    magnitude, below, margin, *_ = margins
    if margin is not None and below is not None and downward is not None:
        margin *= ~downward
        margin += np.multiply(below, downward, out=below)
    # This follows interval.own_rounding, but float32 cannot hold an ulp near 0.
    bound, half = output.binade(np.minimum(magnitude, np.abs(actual), out=magnitude)), output.step / 2
    if output.smallest_normal * half >= _UNDERFLOW_RISK or float(bound.min()) * half >= _UNDERFLOW_RISK:
        bound *= half
    else:
        require(not ((size < _UNDERFLOW_RISK) & (size > 0)).any())
        require(margin is None or not ((margin < _UNDERFLOW_RISK) & (margin > 0) & (size > 0)).any())
        bound = np.multiply(bound, half, dtype=FLOAT64)
    if margin is not None:
        bound += margin
    return bound
