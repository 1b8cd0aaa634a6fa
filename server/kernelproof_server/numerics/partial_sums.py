"""Computes the partial sums that the usual orders of summation pass through. Rounding errors scale with these."""

from collections.abc import Iterator

import numpy as np

from kernelproof._dtypes import Array

from .formats import Format
from .sums import LONG_SUM

LANES = (2, 4, 8, 16, 32, 3, 5, 7)


def orders(terms: Array) -> list[Array]:
    """Lays out terms given as (element, channel, *taps) in rows, in channel-major and in tap-major order."""
    count, channels = terms.shape[:2]
    rows = terms.reshape(count, -1)
    if channels > 1:
        return [rows] if rows.shape[1] == channels else [rows, np.moveaxis(terms, 1, -1).reshape(count, -1)]
    # With one channel, the other natural order runs down the columns.
    columns = terms.transpose(0, *range(terms.ndim - 1, 0, -1))
    return (
        [rows] if rows.shape[1] in terms.shape[1:] or rows.shape[1] > LONG_SUM else [rows, columns.reshape(count, -1)]
    )


def in_blocks(rows: Array, size: int) -> Array:
    """Reshapes rows to (element, block, position in the block), filling the last block with zeros."""
    count, length = rows.shape
    if length % size:
        rows = np.concatenate([rows, np.zeros((count, -length % size), rows.dtype)], axis=1)
    return rows.reshape(count, -1, size)


def partial_sums(ordered: list[Array], lanes: tuple[int, ...]) -> Iterator[Array]:
    """Yields one (element, step) array for each order and each count of interleaved accumulators."""
    for rows in ordered:
        for count in lanes:
            if count == 1 or 2 * count <= rows.shape[1]:
                steps = np.ascontiguousarray(in_blocks(rows, count), float)
                # cumsum takes as long over a complex number as over a real one, so lanes go in pairs.
                yield steps.view(float if count % 2 else complex).cumsum(axis=1).view(float).reshape(len(rows), -1)


def exposure(ordered: list[Array], lanes: tuple[int, ...]) -> Array:
    """Returns the sum of the partial sums' magnitudes in the worst order. Times u, it bounds that order's error."""
    worst = np.zeros(len(ordered[0]))
    for partials in partial_sums(ordered, lanes):
        worst = np.maximum(worst, np.abs(partials).sum(axis=1))
    return worst


def drift(terms: Array, peak: Array, accumulator: Format) -> Array:
    """Returns how far rounding to nearest can pull a sum one way, as it does when the terms are alike or tiny.

    Adding a term to a far larger partial sum rounds the term to that sum's spacing, whatever the sum's low bits are.
    So the pull is the sum of the terms' remainders at the spacings that the partial sums, up to `peak`, can have.
    """
    worst = np.zeros(len(terms))
    for rows in orders(terms):
        stretches = in_blocks(rows, -(-rows.shape[1] // 4))
        for share in (1, 1 / 2, 1 / 4):
            spacing = accumulator.ulp(peak, share)
            steps = stretches / spacing[:, None, None]
            worst = np.maximum(worst, spacing * np.abs((steps - np.rint(steps)).sum(axis=2)).sum(axis=1))
    return worst
