"""Each element's bound ratio, kept in two bytes, and the map of errors that is drawn from them."""

import sys
from collections.abc import Sequence

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._dtypes import Array
from kernelproof._report import AxisErrors, ErrorMap

# A mark is the top 16 bits of the float64 ratio, so marks order as ratios do, in steps of about 4%.
AT_BOUND = 0x3FF0
_TOP = 3 if sys.byteorder == "little" else 0
BINS = 64


def write_marks(marks: Array, ratio: Array, any_mismatch: bool) -> None:
    marks[...] = ratio.view(np.uint16)[..., _TOP::4]
    if any_mismatch:
        marks += (marks == AT_BOUND) & (ratio > 1)


def count_along(mismatched: Array, axis: int) -> Array:
    """How many mismatches lie at each position of an axis."""
    size = mismatched.shape[axis]
    rows = mismatched.view(np.uint8).reshape(int(np.prod(mismatched.shape[:axis])), -1)
    folded = rows[0] if len(rows) == 1 else rows.sum(axis=0, dtype=np.min_scalar_type(len(rows)))
    return np.asarray(folded if folded.size == size else folded.reshape(size, -1).sum(axis=1, dtype=np.int64))


def error_map(marks: Array, names: Sequence[str], any_mismatch: bool) -> ErrorMap | None:
    if not marks.size:
        return None
    mismatched = marks > AT_BOUND if any_mismatch else None
    peaks, shares, rest = [], [], marks
    for axis, size in enumerate(marks.shape):
        starts = _bin_starts(size)
        shares.append(np.zeros(len(starts)))
        if mismatched is not None:
            counts = np.add.reduceat(count_along(mismatched, axis), starts, dtype=np.int64)
            shares[-1] = counts / (np.diff(starts, append=size) * (marks.size // size))
        peaks.append(np.maximum.reduceat(rest.reshape(-1), starts * (rest.size // size)))
        rest = rest.max(axis=0)
    return draw(names, marks.shape, shares, peaks, _project(marks, *most_telling(shares)))


def draw(names: Sequence[str], shape: Shape, shares: Sequence[Array], peaks: Sequence[Array], grid: Array) -> ErrorMap:
    """From each axis' share of mismatches and largest mark by bin, and the largest marks over the most telling two."""
    axes = tuple(
        AxisErrors(name, size, tuple(share.tolist()), tuple(ratios_of(peak).tolist()))
        for name, size, share, peak in zip(names, shape, shares, peaks, strict=True)
    )
    rows, columns = most_telling(shares)
    cells = tuple(map(tuple, ratios_of(grid).tolist()))
    return ErrorMap(axes, names[rows] if rows != columns else "", names[columns], cells)


def _bin_starts(size: int) -> Array:
    bins = min(size, BINS)
    return -(-np.arange(bins) * size // bins)


def _project(marks: Array, rows: int, columns: int) -> Array:
    """The largest mark in each cell of a grid over two axes. Outer axes go first: NumPy reduces them fastest."""
    for axis in range(marks.ndim):
        if axis == columns == marks.ndim - 1:
            marks = np.maximum.reduceat(marks, _bin_starts(marks.shape[axis]), axis)
        elif axis not in (rows, columns):
            marks = marks.max(axis=axis, keepdims=True)
        elif marks.shape[axis] > BINS:
            parts = np.split(marks, _bin_starts(marks.shape[axis])[1:], axis)
            marks = np.stack([part.max(axis=axis) for part in parts], axis)
    return marks.reshape(-1, marks.shape[columns])


def most_telling(axes: Sequence[Array]) -> tuple[int, int]:
    """The two axes along which mismatches are least even; failing that, the last two that have a length."""

    def unevenness(position: int) -> tuple[bool, float, int]:
        shares = axes[position].tolist()
        return len(shares) > 1, round(1 - min(shares) / max(shares), 1) if max(shares) else 0, position

    chosen = sorted(sorted(range(len(axes)), key=unevenness)[-2:])
    return chosen[0], chosen[-1]


def ratios_of(marks: Array) -> Array:
    return np.asarray(marks.astype(np.uint64) << 48).view(np.float64)
