"""Stores each element's bound ratio as a code of two bytes."""

import sys

import numpy as np

from kernelproof._dtypes import Array

# A code is the top 16 bits of the float64 ratio, so codes order as ratios do, in steps of about 4%.
AT_BOUND = 0x3FF0
_TOP = 3 if sys.byteorder == "little" else 0


def encode_ratios(codes: Array, ratio: Array, bad: Array | None = None) -> None:
    """Writes the codes of flat ratios. `bad` marks those above 1, whose codes must exceed AT_BOUND."""
    codes[...] = ratio.view(np.uint16)[_TOP::4].reshape(codes.shape)
    if bad is not None:
        codes += (codes == AT_BOUND) & bad.reshape(codes.shape)


def decode_ratios(codes: Array) -> Array:
    return np.asarray(codes.astype(np.uint64) << 48).view(np.float64)
