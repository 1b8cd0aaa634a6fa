"""Data on which selecting kernels go wrong, and an exact check of their outputs."""

import numpy as np

from kernelproof._dtypes import INTEGERS, as_dtype


def random_data(shape, dtype, seed=0):
    """Normal floats, or integers from the whole range of their type."""
    dtype, random = as_dtype("dtype", dtype), np.random.default_rng(seed)
    if dtype in INTEGERS:
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return random.standard_normal(shape).astype(dtype)


def special_data(shape, dtype, seed=0):
    """Nothing but ties, among each type's edge values: both zeros, subnormals, infinities, and NaNs of all kinds."""
    dtype = as_dtype("dtype", dtype)
    if dtype in INTEGERS:
        values = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1], dtype)
    else:
        zero, one, infinity, nan = bits_of(np.array([0, 1, np.inf, np.nan], dtype))
        positive = np.array([zero, zero, zero, zero + 1, one, one + 1, infinity, nan, nan + 5])
        values = np.concatenate([positive, positive | bits_of(np.array([-0.0], dtype))]).view(dtype)
    return np.random.default_rng(seed).choice(values, shape)


def bits_of(array):
    return array.view(f"u{array.itemsize}")


def assert_same_bits(results, *expected):
    """Every kernel gave exactly these outputs."""
    for name, outputs in results.items():
        for output, wanted in zip(outputs, expected, strict=True):
            np.testing.assert_array_equal(bits_of(output), bits_of(wanted), err_msg=name, strict=True)
