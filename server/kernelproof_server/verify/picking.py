"""Picks a few elements out of many."""

import math

import numpy as np

from kernelproof._dtypes import Array

from ..reference.tiling import Box, Index, extent


def largest(values: Array, count: int) -> Array:
    """The offsets of the largest few of a flat array, in no order."""
    if values.size <= count:
        return np.arange(values.size)
    block = math.isqrt(values.size)
    if block <= 4 * count:
        return np.argpartition(-values, count)[:count]
    starts = np.arange(0, values.size, block)
    best = np.sort(starts[np.argsort(-np.maximum.reduceat(values, starts), kind="stable")[:count]])
    offsets = (best[:, None] + np.arange(block)).ravel()
    offsets = offsets[offsets < values.size]
    return np.asarray(offsets[np.argpartition(-values[offsets], count)[:count]])


def spread(size: int, count: int) -> Array:
    """Up to `count` distinct positions in range(size), scattered so that no stride of the data lines up with them."""
    if size <= count:
        return np.arange(size)
    edges = np.arange(count + 1) * size // count
    return np.asarray(edges[:-1] + (np.arange(count) ** 2 * 0.6180339887 % 1 * np.diff(edges)).astype(np.int64))


def locate(box: Box, offsets: Array) -> Index:
    return tuple(within + part.start for within, part in zip(np.unravel_index(offsets, extent(box)), box, strict=True))
