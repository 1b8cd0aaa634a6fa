"""One pass over the whole output: every element against its band, tile by tile."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import Array, DType
from kernelproof._report import Element, ErrorMap, Stats

from ..backend import Checkpoint
from ..reference.tiling import Box, extent, in_parallel, tile_size, widen
from .band import JUST_OVER, Band, bound_ratio, bounds
from .elementwise import ElementwiseSubject
from .formats import Format, is_float
from .marks import AT_BOUND, write_marks
from .picking import largest, locate, spread
from .second_look import acquit
from .subject import Subject
from .summary import Summary, merge, summarise
from .sums import SumSubject

WORST_COUNT = 8
PICKS = 128
_WORKING_MEMORY = 480 << 20  # for all threads together, plus as much as the output takes
_BYTES_PER_ELEMENT = 128  # that a thread holds for its tile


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
    error_map: ErrorMap | None = None  # if it was drawn during the scan


class _Worst(NamedTuple):
    box: Box
    offsets: Array  # in the box
    ratio: Array
    band: Band
    actual: Array
    acquitted: Array  # offsets that passed only a second look, and so have a wider bound than the band's


class _TileResult(NamedTuple):
    summary: Summary
    worst: _Worst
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
    observe: Callable[[Box, Array], None] | None = None  # is shown each tile's errors

    def run(self) -> Scan:
        self.subject.prepare()
        marks = np.zeros(self.actual.shape, np.uint16)
        per_worker = _BYTES_PER_ELEMENT * tile_size(self.actual.size * self.subject.term_count)
        workers = (_WORKING_MEMORY + self.actual.nbytes) // per_worker
        tiles = in_parallel(lambda box: self._tile(box, marks), self.subject.boxes(), self.checkpoint, workers)
        picks = np.concatenate([np.empty(0, np.int64), *(tile.picks for tile in tiles)])
        return Scan(
            stats=merge([tile.summary for tile in tiles]),
            worst=self._worst(tiles),
            marks=marks,
            picks=picks[spread(len(picks), PICKS)],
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
        if self.observe is not None:
            self.observe(box, error)
        if self.tolerance is not None:
            ratio = classic_ratio(band, actual, error, self.tolerance, output)
        else:
            ratio = bound_ratio(band, actual, output, error)
        looked = np.zeros(0, np.int64)
        if self.earlier is not None:
            ratio[(self.earlier.marks[box].ravel() <= AT_BOUND) & (ratio > 1)] = 1
        if self.tolerance is None and self.second_looks and isinstance(self.subject, SumSubject) and ratio.max() > 1:
            looked = acquit(self.subject, box, actual, ratio, self.checkpoint)
        summary = summarise(actual, band.value, error, ratio, output)
        if summary.max_ratio:
            write_marks(marks[box], ratio.reshape(extent(box)), bool(summary.mismatches))

        top = largest(ratio, WORST_COUNT) if summary.max_ratio else np.arange(min(ratio.size, WORST_COUNT))
        stored = given.flat[top] if given.dtype.kind in "iu" else actual[top]
        worst = _Worst(box, top, ratio[top], exact_band.take(top), stored, looked)
        picks = top[:0]
        if summary.mismatches:
            bad = np.flatnonzero(ratio > 1)
            picks = np.ravel_multi_index(locate(box, bad[spread(len(bad), PICKS)]), self.actual.shape)
        zeros_pass = self.tolerance is not None and bool(np.all(np.abs(band.value) <= self._allowed(band.value)))
        signed_zeros = _signed_zeros(actual, band.value) if isinstance(self.subject, ElementwiseSubject) else 0
        return _TileResult(summary, worst, picks, zeros_pass, signed_zeros)

    def _worst(self, tiles: list[_TileResult]) -> tuple[Element, ...]:
        found: list[tuple[float, Element]] = []
        for tile in sorted(tiles, key=lambda tile: -tile.summary.max_ratio)[:WORST_COUNT]:
            box, offsets, ratio, exact_band, stored, acquitted = tile.worst
            band, actual, error = in_float64(exact_band, stored)
            relaxed = np.isin(offsets, acquitted) & np.isfinite(error) & (ratio > 0)
            usual = limits(band, actual, error, self.subject.arithmetic.output, self.tolerance, stored.dtype)
            shown = np.where(relaxed, np.abs(error) / ratio, usual)
            places = map(tuple, np.transpose(locate(box, offsets)).tolist())
            found += zip(
                ratio, map(Element, places, stored.tolist(), exact_band.value.tolist(), shown.tolist()), strict=True
            )
        return tuple(element for _, element in sorted(found, key=lambda pair: (-pair[0], pair[1].index))[:WORST_COUNT])

    def _allowed(self, expected: Array) -> Array:
        assert self.tolerance is not None
        return np.asarray(self.tolerance.atol + self.tolerance.rtol * np.abs(expected))


def limits(band: Band, actual: Array, error: Array, output: Format, tolerance: Tolerance | None, dtype: DType) -> Array:
    """The bound on each error, on the side where it lies. `dtype` is that of the stored values."""
    if tolerance is not None:
        allowed = tolerance.atol + tolerance.rtol * np.abs(band.value)
    else:
        below, above = bounds(band, np.where(np.isnan(actual), np.inf, actual), output)
        allowed = np.where(error < 0, below, above) * is_float(dtype)
    return np.where(np.isfinite(band.value), allowed, 0)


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


def _signed_zeros(actual: Array, expected: Array) -> int:
    differs = np.signbit(actual) != np.signbit(expected)
    return int(np.count_nonzero(differs & (actual == 0) & (expected == 0))) if differs.any() else 0


def classic_ratio(band: Band, actual: Array, error: Array, tolerance: Tolerance, output: Format) -> Array:
    allowed = tolerance.atol + tolerance.rtol * np.abs(band.value)
    ratio = np.where(error == 0, 0, np.abs(error) / allowed)
    ratio[(ratio <= 1) & (np.abs(error) > allowed)] = JUST_OVER
    special = ~(np.isfinite(actual) & np.isfinite(band.value))
    if special.any():
        ratio[special] = bound_ratio(Band.exactly(band.value[special]), actual[special], output)
    return ratio
