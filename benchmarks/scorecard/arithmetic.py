"""Summation orders, tensor cores, and the cheaper arithmetic that real kernels use, in NumPy."""

import numpy as np
from scipy import signal

from .cases import FLOAT32, FLOAT64

# Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks": input, filter and output transforms.
WINOGRAD = {
    2: (
        [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
        np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
        [[1, 1, 1, 0], [0, 1, -1, -1]],
    ),
    4: (
        [[4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
         [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1]],
        np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
        [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
    ),
    6: (
        np.array([[4, 0, -21, 0, 21, 0, -4, 0], [0, 4, 4, -17, -17, 4, 4, 0], [0, -4, 4, 17, -17, -4, 4, 0],
                  [0, 2, 1, -10, -5, 8, 4, 0], [0, -2, 1, 10, -5, -8, 4, 0], [0, 8, 16, -10, -20, 2, 4, 0],
                  [0, -8, 16, 10, -20, -2, 4, 0], [0, -4, 0, 21, 0, -21, 0, 4]]) / 4,
        np.array([[90, 0, 0], [-20, -20, -20], [-20, 20, -20], [1, 2, 4], [1, -2, 4], [64, 32, 16], [64, -32, 16],
                  [0, 0, 90]]) / 90,
        [[*(point**power for point in (0, 1, -1, 2, -2, 0.5, -0.5)), power == 5] for power in range(6)],
    ),
}  # fmt: skip


def blocks(rows, size):
    padded = np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [(0, -rows.shape[-1] % size)])
    return padded.reshape(*rows.shape[:-1], -1, size)


def one_by_one(rows, dtype):
    return rows.astype(dtype).cumsum(axis=-1, dtype=dtype)[..., -1]


def in_lanes(rows, dtype, lanes):
    return one_by_one(one_by_one(blocks(rows, lanes).swapaxes(-1, -2), dtype), dtype)


def in_blocks(rows, dtype, size):
    return one_by_one(one_by_one(blocks(rows, size), dtype), dtype)


def fused_blocks(rows, dtype, size):
    """As a matrix instruction with a `dtype` accumulator: one rounding for each block of terms."""
    total = np.zeros(rows.shape[:-1], dtype)
    for block in np.moveaxis(blocks(rows, size).sum(axis=-1), -1, 0):
        total = (total.astype(FLOAT64) + block).astype(dtype)
    return total


def tensor_cores(rows, size):
    """Each block is aligned to its largest addend with two spare bits, and all that falls off is cut."""
    total = np.zeros(rows.shape[:-1])
    for block in np.moveaxis(blocks(rows, size), -2, 0):
        addends = np.concatenate([total[..., None], block], axis=-1)
        grid = np.ldexp(1.0, np.frexp(np.abs(addends).max(axis=-1, keepdims=True))[1] - 26)
        total = keep_bits((np.trunc(addends / grid) * grid).sum(axis=-1), 24, np.trunc)
    return total.astype(FLOAT32)


def keep_bits(values, bits, rounding):
    fraction, exponent = np.frexp(values)
    return np.ldexp(rounding(np.ldexp(fraction, bits)), exponent - bits)


def truncate(values, dtype):
    nearest = values.astype(dtype)
    too_far = (np.abs(nearest.astype(FLOAT64)) > np.abs(values)) & np.isfinite(values)
    return (nearest.view(np.uint16) - too_far).view(dtype)


def flush(values):
    return np.where(np.abs(values.astype(FLOAT64)) < 2.0**-14, 0, values).astype(values.dtype)


def winograd(x, w, tile, storage, each_pass=False):
    """Of a padded, channels-first x and 3 x 3 filters. Transformed operands are kept in `storage`."""
    into, filters, out = (np.array(matrix, FLOAT32) for matrix in WINOGRAD[tile])
    rows, columns = x.shape[2] - 2, x.shape[3] - 2
    x = np.pad(x.astype(FLOAT32), [(0, 0), (0, 0), (0, -rows % tile), (0, -columns % tile)])
    tiles = np.lib.stride_tricks.sliding_window_view(x, (tile + 2, tile + 2), (2, 3))[:, :, ::tile, ::tile]
    halfway = storage if each_pass else FLOAT32
    v = ((into @ tiles).astype(halfway).astype(FLOAT32) @ into.T).astype(storage).astype(FLOAT32)
    u = ((filters @ w.astype(FLOAT32)).astype(halfway).astype(FLOAT32) @ filters.T).astype(storage).astype(FLOAT32)
    y = (out @ np.einsum("nchwij,kcij->nkhwij", v, u) @ out.T).swapaxes(3, 4)
    return y.reshape(*y.shape[:2], y.shape[2] * tile, -1)[:, :, :rows, :columns]


def fft(x, w):
    """Of a padded, channels-first x."""
    spatial = tuple(range(2, x.ndim))
    x, flipped = x.astype(FLOAT32), np.flip(w, spatial).astype(FLOAT32)
    planes = [signal.fftconvolve(x, one[None], "full", spatial).sum(axis=1) for one in flipped]
    valid = tuple(slice(taps - 1, size) for taps, size in zip(w.shape[2:], x.shape[2:], strict=True))
    return np.stack(planes, axis=1)[(..., *valid)]
