"""The statistics of one tile, in a form that merges with those of the others."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Stats

from .formats import Format

ULP_EDGES = (0, 0.5, 1, 2, 4, 16, 256, 65536)
_ULP_LABELS = ("0", *(f"<={edge}" for edge in ULP_EDGES[1:]), f">{ULP_EDGES[-1]}")


@dataclass(frozen=True)
class Summary:
    """Sums and maxima run over the pairs in which both values are finite."""

    count: int
    finite: int
    mismatches: int
    nan_mismatches: int
    inf_mismatches: int
    max_ratio: float
    max_error: float
    max_relative: float
    max_ulps: float
    error_sum: float
    signed_ulp_sum: float
    error_norm: float
    expected_norm: float
    beyond_edge: tuple[int, ...]  # how many errors exceed each of ULP_EDGES


def summarise(actual: Array, expected: Array, error: Array, ratio: Array, output: Format) -> Summary:
    """All four are flat float64 arrays."""
    count, max_ratio = error.size, float(ratio.max())
    mismatches = int(np.count_nonzero(ratio > 1)) if max_ratio > 1 else 0
    nan_mismatches = inf_mismatches = unmeasured = 0
    size = np.abs(error)
    max_error = float(size.max())
    if not math.isfinite(max_error):
        finite = np.isfinite(actual) & np.isfinite(expected)
        bad = ~finite & (ratio > 1)
        unmeasured = int(np.count_nonzero(bad))
        nan_mismatches = int(np.count_nonzero(bad & (np.isnan(actual) | np.isnan(expected))))
        inf_mismatches = unmeasured - nan_mismatches
        expected, error, size = expected[finite], error[finite], size[finite]
        max_error = float(size.max()) if size.size else 0.0

    max_relative = max_ulps = signed_ulp_sum = 0.0
    beyond = [unmeasured] * len(ULP_EDGES)
    if max_error:
        relative = error / expected
        signed_ulps = np.copysign(size / output.ulp(expected), relative)
        signed_ulp_sum = float(signed_ulps.sum())
        ulps, relative = np.abs(signed_ulps, out=signed_ulps), np.abs(relative, out=relative)
        max_ulps, max_relative = float(ulps.max()), float(relative.max())
        if not math.isfinite(max_relative):
            max_relative = float(np.where(expected == 0, 0, relative).max())
        for position, edge in enumerate(ULP_EDGES):
            beyond[position] += int(np.count_nonzero(ulps > edge)) if max_ulps > edge else 0
    return Summary(
        *(count, error.size, mismatches, nan_mismatches, inf_mismatches, max_ratio, max_error, max_relative, max_ulps),
        error_sum=float(size.sum()) if max_error else 0.0,
        signed_ulp_sum=signed_ulp_sum,
        error_norm=_norm(error) if max_error else 0.0,
        expected_norm=_norm(expected),
        beyond_edge=tuple(beyond),
    )


def merge(parts: Sequence[Summary]) -> Stats:
    def total(field: str) -> float:
        return sum(getattr(part, field) for part in parts)

    def largest(field: str) -> float:
        return max((getattr(part, field) for part in parts), default=0.0)

    count, finite = int(total("count")), max(total("finite"), 1)
    error_norm = math.hypot(*(part.error_norm for part in parts))
    expected_norm = math.hypot(*(part.expected_norm for part in parts))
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
    )


def _norm(values: Array) -> float:
    squares = float(values @ values)
    if 1e-250 < squares < math.inf or not values.any():
        return math.sqrt(squares)
    peak = float(np.abs(values).max())
    return peak * _norm(values / peak) if peak < math.inf else peak
