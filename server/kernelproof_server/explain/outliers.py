"""Finds the parts of an output whose errors stand well above the others, as they are and as shares of their bounds."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import Array

from ..compare.ratio_codes import AT_BOUND

FEWEST_OTHERS = 24
OCTAVE = 16  # codes are logarithms
_RUNS = (1024, 32)  # the output's memory is cut into this many runs
_SOLID_GAP = 21  # by which much of a row, channel or run must stand above the rest: 2.5 times


class Noise(NamedTuple):
    """Says how an arithmetic's errors may spread. Both fields are in ratio codes, which are logarithms."""

    lone_gap: int  # by which a few elements must stand above the rest
    least: int = AT_BOUND - 8 * OCTAVE  # the rest count as erring this much, for data on which most sums are exact


class Outlier(NamedTuple):
    """Holds the parts that stand out, under one way of cutting up the output."""

    limit: int  # the code that parts it from the noise
    parts: Array  # which they are
    stride: int  # from one part to the next, in memory

    def holds(self, offsets: Array) -> Array:
        return np.asarray(self.parts[offsets // self.stride % len(self.parts)])


def outliers(ratios: Array, errors: Array, suspects: Array, noise: Noise) -> Iterator[Outlier]:
    erring = np.count_nonzero(errors)
    for (ratio_peaks, stride), (error_peaks, _) in zip(_peaks(ratios), _peaks(errors), strict=True):
        order, parts = np.argsort(ratio_peaks, kind="stable")[::-1], np.count_nonzero(error_peaks)
        ratio, error = np.maximum(ratio_peaks[order], noise.least).astype(int), error_peaks[order].astype(int)
        # For each count of parts that may stand out, compare the middle one of them with the worst of the rest.
        counts = np.arange(1, (parts + 1) // 2 + 1)
        counts = counts[erring * (parts - counts) >= FEWEST_OTHERS * parts]
        middles, others = (counts - 1) // 2, np.maximum.accumulate(error[::-1])[::-1][counts]
        gaps = np.minimum(ratio[middles] - ratio[counts], np.maximum.accumulate(error)[middles] - others)
        if not gaps.size or gaps.max() < _SOLID_GAP:
            continue
        best, size = gaps.argmax(), ratios.size / len(order)
        above = suspects[(ratios > ratio[counts[best]]) & (errors > others[best])]
        solid = size >= 8 and above.size >= size * counts[best] / 4
        own_roundings = 2 * np.count_nonzero(above) <= above.size  # of the output
        if (solid or gaps[best] >= noise.lone_gap) and not own_roundings:
            limit = int(ratio[counts[best]]) + OCTAVE // 2
            yield Outlier(limit, ratio_peaks > limit, stride)


def _peaks(codes: Array) -> Iterator[tuple[Array, int]]:
    """Yields each part's largest code and the parts' stride, for each way of cutting: into runs, and by each axis."""
    runs, length = codes.reshape(-1), 1
    for count in _RUNS:
        step = -(-runs.size // count)
        runs, length = np.maximum.reduceat(runs, np.arange(0, runs.size, step)), length * step
        yield runs, length
    rest = codes
    for _ in range(codes.ndim if codes.ndim > 1 else 0):
        yield rest.reshape(len(rest), -1).max(axis=1), rest.size // len(rest)
        rest = rest.max(axis=0)
