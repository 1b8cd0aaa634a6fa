"""Picks a few elements out of many."""

import functools
import heapq

import numpy as np

from kernelproof._dtypes import Array

from .tiling import Box, Index, extent

_BLOCKS = 96


def largest(values: Array, count: int) -> Array:
    """Returns the offsets of the largest few of a flat array that holds no NaN, in no order."""
    if values.size <= count:
        return np.arange(values.size)
    if values.size <= 512 * count or 2 * count > _BLOCKS:
        return np.argpartition(-values, count)[:count]
    block = values.size // _BLOCKS + 1
    peaks = np.maximum.reduceat(values, np.arange(0, values.size, block)).tolist()
    starts = [number * block for number in sorted(heapq.nlargest(count, range(len(peaks)), peaks.__getitem__))]
    candidates, least = np.concatenate([values[start : start + block] for start in starts]), sorted(peaks)[-count]
    best = np.flatnonzero(candidates > least)
    if len(best) > count:
        best = best[np.argpartition(-candidates[best], count)[:count]]
    else:
        best = np.append(best, np.flatnonzero(candidates == least)[: count - len(best)])
    return np.asarray(np.array(starts)[best // block] + best % block)


@functools.lru_cache(256)
def spread(size: int, count: int) -> Array:
    """Returns up to `count` distinct positions in range(size), scattered so that no stride lines up with them."""
    if size <= count:
        chosen = np.arange(size)
    else:
        edges = np.arange(count + 1) * size // count
        chosen = edges[:-1] + (np.arange(count) ** 2 * 0.6180339887 % 1 * np.diff(edges)).astype(np.int64)
    chosen.flags.writeable = False  # it is shared
    return chosen


def spread_over(chosen: Array, total: int, count: int) -> Array:
    """Returns the offsets of up to `count` of the `total` elements that a flat mask marks."""
    if 4 * total > chosen.size > 64 * count:  # listing them all would cost far more
        tried = spread(chosen.size, 8 * count)
        offsets = tried[chosen[tried]]
        if len(offsets) >= count:
            return np.asarray(offsets[spread(len(offsets), count)])
    return np.asarray(np.flatnonzero(chosen)[spread(total, count)])


def locate(box: Box, offsets: Array) -> Index:
    return tuple(within + part.start for within, part in zip(np.unravel_index(offsets, extent(box)), box, strict=True))


def same(left: Array, right: Array) -> Array:
    """Marks the pairs that are equal in value, or both NaN."""
    return np.asarray((left == right) | ((left != left) & (right != right)))
