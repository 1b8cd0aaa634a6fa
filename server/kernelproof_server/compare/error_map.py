"""Draws the map of where the errors lie, from the codes of the bound ratios."""

import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._dtypes import Array
from kernelproof._report import AxisErrors, ErrorMap

from ..arrays.tiling import Box, Result, extent, in_parallel, split
from .ratio_codes import AT_BOUND, decode_ratios

BINS = 64
_THREADS = 4  # codes are quick to read: more threads would only queue for the GIL


def error_map(codes: Array, names: Sequence[str], any_mismatch: bool) -> ErrorMap:
    starts = [_bin_starts(size) for size in codes.shape]
    boxes = split(codes.shape, _part_size(codes.size))
    parts = [_Part.of(box, starts) for box in boxes] if len(boxes) > 1 else [_Part.whole(boxes[0], starts)]
    peaks, counts = [np.zeros(len(bins), np.uint16) for bins in starts], [np.zeros(len(bins), int) for bins in starts]
    for part, found in zip(parts, _for_each(parts, lambda part: part.profile(codes, any_mismatch)), strict=True):
        for bins, peak, count, (part_peak, part_count) in zip(part.bins, peaks, counts, found, strict=True):
            np.maximum(peak[bins], part_peak, out=peak[bins])
            if any_mismatch:
                count[bins] += part_count
    shares = [
        count / (np.diff(bins, append=size) * (codes.size // size)) if any_mismatch else np.zeros(len(bins))
        for count, bins, size in zip(counts, starts, codes.shape, strict=True)
    ]
    rows, columns = most_telling(shares)
    if rows == columns:
        return draw(names, codes.shape, shares, peaks, peaks[0][None])
    grid = np.zeros((len(starts[rows]), len(starts[columns])), np.uint16)
    for part, projected in zip(parts, _for_each(parts, lambda part: part.project(codes, rows, columns)), strict=True):
        cells = grid[part.bins[rows], part.bins[columns]]
        np.maximum(cells, projected, out=cells)
    return draw(names, codes.shape, shares, peaks, grid)


def draw(names: Sequence[str], shape: Shape, shares: Sequence[Array], peaks: Sequence[Array], grid: Array) -> ErrorMap:
    """Builds the map from each axis's mismatch shares and largest codes by bin, and a grid of the largest codes."""
    axes = tuple(
        AxisErrors(name, size, tuple(share.tolist()), tuple(decode_ratios(peak).tolist()))
        for name, size, share, peak in zip(names, shape, shares, peaks, strict=True)
    )
    rows, columns = most_telling(shares)
    # This takes half as long as going through lists.
    cells = tuple(struct.iter_unpack(f"{grid.shape[1]}d", decode_ratios(grid).tobytes()))
    return ErrorMap(axes, names[rows] if rows != columns else "", names[columns], cells)


@functools.lru_cache(256)
def _bin_starts(size: int) -> Array:
    bins = min(size, BINS)
    return -(-np.arange(bins) * size // bins)


class _Part(NamedTuple):
    """Describes one thread's share of the codes."""

    box: Box
    bins: list[slice]  # that it touches along each axis
    starts: list[Array]  # of those bins, within the box

    @classmethod
    def of(cls, box: Box, starts: list[Array]) -> "_Part":
        bins = [
            slice(every.searchsorted(side.start, "right") - 1, every.searchsorted(side.stop))
            for side, every in zip(box, starts, strict=True)
        ]
        own = [np.maximum(every[some] - side.start, 0) for side, every, some in zip(box, starts, bins, strict=True)]
        return cls(box, bins, own)

    @classmethod
    def whole(cls, box: Box, starts: list[Array]) -> "_Part":
        return cls(box, [slice(None)] * len(box), starts)

    def profile(self, codes: Array, any_mismatch: bool) -> list[tuple[Array, Array | int]]:
        """Returns each axis's largest code and count of mismatches by bin. An axis is reduced before the next."""
        rest, found = codes[self.box], []
        bad = rest > AT_BOUND if any_mismatch else None
        for starts in self.starts:
            offsets = starts * (rest.size // len(rest))
            peak = np.maximum.reduceat(rest.reshape(-1), offsets)
            found.append((peak, 0 if bad is None else _sums(bad.reshape(-1), offsets)))
            if rest.ndim > 1:
                rest = rest[0] if len(rest) == 1 else rest.max(axis=0)
                if bad is not None:
                    most = np.min_scalar_type(math.prod(extent(self.box)[: len(found)]))
                    bad = bad[0] if len(bad) == 1 else bad.sum(axis=0, dtype=most)
        return found

    def project(self, codes: Array, rows: int, columns: int) -> Array:
        """Returns the largest code in each cell of a grid over two axes. Outer axes go first, which is fastest."""
        rest = codes[self.box]
        for axis, starts in enumerate(self.starts):
            if rest.shape[axis] == (len(starts) if axis in (rows, columns) else 1):
                continue
            if axis not in (rows, columns):
                rest = rest.max(axis=axis, keepdims=True)
            elif axis == rest.ndim - 1 or rest.size < 1024 * len(starts):
                rest = np.maximum.reduceat(rest, starts, axis)
            else:
                lasts = np.append(starts[1:], rest.shape[axis]) - 1  # a short bin repeats its last position
                members = np.minimum(starts[:, None] + np.arange((lasts - starts).max() + 1), lasts[:, None])
                rest = rest.take(members, axis).max(axis=axis + 1)
        return rest.reshape(-1, rest.shape[columns])


def _part_size(codes: int) -> int:
    return min(max(-(-codes // _THREADS), 1 << 21), 1 << 23)


def _for_each(parts: list[_Part], work: Callable[[_Part], Result]) -> list[Result]:
    return [work(parts[0])] if len(parts) == 1 else in_parallel(work, parts, _THREADS)


def _sums(counts: Array, starts: Array) -> Array:
    if counts.dtype == bool and counts.size > 8192 * len(starts):
        return np.array([np.count_nonzero(run) for run in np.split(counts, starts[1:])])
    return np.add.reduceat(counts, starts, dtype=np.int64)


def most_telling(axes: Sequence[Array]) -> tuple[int, int]:
    """Returns the two axes along which mismatches are least even, or else the last two that are longer than 1."""

    def unevenness(position: int) -> tuple[bool, float, int]:
        shares = axes[position].tolist()
        return len(shares) > 1, round(1 - min(shares) / max(shares), 1) if max(shares) else 0, position

    chosen = sorted(sorted(range(len(axes)), key=unevenness)[-2:])
    return chosen[0], chosen[-1]
