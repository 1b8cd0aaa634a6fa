"""Scans the whole output, tile by tile, and holds every element to its interval."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from threading import Semaphore
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import Array, DType
from kernelproof._report import Element, ErrorMap, Stats

from ..arrays.picking import largest, locate, spread, spread_over
from ..arrays.tiling import TILE, Box, extent, in_parallel, split, widen, within
from ..families.expectation import Expectation
from ..families.sum import SumExpectation
from ..families.tile import IntervalTile, Tile
from ..numerics.formats import Format, is_float
from ..numerics.interval import JUST_OVER, Interval, bound_ratio, bounds, unlimited
from ..numerics.sums import Sums
from .first_pass import Comparison, first_pass
from .plan import plan_scan
from .ratio_codes import AT_BOUND, encode_ratios
from .recheck import Rechecks, recheck
from .summary import Summary, merge, summarise, with_bounds, with_mismatches
from .worst import WORST_COUNT, Ranking, Suspects

PICKS = 128


class Tolerance(NamedTuple):
    """Applies the classic rule, |actual - expected| <= atol + rtol |expected|."""

    rtol: float
    atol: float

    def allowed(self, expected: Array) -> Array:
        allowed: Array = self.atol + self.rtol * np.abs(expected)
        return allowed

    def admits_zero(self, expected: Array) -> Array:
        admitted: Array = np.abs(expected) <= self.allowed(expected)
        return admitted


@dataclass(frozen=True, eq=False)
class Scan:
    stats: Stats
    worst: tuple[Element, ...]
    codes: Array  # each element's bound ratio, in two bytes
    picks: Array  # flat offsets of some mismatches, spread over all of them
    all_zero: bool  # The reference is all zeros.
    no_finite_value: bool
    zeros_would_pass: bool  # under a Tolerance
    signed_zeros: int  # zeros of the other sign, where the sign is defined
    unlimited: int  # elements whose bound admits finite values of any size
    error_map: ErrorMap | None = None  # if it was drawn during the scan
    sampled: tuple[Array, Sums] | None = None  # the values and the sums that the sampled tests take, if it kept those


class _TileResult(NamedTuple):
    summary: Summary
    picks: Array
    zeros_would_pass: bool
    signed_zeros: int


class _Shared(NamedTuple):
    """Holds what the tiles of one scan share."""

    codes: Array
    worst: Ranking
    rechecks: Rechecks
    comparing: Semaphore


@dataclass(frozen=True, eq=False)
class Scanner:
    expectation: Expectation
    actual: Array
    tolerance: Tolerance | None = None
    rechecks: bool = True
    earlier: Scan | None = None  # whatever passed in that scan passes in this one, and its errors' figures stand
    observe: Callable[[Box, Array], None] | None = None  # is shown each tile's errors

    def run(self) -> Scan:
        self.expectation.prepare()
        codes = np.zeros(self.actual.shape, np.uint16)
        boxes, workers, comparing = plan_scan(self.expectation, self.actual.nbytes - codes.nbytes)
        shared = _Shared(codes, Ranking(), Rechecks(), Semaphore(comparing))
        by_box = in_parallel(lambda box: self._scan_tile(box, shared), boxes, workers)
        tiles = [tile for parts in by_box for tile in parts]
        picks = np.concatenate([np.empty(0, np.int64), *(tile.picks for tile in tiles)])
        scan = Scan(
            stats=merge([tile.summary for tile in tiles]),
            worst=self._worst(shared.worst),
            codes=shared.codes,
            picks=picks[spread(len(picks), PICKS)],
            all_zero=all(
                tile.summary.finite == tile.summary.count and not tile.summary.expected_norm for tile in tiles
            ),
            no_finite_value=not any(tile.summary.finite or tile.summary.mismatches for tile in tiles),
            zeros_would_pass=all(tile.zeros_would_pass for tile in tiles),
            signed_zeros=sum(tile.signed_zeros for tile in tiles),
            unlimited=sum(tile.summary.unlimited for tile in tiles),
        )
        return scan if self.earlier is None else _with_bounds_of(self.earlier, scan)

    def _scan_tile(self, box: Box, shared: _Shared) -> list[_TileResult]:
        tile = self.expectation.tile(box)
        with shared.comparing:
            results = self._compare(box, tile, shared)
        if self.earlier is None and any(result.summary.mismatches for result in results):
            self.expectation.keep_for_rescan(tile)
        return results

    def _compare(self, box: Box, tile: Tile, shared: _Shared) -> list[_TileResult]:
        shape, output = extent(box), self.expectation.arithmetic.output
        observe = self.observe and partial(self.observe, box)
        if self.tolerance is None and (quick := first_pass(tile, self.actual[box], output, observe, not self.earlier)):
            return [self._recheck_and_record(box, tile, quick, shared)]
        # The tile is compared in parts, since float64 takes more memory.
        parts = split(shape, max(math.prod(shape) // (1 if isinstance(tile, IntervalTile) else 4), TILE))
        return [self._compare_in_float64(within(box, part), tile.interval(part), shared) for part in parts]

    def _compare_in_float64(self, box: Box, exact_interval: Interval, shared: _Shared) -> _TileResult:
        output = self.expectation.arithmetic.output
        interval, actual, error = in_float64(exact_interval.map(np.ravel), self.actual[box].reshape(-1))
        if self.observe is not None:
            self.observe(box, error)
        ratio = ratios(interval, actual, error, output, self.tolerance)
        bound = limits(interval, actual, error, output, self.tolerance, self.actual.dtype)
        endless = unlimited(interval, output) if self.tolerance is None and not interval.exact else np.zeros(1, bool)
        summary = with_bounds(
            summarise(actual, interval.value, error, ratio, output), actual, interval.value, bound, endless
        )
        return self._recheck_and_record(box, IntervalTile(exact_interval), Comparison(actual, ratio, summary), shared)

    def _recheck_and_record(self, box: Box, tile: Tile, comparison: Comparison, shared: _Shared) -> _TileResult:
        actual, ratio, summary = comparison
        cleared = picks = np.zeros(0, np.int64)
        if summary.max_ratio > 1 and self.earlier is not None:
            ratio[(self.earlier.codes[box].ravel() <= AT_BOUND) & (ratio > 1)] = 1
            summary = replace(summary, max_ratio=float(ratio.max()))
        rechecks = self.tolerance is None and self.rechecks
        if summary.max_ratio > 1 and rechecks and isinstance(self.expectation, SumExpectation):
            cleared = recheck(self.expectation, box, widen(actual), ratio, shared.rechecks)
            summary = replace(summary, max_ratio=float(ratio.max())) if cleared.size else summary
        bad = ratio > 1 if summary.max_ratio > 1 else None
        if bad is not None:
            summary = with_mismatches(summary, bad, actual, tile.value)
            chosen = spread_over(bad, summary.mismatches, PICKS)
            picks = np.ravel_multi_index(locate(box, chosen), self.actual.shape)
        if summary.max_ratio:
            encode_ratios(shared.codes[box], ratio, bad)
        if shared.worst.has_room(box, summary.max_ratio):
            top = largest(ratio, WORST_COUNT) if summary.max_ratio else np.arange(min(ratio.size, WORST_COUNT))
            stored = self.actual[box].flat[top] if self.actual.dtype.kind in "iu" else widen(actual[top])
            shared.worst.add(Suspects(box, top, ratio[top], tile.keep(top), stored, cleared))
        zeros_pass = self.tolerance is not None and bool(self.tolerance.admits_zero(widen(tile.value())).all())
        signs_matter = self.expectation.signed_zeros and self.earlier is None
        signed_zeros = _signed_zeros(actual, tile.value().ravel()) if signs_matter else 0
        return _TileResult(summary, picks, zeros_pass, signed_zeros)

    def _worst(self, ranking: Ranking) -> tuple[Element, ...]:
        ranked = ranking.ranked()
        elements = {key: self._elements(tile) for key, tile in {id(tile): tile for tile, _ in ranked}.items()}
        return tuple(elements[id(tile)][position] for tile, position in ranked)

    def _elements(self, suspects: Suspects) -> list[Element]:
        box, offsets, ratio, expected, stored, cleared = suspects
        interval, actual, error = in_float64(exact_interval := expected(), stored)
        shown = limits(interval, actual, error, self.expectation.arithmetic.output, self.tolerance, stored.dtype)
        if cleared.size:
            relaxed = np.isin(offsets, cleared) & np.isfinite(error) & (ratio > 0)
            shown = np.where(relaxed, np.abs(error) / ratio, shown)
        places = map(tuple, np.transpose(locate(box, offsets)).tolist())
        return list(map(Element, places, stored.tolist(), exact_interval.value.tolist(), shown.tolist()))


def _with_bounds_of(first: Scan, again: Scan) -> Scan:
    """Returns the first scan with the second's bounds and mismatches. Errors do not depend on the arithmetic."""
    counts = ("mismatches", "nan_mismatches", "inf_mismatches", "max_bound_ratio", "resolution")
    stats = replace(first.stats, **{name: getattr(again.stats, name) for name in counts})
    return replace(
        first,
        stats=stats,
        codes=again.codes,
        worst=again.worst,
        picks=again.picks,
        unlimited=again.unlimited,
        error_map=None,
    )


