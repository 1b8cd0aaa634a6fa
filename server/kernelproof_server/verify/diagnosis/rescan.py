"""Scans an output again under a cheaper arithmetic, and holds it to the noise that it shows itself.

Such an arithmetic's bound is a ceiling, since its noise depends on the kernel. Beneath the ceiling, a part of the
output still fails if its errors stand well above all the others, both as they are and as shares of their bounds.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Element

from ...reference.tiling import Box
from ...reference.windows import channels_first, in_layout
from ..marks import AT_BOUND, ratios_of, write_marks
from ..picking import spread
from ..quantiles import distinct
from ..replays import is_replayed
from ..scan import PICKS, Scan, Scanner
from .failure import Failure
from .tiles import has_few_channels

_FEWEST_OTHERS = 24
_RUNS = (1024, 32)  # the output's memory is cut into this many runs
_OCTAVE = 16  # marks are logarithms
_SOLID_GAP = 21  # by which much of a row, channel or run must stand above the rest: 2.5 times


class _Noise(NamedTuple):
    """In marks."""

    lone_gap: int  # by which a few elements must stand above the rest
    least: int  # the rest count as erring at least this much, for data on which most sums are exact


_HALF_SUMS = _Noise(28, AT_BOUND - 3 * _OCTAVE)
_FAST_MATH = _Noise(32, AT_BOUND - 8 * _OCTAVE)
_TRANSFORM = _Noise(42, AT_BOUND - 8 * _OCTAVE)
_TRANSFORM_OF_FEW_CHANNELS = _Noise(52, _TRANSFORM.least)


def rescan(failure: Failure) -> Scan:
    scanner = Scanner(failure.subject, failure.actual, failure.checkpoint, earlier=failure.scan)
    if (noise := _noise_of(failure)) is None:
        return scanner.run()
    errors = np.zeros(failure.actual.shape, np.uint16)

    def keep(box: Box, error: Array) -> None:
        write_marks(errors[box], np.nan_to_num(np.abs(error, dtype=float), False, posinf=0))

    scan = replace(scanner, observe=keep).run()
    if scan.stats.mismatches:
        return scan
    for tighter in _tighter_scans(failure, scan, errors, noise):
        if tighter.stats.mismatches and not is_replayed(failure.subject, failure.actual, tighter.picks):
            return tighter
    return scan


def _tighter_scans(failure: Failure, scan: Scan, errors: Array, noise: _Noise) -> Iterator[Scan]:
    """In which whatever stands out is a mismatch."""
    if failure.subject.arithmetic.transform and (lone := _lone(failure, errors)):
        yield _with_mismatches(scan, failure.scan, lone)
    # On constant data a whole row or channel shares one rounding, and a few such draws show no level.
    if distinct(failure.sample.error) >= min(_FEWEST_OTHERS, len(failure.sample.error) / 2):
        limit = min(_limits(scan.marks, errors, failure.mismatched, noise), default=None)
        if limit is not None:
            yield _tightened(scan, limit, failure.mismatched)


def _noise_of(failure: Failure) -> _Noise | None:
    """None for an arithmetic whose bound is no ceiling, but exact."""
    arithmetic = failure.subject.arithmetic
    if arithmetic.transform:
        return _TRANSFORM_OF_FEW_CHANNELS if has_few_channels(failure.signature.geometry) else _TRANSFORM
    return _HALF_SUMS if arithmetic.half_accumulate else _FAST_MATH if arithmetic.fast_math else None


def _lone(failure: Failure, errors: Array) -> list[Element]:
    """The worst mismatches that err far more than their neighbours, with which a transform would share the error."""
    geometry, lone = failure.signature.geometry, []
    for element in failure.scan.worst[: failure.scan.stats.mismatches]:
        batch, *rest = channels_first(geometry, element.index)
        near = in_layout(geometry, (slice(batch, batch + 1), *(slice(max(at - 3, 0), at + 4) for at in rest)))
        others = np.sort(errors[near], axis=None)[:-1]
        if np.count_nonzero(others) >= _FEWEST_OTHERS and errors[element.index] > int(others[-1]) + 4 * _OCTAVE:
            lone.append(element)
    return lone


def _with_mismatches(scan: Scan, strict: Scan, elements: list[Element]) -> Scan:
    """With those elements held to their bounds in the strict scan."""
    index, places = tuple(np.transpose([element.index for element in elements])), {one.index for one in elements}
    marks = scan.marks.copy()
    marks[index] = strict.marks[index]
    ratio = max(abs(element.actual - element.expected) / np.float64(element.bound) for element in elements)
    stats = replace(scan.stats, mismatches=len(elements), max_bound_ratio=float(ratio))
    worst = (*elements, *(other for other in scan.worst if other.index not in places))[: len(scan.worst)]
    return replace(scan, stats=stats, worst=worst, marks=marks, picks=np.ravel_multi_index(index, marks.shape))


def _limits(ratios: Array, errors: Array, suspects: Array, noise: _Noise) -> Iterator[int]:
    """Marks that part whatever stands out from the noise."""
    erring = np.count_nonzero(errors)
    for ratio_peaks, error_peaks in zip(_peaks(ratios), _peaks(errors), strict=True):
        order, parts = np.argsort(ratio_peaks, kind="stable")[::-1], np.count_nonzero(error_peaks)
        ratio, error = np.maximum(ratio_peaks[order], noise.least).astype(int), error_peaks[order].astype(int)
        # For each count of parts that may stand out: the middle one of them, against the worst of the rest.
        counts = np.arange(1, (parts + 1) // 2 + 1)
        counts = counts[erring * (parts - counts) >= _FEWEST_OTHERS * parts]
        middles, others = (counts - 1) // 2, np.maximum.accumulate(error[::-1])[::-1][counts]
        gaps = np.minimum(ratio[middles] - ratio[counts], np.maximum.accumulate(error)[middles] - others)
        if not gaps.size or gaps.max() < _SOLID_GAP:
            continue
        best, size = gaps.argmax(), ratios.size / len(order)
        above = suspects[(ratios > ratio[counts[best]]) & (errors > others[best])]
        solid = size >= 8 and above.size >= size * counts[best] / 4
        own_roundings = 2 * np.count_nonzero(above) <= above.size  # of the output
        if (solid or gaps[best] >= noise.lone_gap) and not own_roundings:
            yield int(ratio[counts[best]]) + _OCTAVE // 2


def _peaks(marks: Array) -> Iterator[Array]:
    """The largest mark of each part, for each way of cutting the output up: into runs, and along each axis."""
    runs = marks.reshape(-1)
    for count in _RUNS:
        runs = np.maximum.reduceat(runs, np.arange(0, runs.size, -(-runs.size // count)))
        yield runs
    rest = marks
    for _ in range(marks.ndim if marks.ndim > 1 else 0):
        yield rest.reshape(len(rest), -1).max(axis=1)
        rest = rest.max(axis=0)


def _tightened(scan: Scan, limit: int, suspects: Array) -> Scan:
    """With every bound cut down so that a ratio marked `limit` becomes 1."""
    share = float(ratios_of(np.array(limit)))
    marks = np.where(scan.marks > 0, scan.marks + np.uint16(AT_BOUND - limit), 0).astype(np.uint16)
    marks[~suspects] = np.minimum(marks[~suspects], AT_BOUND)
    offsets = np.flatnonzero(marks > AT_BOUND)
    if not offsets.size:
        return scan
    stats = replace(scan.stats, mismatches=offsets.size, max_bound_ratio=scan.stats.max_bound_ratio / share)
    worst = tuple(replace(element, bound=element.bound * share) for element in scan.worst)
    return replace(scan, stats=stats, worst=worst, marks=marks, picks=offsets[spread(offsets.size, PICKS)])
