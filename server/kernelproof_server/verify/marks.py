"""Each element's bound ratio, kept in two bytes, and the map of errors that is drawn from them."""

import sys
from collections.abc import Sequence

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import AxisErrors, ErrorMap

# A mark is the top 16 bits of the float64 ratio, so marks order as ratios do, in steps of about 4%.
AT_BOUND = 0x3FF0
_TOP = 3 if sys.byteorder == "little" else 0
_BINS = 64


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
    axes, rest = [], marks
    for axis, (name, size) in enumerate(zip(names, marks.shape, strict=True)):
        starts = _bin_starts(size)
        shares = np.zeros(len(starts))
        if mismatched is not None:
            counts = np.add.reduceat(count_along(mismatched, axis), starts, dtype=np.int64)
            shares = counts / (np.diff(starts, append=size) * (marks.size // size))
        worst = np.maximum.reduceat(rest.reshape(-1), starts * (rest.size // size))
        axes.append(AxisErrors(name, size, tuple(shares.tolist()), tuple(_ratios(worst).tolist())))
        rest = rest.max(axis=0)
    rows, columns = _most_telling(axes)
    grid = tuple(map(tuple, _ratios(_project(marks, rows, columns)).tolist()))
    return ErrorMap(tuple(axes), names[rows] if rows != columns else "", names[columns], grid)


def _bin_starts(size: int) -> Array:
    bins = min(size, _BINS)
    return -(-np.arange(bins) * size // bins)


def _project(marks: Array, rows: int, columns: int) -> Array:
    """The largest mark in each cell of a grid over two axes. Outer axes go first: NumPy reduces them fastest."""
    for axis in range(marks.ndim):
        if axis == columns == marks.ndim - 1:
            marks = np.maximum.reduceat(marks, _bin_starts(marks.shape[axis]), axis)
        elif axis not in (rows, columns):
            marks = marks.max(axis=axis, keepdims=True)
        elif marks.shape[axis] > _BINS:
            parts = np.split(marks, _bin_starts(marks.shape[axis])[1:], axis)
            marks = np.stack([part.max(axis=axis) for part in parts], axis)
    return marks.reshape(-1, marks.shape[columns])


def _most_telling(axes: list[AxisErrors]) -> tuple[int, int]:
    """The two axes along which mismatches are least even; failing that, the last two that have a length."""

    def unevenness(position: int) -> tuple[bool, float, int]:
        shares = axes[position].mismatch_share
        return len(shares) > 1, round(1 - min(shares) / max(shares), 1) if max(shares) else 0, position

    chosen = sorted(sorted(range(len(axes)), key=unevenness)[-2:])
    return chosen[0], chosen[-1]


def _ratios(marks: Array) -> Array:
    return np.asarray(marks.astype(np.uint64) << 48).view(np.float64)