def ratios(interval: Interval, actual: Array, error: Array, output: Format, tolerance: Tolerance | None) -> Array:
    """Returns each error divided by its bound."""
    if tolerance is None:
        return bound_ratio(interval, actual, output, error)
    return classic_ratio(interval, actual, error, tolerance, output)


def limits(
    interval: Interval, actual: Array, error: Array, output: Format, tolerance: Tolerance | None, dtype: DType
) -> Array:
    """Returns the bound on each error, on the side where it lies. `dtype` is that of the stored values."""
    if tolerance is not None:
        allowed = tolerance.allowed(interval.value)
    else:
        below, above = bounds(interval, np.where(np.isnan(actual), np.inf, actual), output)
        allowed = np.where(error < 0, below, above) * (is_float(dtype) or not interval.exact)
    return np.where(np.isfinite(interval.value), allowed, 0)


def in_float64(interval: Interval, actual: Array) -> tuple[Interval, Array, Array]:
    """Returns the interval, the values and their errors in float64. Integers beyond 2^53 that differ still err."""
    if is_float(interval.value.dtype):
        actual = widen(actual)
        return interval, actual, actual - interval.value
    expected, wide = widen(interval.value), widen(actual)
    error = wide - expected
    if actual.dtype.kind in "iu":
        close = (np.abs(error) < 2.0**32) & (actual != interval.value)
        error[close] = actual[close].astype(np.int64) - interval.value[close]
    return Interval.exactly(expected), wide, error


def _signed_zeros(actual: Array, expected: Array) -> int:
    differs = np.signbit(actual) != np.signbit(expected)
    if not differs.any() or not (differs := differs & (actual == 0)).any():
        return 0
    return int(np.count_nonzero(differs & (expected == 0)))


def classic_ratio(interval: Interval, actual: Array, error: Array, tolerance: Tolerance, output: Format) -> Array:
    allowed = tolerance.allowed(interval.value)
    ratio = np.where(error == 0, 0, np.abs(error) / allowed)
    ratio[(ratio <= 1) & (np.abs(error) > allowed)] = JUST_OVER
    special = ~(np.isfinite(actual) & np.isfinite(interval.value))
    if special.any():
        ratio[special] = bound_ratio(Interval.exactly(interval.value[special]), actual[special], output)
    return ratio
