"""What Conv and the summing Pools have in common: each output is (sum of terms + bias) / divisor."""

import math
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import FLOAT32, Array


class Sums(NamedTuple):
    total: Array  # before the bias and the division
    norm: Array  # the root of the sum of the squared terms, to about float32 accuracy


def sums_of(terms: Array) -> Sums:
    """Of chosen elements, given as (element, channel, *taps)."""
    rows = terms.reshape(len(terms), -1)
    peak = np.abs(rows).max(axis=1, initial=np.finfo(rows.dtype).tiny)
    scaled = rows / peak[:, None]
    return Sums(rows.sum(axis=1), peak * np.sqrt(np.einsum("ij,ij->i", scaled, scaled)))


def scaled_squares(values: Array) -> tuple[Array, float]:
    """(values / scale) ** 2 in float32, and a scale at which sums of products of two such cannot overflow."""
    peak = max(values.max(initial=0), -values.min(initial=0))
    if not math.isfinite(peak):
        peak = np.abs(values).max(initial=0, where=np.isfinite(values))
    scale = 2.0 ** max(math.frexp(peak)[1] - 24, -1000)
    squares = np.multiply(values, 1 / scale, out=np.empty(values.shape, FLOAT32))
    return np.square(squares, out=squares), scale
