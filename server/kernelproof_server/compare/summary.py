"""Computes the statistics of one tile, in a form that merges with those of the others."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Stats

from ..arrays.tiling import widen
from ..numerics.formats import Format

ULP_EDGES = (0, 0.5, 1, 2, 4, 16, 256, 65536)
_ULP_LABELS = ("0", *(f"<={edge}" for edge in ULP_EDGES[1:]), f">{ULP_EDGES[-1]}")


@dataclass(frozen=True)
class Summary:
    """Holds one tile's statistics. Sums and maxima run over the pairs in which both values are finite."""

    count: int
    finite: int
    mismatches: int = 0
    nan_mismatches: int = 0
    inf_mismatches: int = 0
    max_ratio: float = 0.0
    max_error: float = 0.0
    max_relative: float = 0.0
    max_ulps: float = 0.0
    error_sum: float = 0.0
    signed_ulp_sum: float = 0.0
    error_norm: float = 0.0
    expected_norm: float = 0.0
    bound_norm: float = 0.0  # of the bounds that are finite
    bounded_norm: float = 0.0  # of the expected values that have those
    unlimited: int = 0  # elements whose bound admits finite values of any size
    beyond_edge: tuple[int, ...] = (0,) * len(ULP_EDGES)  # how many errors exceed each of ULP_EDGES


def summarise(actual: Array, expected: Array, error: Array, ratio: Array, output: Format) -> Summary:
    """Summarises four flat float64 arrays. It counts no mismatches, since rechecks may yet clear them."""
    count, size = error.size, np.abs(error)
    max_error = float(size.max())
    if not math.isfinite(max_error):
        finite = np.isfinite(actual) & np.isfinite(expected)
        expected, error, size = expected[finite], error[finite], size[finite]
        max_error = float(size.max()) if size.size else 0.0
    summary = Summary(count, error.size, max_ratio=float(ratio.max()), expected_norm=norm(expected))
    if not max_error:
        return summary

    relative = error / expected
    signed_ulps = np.divide(size, spacing := output.ulp(expected), out=spacing)
    signed_ulp_sum = float(np.copysign(signed_ulps, relative, out=signed_ulps).sum())
    ulps = np.abs(signed_ulps, out=signed_ulps)
    max_ulps = float(ulps.max())
    return replace(
        summary,
        max_error=max_error,
        max_relative=largest_relative(relative, expected),
        max_ulps=max_ulps,
        error_sum=float(size.sum()),
        signed_ulp_sum=signed_ulp_sum,
        error_norm=norm(error),
        beyond_edge=count_beyond(ulps, max_ulps),
    )


def with_bounds(summary: Summary, actual: Array, expected: Array, bound: Array, unlimited: Array) -> Summary:
    """Adds the bounds' norm. Values near a pole are left out, since their size would flatter the resolution."""
    bounded_norm, count = summary.expected_norm, int(np.count_nonzero(unlimited))
    if count or summary.finite < summary.count:
        kept = np.isfinite(actual) & np.isfinite(expected) & ~unlimited
        bound, bounded_norm = bound[kept], norm(expected[kept])
    if not math.isfinite(bound_norm := norm(bound)):
        bound_norm = norm(bound[np.isfinite(bound)])
    return replace(summary, bound_norm=bound_norm, bounded_norm=bounded_norm, unlimited=count)


def largest_relative(relative: Array, expected: Array) -> float:
    """Returns the largest magnitude in `relative`, which it may overwrite. An expected 0 has no relative error."""
    if math.isinf(largest := max(np.fmax.reduce(relative), -np.fmin.reduce(relative))):
        relative *= expected != 0
        largest = max(np.fmax.reduce(relative), -np.fmin.reduce(relative))
    return 0.0 if math.isnan(largest) else abs(float(largest))


def count_beyond(sizes: Array, largest: float, ulp: float = 1.0) -> tuple[int, ...]:
    """Counts the sizes that exceed each of ULP_EDGES."""
    counts = [int(np.count_nonzero(sizes.view(np.int64)))]  # integers are counted much faster
    for edge in (edge * ulp for edge in ULP_EDGES[1:] if edge * ulp < largest):
        beyond = sizes > edge
        counts.append(int(np.count_nonzero(beyond)))
        if 64 * counts[-1] < sizes.size:
            sizes = sizes[beyond]
    return *counts, *[0] * (len(ULP_EDGES) - len(counts))


def with_mismatches(summary: Summary, bad: Array, actual: Array, reference: Callable[[], Array]) -> Summary:
    """Adds the mismatches. One with a NaN or an infinity has no size, and counts as beyond every edge."""
    unmeasured = nans = 0
    if summary.finite < summary.count:
        expected = widen(reference()).ravel()
        unmeasured = int(np.count_nonzero(bad & ~(np.isfinite(actual) & np.isfinite(expected))))
        nans = int(np.count_nonzero(bad & (np.isnan(actual) | np.isnan(expected))))
    return replace(
        summary,
        mismatches=int(np.count_nonzero(bad)),
        nan_mismatches=nans,
        inf_mismatches=unmeasured - nans,
        beyond_edge=tuple(count + unmeasured for count in summary.beyond_edge),
    )


def merge(parts: Sequence[Summary]) -> Stats:
    def total(field: str) -> float:
        return sum(getattr(part, field) for part in parts)

    def largest(field: str) -> float:
        return max((getattr(part, field) for part in parts), default=0.0)

    count, finite = int(total("count")), max(total("finite"), 1)
    error_norm = math.hypot(*(part.error_norm for part in parts))
    expected_norm = math.hypot(*(part.expected_norm for part in parts))
    bound_norm = math.hypot(*(part.bound_norm for part in parts))
    bounded_norm = math.hypot(*(part.bounded_norm for part in parts))
    beyond = [count, *(sum(part.beyond_edge[edge] for part in parts) for edge in range(len(ULP_EDGES))), 0]
    return Stats(
        count=count,
        mismatches=int(total("mismatches")),
        max_abs_error=largest("max_error"),
        mean_abs_error=total("error_sum") / finite,
        rms_error=error_norm / math.sqrt(finite),
        max_rel_error=largest("max_relative"),
        max_ulp_error=largest("max_ulps"),
        mean_signed_ulp=total("signed_ulp_sum") / finite,
        relative_l2=error_norm / expected_norm if expected_norm else math.inf if error_norm else 0.0,
        max_bound_ratio=largest("max_ratio"),
        nan_mismatches=int(total("nan_mismatches")),
        inf_mismatches=int(total("inf_mismatches")),
        ulp_histogram={label: beyond[bin] - beyond[bin + 1] for bin, label in enumerate(_ULP_LABELS)},
        # Bounds are added up in float32, whose last digits vary from run to run.
        resolution=float(f"{bound_norm / bounded_norm:.4g}") if bounded_norm else math.inf,
    )


def norm(values: Array) -> float:
    """Returns the Euclidean norm of flat values, even if their squares overflow or vanish."""
    squares = float(np.dot(values, values))  # unlike @, it lets go of the GIL
    if (1e-250 if values.itemsize == 8 else 1e-28) < squares < math.inf or math.isnan(squares):
        return math.sqrt(squares)
    peak = float(max(values.max(initial=0), -values.min(initial=0)))
    return peak * norm(values / peak) if 0 < peak < math.inf else peak
