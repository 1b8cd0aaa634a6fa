"""Verify calls that fail, each as (op, inputs, actual)."""

import numpy as np

import kernelproof as kp


def _normal(*shape, dtype="float32"):
    return kp.Fill("normal", shape, dtype, seed=len(shape))


def _noise(*shape, dtype="float32"):
    """Repeats a short run of values, so that it costs the caller no memory."""
    values = np.random.default_rng(0).standard_normal(sum(shape)).astype(dtype)
    return np.lib.stride_tricks.as_strided(values, shape, [values.itemsize] * len(shape))


def _empty(*shape, dtype="float32"):
    return np.empty(shape, dtype)


# Each takes a number of rows, and has at most 4 KiB of tensors a row, as a node counts them.
_BY_ROWS = {
    "elementwise": lambda n: (kp.Elementwise("gelu(a)"), [_normal(n, 340)], _noise(n, 340)),
    "broadcast": lambda n: (
        kp.Elementwise("a * b"),
        [_normal(n, 1, dtype="float16"), _normal(1000, dtype="float16")],
        _noise(n, 1000, dtype="float16"),
    ),
    "conv": lambda n: (kp.Conv(padding=1), [_normal(1, 8, n, 42), _normal(8, 8, 3, 3)], _noise(1, 8, n, 42)),
    "long conv": lambda n: (kp.Conv(), [_normal(1, n, 500), _normal(1, n, 500)], np.full((1, 1, 1), 7, np.float32)),
    "pool": lambda n: (kp.Pool("max", (1, 2)), [_normal(1, 1, n, 500)], _noise(1, 1, n, 250)),
    "global pool": lambda n: (kp.Pool("avg", None), [_normal(1, 1, n, 1000)], np.full((1, 1, 1, 1), 7, np.float32)),
    "topk": lambda n: (kp.TopK(140 * n), [_normal(280 * n)], (_noise(140 * n), None)),
}
WRONG_CALLS = list(_BY_ROWS)
WRONG_AND_EMPTY = [
    (kp.TopK(0), [_empty(2**29, 0)], (_empty(2**29, 0, dtype="float16"), _empty(2**29, 0, dtype="int64"))),
    (kp.TopK(0), [_empty(2**29, 0)], (_noise(1), None)),
    (kp.TopK(1), [_empty(0, 2**30)], (_empty(0, 2), None)),
    (kp.Elementwise("a + b"), [_empty(2**30, 0), _normal(1)], _empty(0, 2**30)),
    (kp.Pool("avg", 3, stride=1), [_empty(0, 1, 2**30)], _empty(0, 1, 2**30)),
    (kp.Conv(), [_empty(0, 1, 2**15, 2**15), _normal(1, 1, 3, 3)], _empty(0, 1, 2**15, 2**15)),
]


def wrong_call(name, nbytes):
    """Its tensors come to just under `nbytes`."""
    return _BY_ROWS[name](nbytes // 4096)
