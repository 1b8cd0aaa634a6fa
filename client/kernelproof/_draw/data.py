"""Input values. Each pattern exposes its own kind of bug, at any size, so a case can shrink and still fail."""

import math
from typing import Any

import ml_dtypes
import numpy as np

from .._arguments import Shape
from .._dtypes import FLOAT8S, FLOAT64, FLOATS, SMALL_FLOATS, Array, DType, limits_of, round_to
from .._fill import Fill

# From the easiest to read to the most exotic. The odds are for ops that add values up, then for the others.
_ORDINARY = {
    "integers": (3.0, 1.5),
    "normal": (5.0, 2.5),
    "ties": (0.5, 1.5),
    "negative": (0.7, 1.5),
    "positive": (1.5, 0.7),
    "close": (0.5, 1.0),
    "wide": (1.0, 1.5),
}
_SPECIAL = {
    "huge": (1.0, 1.5),
    "tiny": (0.4, 0.6),
    "infinities": (1.0, 1.8),
    "nan": (1.0, 2.0),
    "every range": (0.0, 1.5),  # Any sum of such values would be NaN.
}
_LANDMARKS = (0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 6.0, math.pi / 2, math.pi, math.inf, math.nan, math.nan)


def pattern_odds(sums: bool, specials: bool) -> dict[str, float]:
    patterns = _ORDINARY | (_SPECIAL if specials else {})
    return {name: odds[not sums] for name, odds in patterns.items() if odds[not sums]}


def make_data(pattern: str, shape: Shape, dtype: DType, seed: int, headroom: float = 1) -> Array:
    """`headroom` keeps huge values that many times below the dtype's largest."""
    size = math.prod(shape)
    if dtype.kind == "b":  # Most of a mask is true, so that it leaves something to compute.
        return (Fill("uniform", size, FLOAT64, seed=seed).array() < 0.75).reshape(shape)
    if dtype not in FLOATS + SMALL_FLOATS:
        return _integers(pattern, size, dtype, seed).reshape(shape)
    with np.errstate(all="ignore"):
        values = round_to(_floats(pattern, size, dtype, seed, headroom), dtype)
        return (_with_payloads(values) if pattern == "every range" else values).reshape(shape)


def without_payloads(values: Array) -> Array:
    """The values with a plain NaN for each NaN."""
    if values.dtype not in FLOATS + FLOAT8S:
        return values
    with np.errstate(invalid="ignore"):
        return np.where(np.isnan(values), np.array(np.nan, values.dtype), values)


def _floats(pattern: str, size: int, dtype: DType, seed: int, headroom: float) -> Any:
    if pattern == "every range":
        return _every_range(size, dtype, seed)
    normal = Fill("normal", size, FLOAT64, seed=seed).array()
    if pattern == "normal":
        return normal
    uniform = Fill("uniform", size, FLOAT64, seed=seed + 1).array()
    limits = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    # Thirds of the tensor differ, so that one case has whole windows and rows of each sort.
    third = (np.arange(size) * 3 // max(size, 1) + seed) % 3
    match pattern:
        case "integers":
            return np.floor(uniform * 11) - 5
        case "ties":
            return np.floor(uniform * 3) * 0.75 - 0.75
        case "negative" | "positive":
            return (np.abs(normal) + 0.125) * (1 if pattern == "positive" else -1)
        case "close":
            return 1 + np.floor(uniform * 16) * float(limits.eps)
        case "wide":
            return np.ldexp(normal, (uniform * 13).astype(int) - 4)
        case "huge":
            signs = np.choose(third, [-1, np.sign(normal), 1])
            return signs * float(limits.max) / headroom * (1 - uniform * 0.9)
        case "tiny":
            return normal * float(limits.smallest_normal)
    chosen = uniform <= np.maximum(np.choose(third, [0.95, 0.1, 0.005]), uniform.min(initial=1))
    if pattern == "nan":
        return np.where(chosen, np.copysign(np.nan, normal), normal)
    return np.where(chosen, np.copysign(np.inf, np.where(third > 0, normal, -1 if seed % 4 else 1)), normal)


def _every_range(size: int, dtype: DType, seed: int) -> Array:
    """Values of every magnitude and both signs, most densely where functions bend or overflow."""
    limits = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    bits = Fill("integers", size, "int64", seed=seed, high=2**53).array()
    negative, part, place, fraction = bits & 1, bits >> 1 & 7, bits >> 4 & 0xFFFF, (bits >> 20) * 2.0**-33
    landmarks = np.array([*_LANDMARKS, *map(float, (limits.max, limits.smallest_normal, limits.smallest_subnormal))])
    # Each part of the data but the first, which holds the landmarks, has its exponents in one of these ranges.
    whole = (limits.minexp - limits.nmant, limits.maxexp)
    low, high = np.array([(0, 1), (-3, 2), (0, 5), (2, 10), (-14, 0), (0, min(32, limits.maxexp)), whole, whole])[
        part
    ].T
    spread = np.ldexp(1 + fraction, low + place % (high - low))
    return np.asarray(np.where(part, spread, landmarks[place % len(landmarks)]) * (1 - 2 * negative))


def _with_payloads(values: Array) -> Array:
    """Rounding by integer arithmetic makes an infinity of the smallest payload, and a zero of the largest."""
    bits, nans = values.view(f"u{values.itemsize}"), np.flatnonzero(np.isnan(values))
    quiet = 1 << (ml_dtypes.finfo(values.dtype).nmant - 1)  # type: ignore[no-untyped-call]
    bits[nans[0::3]] ^= quiet | 1
    bits[nans[1::3]] |= quiet - 1
    return values


def _integers(pattern: str, size: int, dtype: DType, seed: int) -> Array:
    low, high = map(int, limits_of(dtype))
    bits = Fill("integers", size, "int64", seed=seed, high=2**53).array()
    match pattern:
        case "integers":
            values = bits % 11 + max(low, -5)
        case "ties":
            values = bits % 3
        case "negative":
            values = bits % 100 + max(low, -100)
        case "close" | "tiny" | "nan":  # too close for a float to tell apart
            values = high - bits % 16
        case "huge" | "infinities":
            values = np.array([low, low, low + 1, 0, high - 1, high])[bits % 6]
        case _:
            values = bits << 11 if dtype.itemsize == 8 else bits  # the cast wraps round the whole range
    return np.asarray(values).astype(dtype)
