"""One pass over the whole output: every element against its band, tile by tile."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Element, Stats

from ..backend import Checkpoint
from ..reference.tiling import Box, Index, extent, in_parallel, widen
from .band import JUST_OVER, Band, bound_ratio, bounds
from .formats import Format, is_float
from .marks import AT_BOUND, write_marks
from .subject import ElementwiseSubject, Subject
from .summary import Summary, merge, summarise

WORST_COUNT = 8
_PICKS = 128
_LOOK_TERMS = 1 << 19  # recomputed at a time in a second look


class Tolerance(NamedTuple):
    """The classic rule: |actual - expected| <= atol + rtol |expected|."""

    rtol: float
    atol: float


@dataclass(frozen=True, eq=False)
class Scan:
    stats: Stats
    worst: tuple[Element, ...]
    marks: Array  # each element's bound ratio, in two bytes
    picks: Array  # flat offsets of some mismatches, spread over all of them
    all_zero: bool  # the reference is
    no_finite_value: bool
    zeros_would_pass: bool  # under a Tolerance
    signed_zeros: int  # zeros of the other sign, where the sign is defined


class _TileResult(NamedTuple):
    summary: Summary
    worst: list[tuple[float, Element]]
    picks: Array
    zeros_would_pass: bool
    signed_zeros: int


@dataclass(frozen=True, eq=False)
class Scanner:
    subject: Subject
    actual: Array
    checkpoint: Checkpoint
    tolerance: Tolerance | None = None
    second_looks: bool = True
    earlier: Scan | None = None  # whatever passed in that scan passes in this one

    def run(self) -> Scan:
        marks = np.zeros(self.actual.shape, np.uint16)
        tiles = in_parallel(lambda box: self._tile(box, marks), self.subject.boxes(), self.checkpoint)
        worst = sorted((pair for tile in tiles for pair in tile.worst), key=lambda pair: (-pair[0], pair[1].index))
        picks = np.concatenate([np.empty(0, np.int64), *(tile.picks for tile in tiles)])
        return Scan(
            stats=merge([tile.summary for tile in tiles]),
            worst=tuple(element for _, element in worst[:WORST_COUNT]),
            marks=marks,
            picks=picks[spread(len(picks), _PICKS)],
            all_zero=all(
                tile.summary.finite == tile.summary.count and not tile.summary.expected_norm for tile in tiles
            ),
            no_finite_value=not any(tile.summary.finite or tile.summary.mismatches for tile in tiles),
            zeros_would_pass=all(tile.zeros_would_pass for tile in tiles),
            signed_zeros=sum(tile.signed_zeros for tile in tiles),
        )

    def _tile(self, box: Box, marks: Array) -> _TileResult:
        output = self.subject.arithmetic.output
        exact_band, given = self.subject.band(box).map(np.ravel), self.actual[box]
        band, actual, error = in_float64(exact_band, given.reshape(-1))
        if self.tolerance is not None:
            ratio = _classic_ratio(band, actual, error, self.tolerance, output)
        else:
            ratio = bound_ratio(band, actual, output, error)
        looked = np.zeros(0, np.int64)
        if self.earlier is not None:
            ratio[(self.earlier.marks[box].ravel() <= AT_BOUND) & (ratio > 1)] = 1
        if self.tolerance is None and self.second_looks and ratio.max() > 1:
            looked = self._look_again(box, actual, ratio)
        summary = summarise(actual, band.value, error, ratio, output)
        if summary.max_ratio:
            write_marks(marks[box], ratio.reshape(extent(box)), bool(summary.mismatches))

        top = largest(ratio, WORST_COUNT)
        limits = self._limits(band.take(top), actual[top], error[top])
        limits = np.where(np.isin(top, looked) & np.isfinite(error[top]), np.abs(error[top]) / ratio[top], limits)
        shown = (given.flat[top] if given.dtype.kind in "iu" else actual[top]).tolist()
        places = zip(*(axis.tolist() for axis in _locate(box, top)), strict=True)
        worst = map(Element, places, shown, exact_band.value[top].tolist(), limits.tolist())
        bad = np.flatnonzero(ratio > 1) if summary.mismatches else top[:0]
        picks = np.ravel_multi_index(_locate(box, bad[spread(len(bad), _PICKS)]), self.actual.shape)
        zeros_pass = self.tolerance is not None and bool(np.all(np.abs(band.value) <= self._allowed(band.value)))
        signed_zeros = _signed_zeros(actual, band.value) if isinstance(self.subject, ElementwiseSubject) else 0
        return _TileResult(summary, list(zip(ratio[top].tolist(), worst, strict=True)), picks, zeros_pass, signed_zeros)

    def _allowed(self, expected: Array) -> Array:
        assert self.tolerance is not None
        return np.asarray(self.tolerance.atol + self.tolerance.rtol * np.abs(expected))

    def _limits(self, band: Band, actual: Array, error: Array) -> Array:
        if self.tolerance is not None:
            limits = self._allowed(band.value)
        else:
            below, above = bounds(band, np.where(np.isnan(actual), np.inf, actual), self.subject.arithmetic.output)
            limits = np.where(error < 0, below, above) * is_float(self.actual.dtype)
        return np.where(np.isfinite(band.value), limits, 0)

    def _look_again(self, box: Box, actual: Array, ratio: Array) -> Array:
        """Lowers the ratios of the suspects that a second look acquits, and returns their offsets in the tile.

        A pass needs every suspect acquitted. Once the tile is known to fail, the rest only get a look while most
        of those before them were innocent.
        """
        batch, acquitted = largest(ratio, 4), [np.zeros(0, np.int64)]
        batch, waiting = batch[ratio[batch] > 1], None
        most, convictions = max(_LOOK_TERMS // max(self.subject.term_count, 1), 1), 0
        while batch.size:
            self.checkpoint()
            closer = self.subject.second_look(_locate(box, batch), actual[batch])
            if closer is None:
                break
            innocent = closer <= 1
            ratio[batch[innocent]] = closer[innocent]
            acquitted.append(batch[innocent])
            convictions += int(np.count_nonzero(~innocent))
            if not innocent.any() and (waiting is not None or np.count_nonzero(ratio > 1) > 64):
                break
            if convictions > 64:
                break
            if waiting is None:
                waiting = np.setdiff1d(np.flatnonzero(ratio > 1), batch, assume_unique=True)
            size = min(8 * len(batch), most)
            batch, waiting = waiting[:size], waiting[size:]
        return np.concatenate(acquitted)


def in_float64(band: Band, actual: Array) -> tuple[Band, Array, Array]:
    """The band, the actual values and their errors. Integers beyond 2^53 that differ still get an error."""
    if is_float(band.value.dtype):
        actual = widen(actual)
        return band, actual, actual - band.value
    expected, wide = widen(band.value), widen(actual)
    error = wide - expected
    if actual.dtype.kind in "iu":
        close = (np.abs(error) < 2.0**32) & (actual != band.value)
        error[close] = actual[close].astype(np.int64) - band.value[close]
    return Band.exactly(expected), wide, error


def largest(values: Array, count: int) -> Array:
    """The offsets of the largest few of a flat array, in no order."""
    if values.size <= count:
        return np.arange(values.size)
    block = math.isqrt(values.size)
    if block <= 4 * count:
        return np.argpartition(-values, count)[:count]
    starts = np.arange(0, values.size, block)
    best = np.sort(starts[np.argsort(-np.maximum.reduceat(values, starts), kind="stable")[:count]])
    offsets = (best[:, None] + np.arange(block)).ravel()
    offsets = offsets[offsets < values.size]
    return np.asarray(offsets[np.argpartition(-values[offsets], count)[:count]])


def spread(size: int, count: int) -> Array:
    """Up to `count` distinct positions in range(size), scattered so that no stride of the data lines up with them."""
    if size <= count:
        return np.arange(size)
    edges = np.arange(count + 1) * size // count
    return np.asarray(edges[:-1] + (np.arange(count) ** 2 * 0.6180339887 % 1 * np.diff(edges)).astype(np.int64))


def _signed_zeros(actual: Array, expected: Array) -> int:
    differs = np.signbit(actual) != np.signbit(expected)
    return int(np.count_nonzero(differs & (actual == 0) & (expected == 0))) if differs.any() else 0


def _locate(box: Box, offsets: Array) -> Index:
    return tuple(within + part.start for within, part in zip(np.unravel_index(offsets, extent(box)), box, strict=True))


def _classic_ratio(band: Band, actual: Array, error: Array, tolerance: Tolerance, output: Format) -> Array:
    allowed = tolerance.atol + tolerance.rtol * np.abs(band.value)
    ratio = np.where(error == 0, 0, np.abs(error) / allowed)
    ratio[(ratio <= 1) & (np.abs(error) > allowed)] = JUST_OVER
    special = ~(np.isfinite(actual) & np.isfinite(band.value))
    if special.any():
        ratio[special] = bound_ratio(Band.exactly(band.value[special]), actual[special], output)
    return ratio
