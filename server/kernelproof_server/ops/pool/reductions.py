"""Reduces the windows of a padded tile, one spatial dimension after another."""

import math
from collections.abc import Sequence

import numpy as np

from kernelproof._dtypes import Array, DType
from kernelproof._ops.window import Axis

from ..windows.cells import slide

_UNROLLED_TAPS = 12  # NumPy's reductions are slow over a short axis
_SHORT_RUN = 16  # elements: its loops, too, are slow to start


def reduce_windows(combine: np.ufunc, cells: Array, first: int, slides: Sequence[Axis], dtype: DType) -> Array:
    """Returns a new contiguous array in `dtype`. The spatial axes of the contiguous `cells` start at `first`."""
    if all(axis.taps == axis.size for axis in slides):
        return _whole_planes(combine, cells, first, len(slides), dtype)
    kept = [slice(None)] * cells.ndim
    for dimension, axis in enumerate(slides, first):
        run = math.prod(cells.shape[dimension + 1 :])
        if not 1 < axis.taps <= _UNROLLED_TAPS:
            cells = np.ascontiguousarray(combine.reduce(slide(cells, dimension, [axis]), -1, dtype))
        elif run < _SHORT_RUN and axis.stride <= 2 and axis.span > axis.stride:
            cells = _at_every_cell(combine, cells, run * axis.dilation, axis.taps, dtype)
            kept[dimension] = slice(0, axis.outputs * axis.stride, axis.stride)
        else:
            lead, stop = (slice(None),) * dimension, (axis.outputs - 1) * axis.stride + 1
            starts = range(0, axis.span, axis.dilation)
            taps = [cells[(*lead, slice(start, start + stop, axis.stride))] for start in starts]
            _fold(combine, taps, cells := np.empty(taps[0].shape, dtype))
    return np.ascontiguousarray(cells[tuple(kept)])


def _at_every_cell(combine: np.ufunc, cells: Array, step: int, taps: int, dtype: DType) -> Array:
    """Reduces a window at every cell, in one long loop a tap. The caller drops those that run off their row."""
    flat, result = cells.reshape(-1), np.empty(cells.size, dtype)
    length = flat.size - (taps - 1) * step
    _fold(combine, [flat[tap * step :][:length] for tap in range(taps)], result[:length])
    result[length:] = 0
    return result.reshape(cells.shape)


def _fold(combine: np.ufunc, taps: Sequence[Array], result: Array) -> None:
    combine(taps[0], taps[1], out=result, dtype=result.dtype)
    for tap in taps[2:]:
        combine(result, tap, out=result)


def _whole_planes(combine: np.ufunc, cells: Array, first: int, rank: int, dtype: DType) -> Array:
    before, after = cells.shape[:first], cells.shape[first + rank :]
    planes = cells.reshape(math.prod(before), math.prod(cells.shape[first : first + rank]), math.prod(after))
    # einsum starts a row much sooner than a reduction does, but its sums are not pairwise.
    quick = combine is np.add and planes.shape[1] <= 1024
    reduced = np.einsum("ijk->ik", planes, dtype=dtype) if quick else combine.reduce(planes, 1, dtype)
    return np.asarray(reduced).reshape(*before, *[1] * rank, *after)
