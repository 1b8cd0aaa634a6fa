"""Seeded problems for each op, in three dtypes and on several kinds of data."""

from typing import NamedTuple

import numpy as np

import kernelproof as kp

from ..cases import BFLOAT16, FLOAT16, FLOAT32

DTYPES = (FLOAT32, FLOAT16, BFLOAT16)
DATA = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "one-signed": lambda rng, shape: rng.random(shape),
    "small": lambda rng, shape: rng.standard_normal(shape) / 256,
    "large": lambda rng, shape: rng.standard_normal(shape) * 40,
    "offset": lambda rng, shape: rng.standard_normal(shape) + 100,
    "heavy-tailed": lambda rng, shape: rng.standard_t(2, shape).clip(-300, 300),
    "few values": lambda rng, shape: rng.integers(-1, 3, shape) * 0.3,
}
_LENGTHS = (7, 33, 64, 100, 197, 768, 1000, 4096, 5000, 50257)
_ELEMENTS = 30_000


class Case(NamedTuple):
    seed: int
    op: object
    inputs: tuple
    data: str

    @property
    def dtype(self):
        return self.inputs[0].dtype

    def __str__(self):
        shapes = [x.shape for x in self.inputs if x is not None]
        return f"{self.seed}: {self.op} {self.dtype} {self.data} {shapes}"


def make_case(seed):
    """The op, the dtype and the data each go round with the seed, so 105 cases hold every combination."""
    rng, dtype, data = np.random.default_rng([seed, 3]), DTYPES[seed % 3], list(DATA)[seed % 7]
    op, inputs = _MAKERS[seed % 5](rng, lambda *shape: DATA[data](rng, shape))
    inputs = tuple(x if x is None or x.dtype == bool else x.astype(dtype) for x in inputs)
    return Case(seed, op.resolve(*(None if x is None else x.shape for x in inputs)), inputs, data)


def _pick(rng, *options):
    return options[rng.integers(len(options))]


def _rows(rng):
    length = _pick(rng, *_LENGTHS)
    return int(rng.integers(2, max(min(_ELEMENTS // length, 200), 2) + 1)), length


def _reduce(rng, draw):
    kind, (rows, length) = _pick(rng, "sum", "sum", "mean", "mean", "max", "min", "argmax", "argmin"), _rows(rng)
    rows = max(rows, 8)
    return _pick(rng, (kp.Reduce(kind, 1), [draw(rows, length)]), (kp.Reduce(kind, 0), [draw(length, rows)]))


def _softmax(rng, draw):
    x, axis = draw(*_rows(rng)), _pick(rng, 1, 1, 0)
    if rng.random() < 0.3:  # Every other row is padded on the left.
        x[::2, : x.shape[1] // 2] = -np.inf
    return kp.Softmax(axis, log=rng.random() < 0.3), [x if axis else x.T.copy()]


def _affine(rng, length, mean):
    return mean + rng.standard_normal(length) / 2 if rng.random() < 0.75 else None


def _layer_norm(rng, draw):
    rows, length = _rows(rng)
    return kp.LayerNorm(), [draw(rows, length), _affine(rng, length, 1), _affine(rng, length, 0)]


def _rms_norm(rng, draw):
    rows, length = _rows(rng)
    return kp.RMSNorm(), [draw(rows, length), _affine(rng, length, 1)]


def _attention(rng, draw):
    queries, keys = _pick(rng, (64, 64), (100, 100), (1, 700), (24, 150), (70, 40), (16, 512))
    (heads, kv_heads), head_dim = _pick(rng, (2, 2), (4, 2), (3, 1)), _pick(rng, 32, 64, 80, 128)
    causal = _pick(rng, False, "top_left" if queries > 1 else False, "bottom_right")
    op = kp.Attention(
        causal=causal,
        window=_pick(rng, None, None, 20) if causal else None,
        softcap=_pick(rng, None, None, None, None, 5.0),
        return_lse=rng.random() < 0.3,
    )
    # Scores of several hundred would make every row one key's, so only q and v have the kind of data.
    q, k = draw(1, heads, queries, head_dim), rng.standard_normal((1, kv_heads, keys, head_dim))
    q = q / max(np.sqrt(np.mean(q * q)) / 4, 1)
    mask = _pick(rng, None, None, None, rng.random((queries, keys)) < 0.7, rng.standard_normal((queries, keys)))
    return op, [q, k, draw(1, kv_heads, keys, head_dim), mask]


_MAKERS = (_reduce, _softmax, _layer_norm, _rms_norm, _attention)
