"""Computes the total and the norm of a sum, and the error that rounding may leave in it."""

import math
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import FLOAT16, FLOAT32, FLOAT64, Array, DType

from .arithmetic import Arithmetic

LONG_SUM = 1 << 16  # Libraries split a sum of more terms than this, and we never hold all of its terms at once.
_TINY, _HUGE = 2.0**-100, 2.0**50  # scales


class Sums(NamedTuple):
    total: Array  # before the bias and the division
    norm: Array  # the root of the sum of the squared terms, to about float32 accuracy; a tile's may be float32


def sums_of(terms: Array) -> Sums:
    """Returns the sums of chosen elements, from their terms as (element, *term axes)."""
    rows = terms.reshape(len(terms), -1)
    total, squares = rows.sum(axis=1), np.einsum("ij,ij->i", rows, rows)
    norm, risky = np.sqrt(squares), ~((squares > 1e-250) & (squares < math.inf))
    if risky.any():
        peak = np.abs(rows[risky]).max(axis=1, initial=np.finfo(rows.dtype).tiny)
        scaled = rows[risky] / peak[:, None]
        norm[risky] = peak * np.sqrt(np.einsum("ij,ij->i", scaled, scaled))
    return Sums(total, norm)


def added(one: Sums, other: Sums) -> Sums:
    return Sums(one.total + other.total, np.hypot(one.norm, other.norm))


def scaled_squares(values: Array, stored: DType) -> tuple[Array, float]:
    """Returns (values / scale) ** 2, and a scale at which sums of products of two such squares cannot overflow.

    They are in float32, unless the largest value so dwarfs another that a product of its square could vanish there.
    Values that were widened from float16 are overwritten.
    """
    if stored == FLOAT16 and values.dtype == FLOAT32:  # nor can any of these underflow
        return np.square(values, out=values), 1.0
    peak = max(values.max(initial=0), -values.min(initial=0))
    if not math.isfinite(peak):
        peak = np.abs(values).max(initial=0, where=np.isfinite(values))
    scale = 2.0 ** max(math.frexp(peak)[1] - 24, -1000)
    factor = 2.0**-32 / scale  # leaves a value to underflow if it is 2^55 times smaller than the peak
    if not _TINY < factor < _HUGE:
        factor = np.float64(factor)  # a Python float would be cast to the values' dtype
    try:
        with np.errstate(under="raise"):
            squares = np.multiply(values, factor, out=np.empty_like(values, FLOAT32))
            np.square(squares, out=squares)
        squares *= 2.0**64
    except FloatingPointError:
        squares = np.square(values * np.float64(1 / scale))
    return squares, scale


def root(squares: Array, scale: float, stored: DType) -> Array:
    """Returns the norms from sums of scaled squares, which it overwrites. They stay in float32 if they fit it."""
    norm: Array = np.sqrt(squares, out=squares)
    if stored == FLOAT64 or not _TINY < scale < _HUGE:
        norm = norm.astype(FLOAT64, copy=False)
    if scale != 1:
        norm *= scale
    return norm


def drifting_terms(count: int, arithmetic: Arithmetic) -> int:
    """Returns how many roundings of a sum may all pull one way. Libraries split a longer float32 sum."""
    return count if arithmetic.compute.bits > 24 else min(count, LONG_SUM)


def screen(sums: Sums, result: Array, count: int, arithmetic: Arithmetic, tensor_cores: bool) -> Array:
    """Returns the error that any sum is allowed: 4 u sqrt(n) Q + u (m / 2 + 1) |result| + n tiny.

    Here u is the unit roundoff, n the count, Q the norm, and m the drifting terms. Tensor cores get u m Q / 8 more.
    The first part is rounding's random walk. Those with m are its drift, on equal terms or where tensor cores truncate.
    """
    unit, drifting = arithmetic.compute.unit, drifting_terms(count, arithmetic)
    per_norm, per_result = unit * (4 * math.sqrt(count) + tensor_cores * drifting / 8), unit * (drifting / 2 + 1)
    slack: Array = np.abs(result)
    slack *= per_result
    slack += per_norm * sums.norm
    slack += np.minimum(2 * count * sums.norm, count * arithmetic.compute.smallest_normal)  # zeros lose nothing
    return slack
