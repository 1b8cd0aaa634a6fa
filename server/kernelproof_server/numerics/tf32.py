"""Models the ways in which a kernel brings float32 operands down to TF32."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from kernelproof._dtypes import FLOAT32, FLOAT64, Array

_DROPPED = 13  # bits
_HALF = 1 << (_DROPPED - 1)

# Each gives what is added to a value's bits before the last ones are dropped.
TF32_ROUNDINGS: dict[str, Callable[[Array], Array | int]] = {
    "rounded": lambda bits: (bits >> _DROPPED & 1) + (_HALF - 1),
    "rounded, ties away": lambda _: _HALF,
    "cut": lambda _: 0,
}


def tf32_products(x: Array, w: Array, ways: Iterable[str] = tuple(TF32_ROUNDINGS)) -> Iterator[tuple[str, Array]]:
    """Yields each way's name, and its products in float64. The operands hold float32 values."""
    nan = np.isnan(x) | np.isnan(w)
    operands = [operand.astype(FLOAT32).view(np.uint32) for operand in (x, w)]
    for name in ways:
        x, w = (_shortened(bits, name) for bits in operands)
        products = np.multiply(x, w, dtype=FLOAT64)
        yield name, np.where(nan, np.nan, products) if nan.any() else products


def to_tf32(values: Array, way: str) -> Array:
    """Returns float32 values in TF32, as float64."""
    return np.where(np.isnan(values), np.nan, _shortened(values.astype(FLOAT32).view(np.uint32), way).astype(FLOAT64))


def _shortened(bits: Array, way: str) -> Array:
    raised: Array = bits + TF32_ROUNDINGS[way](bits)
    return (raised & ~np.uint32(2 * _HALF - 1)).view(FLOAT32)
