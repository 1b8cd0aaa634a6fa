"""Input values. Each pattern exposes its own kind of bug, at any size, so a case can shrink and still fail."""

import math

import ml_dtypes
import numpy as np

from .._arguments import Shape
from .._dtypes import FLOAT64, FLOATS, Array, DType, round_to
from .._fill import Fill

# From the easiest to read to the most exotic, with the odds of each.
ORDINARY = {"integers": 2.0, "normal": 4.0, "ties": 1.5, "negative": 1.5, "positive": 1.0, "close": 0.7, "wide": 1.3}
SPECIAL = {"huge": 0.8, "tiny": 0.4, "infinities": 1.2, "nan": 1.6}


def make_data(pattern: str, shape: Shape, dtype: DType, seed: int, headroom: float = 1) -> Array:
    """`headroom` keeps huge values that many times below the dtype's largest."""
    size = math.prod(shape)
    if dtype not in FLOATS:
        return _integers(pattern, size, dtype, seed).reshape(shape)
    with np.errstate(all="ignore"):
        return round_to(_floats(pattern, size, dtype, seed, headroom), dtype).reshape(shape)


def _floats(pattern: str, size: int, dtype: DType, seed: int, headroom: float) -> Array:
    normal = Fill("normal", size, FLOAT64, seed=seed).array()
    if pattern == "normal":
        return normal
    uniform, limits = Fill("uniform", size, FLOAT64, seed=seed + 1).array(), ml_dtypes.finfo(dtype)
    match pattern:
        case "integers":
            return np.floor(uniform * 11) - 5
        case "ties":
            return np.floor(uniform * 3) * 0.75 - 0.75
        case "negative" | "positive":
            return np.asarray((np.abs(normal) + 0.125) * (1 if pattern == "positive" else -1))
        case "close":
            return 1 + np.floor(uniform * 16) * float(limits.eps)
        case "wide":
            return np.ldexp(normal, (uniform * 13).astype(int) - 4)
        case "huge":
            signs = np.sign(normal) if seed % 3 == 0 else (-1) ** (seed % 3)
            return np.asarray(signs * float(limits.max) / headroom * (1 - uniform * 0.9))
        case "tiny":
            return normal * float(limits.smallest_normal)
    # Sometimes so many that whole windows and rows hold nothing else, and always at least one.
    chosen = uniform <= max((0.02, 0.15, 0.15, 0.85)[seed % 4], uniform.min(initial=1))
    if pattern == "nan":
        return np.where(chosen, np.copysign(np.nan, normal), normal)
    return np.where(chosen, np.copysign(np.inf, normal if seed % 3 else -1), normal)


def _integers(pattern: str, size: int, dtype: DType, seed: int) -> Array:
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    bits = Fill("integers", size, "int64", seed=seed, high=2**53).array()
    match pattern:
        case "integers":
            values = bits % 11 + max(low, -5)
        case "ties":
            values = bits % 3
        case "negative":
            values = bits % 100 + max(low, -100)
        case "close":  # too close for a float to tell apart
            values = high - bits % 16
        case "huge" | "infinities":
            values = np.array([low, low, low + 1, 0, high - 1, high])[bits % 6]
        case _:
            values = bits << 11 if dtype.itemsize == 8 else bits  # the cast wraps round the whole range
    return np.asarray(values).astype(dtype)
