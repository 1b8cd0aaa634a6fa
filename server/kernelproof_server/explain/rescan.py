"""Scans an output again under a cheaper arithmetic, and holds it to the noise that it shows itself.

Such an arithmetic's bound is a ceiling, since its noise depends on the kernel. Beneath the ceiling, a part of the
output still fails if its errors stand well above all the others, both as they are and as shares of their bounds.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Element

from ..arrays.picking import spread
from ..arrays.quantiles import distinct
from ..arrays.tiling import Box
from ..compare.error_model import within_error_model
from ..compare.ratio_codes import AT_BOUND, decode_ratios, encode_ratios
from ..compare.replays import is_replayed
from ..compare.scan import PICKS, Scan, Scanner
from .failure import Failure
from .outliers import FEWEST_OTHERS, OCTAVE, Noise, outliers
from .precisions.fast_math import has_arguments_of_its_own

# A few elements must stand above the rest by about 3.4, 4, 6 and 10 times. A code is a sixteenth of an octave.
_HALF_SUMS = Noise(28, AT_BOUND - 3 * OCTAVE)
_FAST_MATH = Noise(32)
_TRANSFORM = Noise(42)
_UNEVEN_TRANSFORM = Noise(52)


def rescan(failure: Failure) -> Scan:
    scanner = Scanner(failure.expectation, failure.actual, earlier=failure.scan)
    if (noise := _noise_of(failure)) is None:
        return scanner.run()
    errors = np.zeros(failure.actual.shape, np.uint16)

    def keep(box: Box, error: Array) -> None:
        encode_ratios(errors[box], np.nan_to_num(np.abs(error, dtype=float), False, posinf=0))

    scan = replace(scanner, observe=keep).run()
    if scan.stats.mismatches:
        return scan
    for tighter in _tighter_scans(failure, scan, errors, noise):
        excuses = (
            excuse(failure.expectation, failure.actual, tighter.picks) for excuse in (within_error_model, is_replayed)
        )
        if tighter.stats.mismatches and not any(excuses):
            return tighter
    return scan


def _tighter_scans(failure: Failure, scan: Scan, errors: Array, noise: Noise) -> Iterator[Scan]:
    """Yields copies of a clean scan in which the errors that stand out from the noise are mismatches."""
    if failure.expectation.arithmetic.transform and (lone := _isolated_errors(failure, errors)):
        yield _with_mismatches(scan, failure.scan, lone)
    # On constant data a whole row or channel shares one rounding, and a few such draws show no level.
    if distinct(failure.sample.error) >= min(FEWEST_OTHERS, len(failure.sample.error) / 2):
        for outlier in sorted(outliers(scan.codes, errors, failure.mismatched(), noise), key=lambda each: each.limit):
            tighter = _tightened(scan, outlier.limit, failure.mismatched())
            if noise is not _FAST_MATH or not has_arguments_of_its_own(failure, tighter.picks, outlier.holds):
                yield tighter
                return


def _noise_of(failure: Failure) -> Noise | None:
    """Returns how far an error must stand out, or None if the arithmetic's bound is exact and not a ceiling."""
    arithmetic = failure.expectation.arithmetic
    if arithmetic.transform:
        return _UNEVEN_TRANSFORM if arithmetic.transform.uneven else _TRANSFORM
    return _HALF_SUMS if arithmetic.half_accumulate else _FAST_MATH if arithmetic.fast_math else None


def _isolated_errors(failure: Failure, errors: Array) -> list[Element]:
    """Returns the worst mismatches that err far more than their neighbours, which would share a transform's error."""
    lone = []
    for element in failure.scan.worst[: failure.scan.stats.mismatches]:
        batch, *rest = element.index
        near = (slice(batch, batch + 1), *(slice(max(at - 3, 0), at + 4) for at in rest))
        others = np.sort(errors[near], axis=None)[:-1]
        if np.count_nonzero(others) >= FEWEST_OTHERS and errors[element.index] > int(others[-1]) + 4 * OCTAVE:
            lone.append(element)
    return lone


def _with_mismatches(scan: Scan, strict: Scan, elements: list[Element]) -> Scan:
    """Returns the scan with those elements held to their bounds in the strict scan."""
    index, places = tuple(np.transpose([element.index for element in elements])), {one.index for one in elements}
    codes = scan.codes.copy()
    codes[index] = strict.codes[index]
    ratio = max(abs(element.actual - element.expected) / np.float64(element.bound) for element in elements)
    stats = replace(scan.stats, mismatches=len(elements), max_bound_ratio=float(ratio))
    worst = (*elements, *(other for other in scan.worst if other.index not in places))[: len(scan.worst)]
    return replace(scan, stats=stats, worst=worst, codes=codes, picks=np.ravel_multi_index(index, codes.shape))


def _tightened(scan: Scan, limit: int, suspects: Array) -> Scan:
    """Returns the scan with every bound cut down, so that the ratio whose code is `limit` becomes 1."""
    share = float(decode_ratios(np.array(limit)))
    codes = np.where(scan.codes > 0, scan.codes + np.uint16(AT_BOUND - limit), 0).astype(np.uint16)
    codes[~suspects] = np.minimum(codes[~suspects], AT_BOUND)
    offsets = np.flatnonzero(codes > AT_BOUND)
    if not offsets.size:
        return scan
    stats = replace(scan.stats, mismatches=offsets.size, max_bound_ratio=scan.stats.max_bound_ratio / share)
    worst = tuple(replace(element, bound=element.bound * share) for element in scan.worst)
    return replace(scan, stats=stats, worst=worst, codes=codes, picks=offsets[spread(offsets.size, PICKS)])
