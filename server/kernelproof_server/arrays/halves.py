"""Computes on the bits of 16-bit floats, which NumPy itself handles one element at a time."""

import sys

import numpy as np

from kernelproof._dtypes import FLOAT16, FLOAT32, FLOAT64, Array, DType

from ..cores import many_cores

_WORTH_THE_CALLS = 1 << 14


def worth_shifting(values: Array) -> bool:
    return values.dtype == FLOAT16 and values.size > _WORTH_THE_CALLS and not many_cores()


def computable(values: Array) -> Array:
    """Returns the same floats in float32, or in float64 if they are that already. Never write to the result."""
    if worth_shifting(values) and keeps_subnormals() and _all_finite(values):
        bits = np.left_shift(values.view(np.int16), 13, dtype=np.int32)
        bits &= ~0x70000000  # the copies of the sign
        singles: Array = bits.view(FLOAT32)
        singles *= 2.0**112  # the difference of the exponents' biases; it also puts subnormals right
        return singles
    return values.astype(FLOAT64 if values.itemsize == 8 else FLOAT32, copy=False)


def ordered(values: Array, largest: bool) -> Array:
    """Returns int16 keys in the order of the 16-bit floats. NaNs come last if `largest`, and otherwise first."""
    keys = _reversed_if_negative(values.view(np.int16))
    keys -= _nan_shift(values.dtype, largest)
    return keys


def from_ordered(keys: Array, dtype: DType, largest: bool) -> Array:
    return _reversed_if_negative(keys + _nan_shift(dtype, largest)).view(dtype)


def _reversed_if_negative(bits: Array) -> Array:
    flip: Array = bits >> 15
    flip &= 0x7FFF
    flip ^= bits
    return flip


def _nan_shift(dtype: DType, largest: bool) -> int:
    """Returns the shift that wraps the NaNs at one end of the keys around to join those at the other."""
    nans = 0x7FFF - int(np.array(np.inf, dtype).view(np.int16))
    return nans if largest else -nans


def _all_finite(values: Array) -> bool:
    return bool(values.view(np.int16).max() < 0x7C00 and values.view(np.uint16).max() < 0xFC00)


def keeps_subnormals() -> bool:
    """Returns False if this thread reads subnormals as zero, as after torch.set_flush_denormal."""
    return sys.float_info.min / 2 * 2 > 0


def sortable(values: Array) -> Array:
    """Returns the same values in a dtype that NumPy sorts quickly, with every NaN last."""
    return computable(values) if values.dtype.itemsize == 2 and values.dtype.kind not in "iu" else values
