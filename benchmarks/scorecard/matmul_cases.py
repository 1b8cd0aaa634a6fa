"""Seeded Matmuls across dtypes, kinds of data, transposes, batches and lengths of sum."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

import kernelproof as kp

from .cases import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, draw

DATA = ("normal", "normal", "one-signed", "constant", "sparse", "heavy-tailed", "cancelling", "integer")
LONGEST = 20  # as a power of two
_OPERAND_SIZE = 1 << 22


@dataclass(frozen=True, eq=False)
class Case:
    seed: int
    data: str
    op: kp.Matmul
    x: np.ndarray  # This is (*batch, m, k), whatever the order in which it is stored.
    w: np.ndarray  # This is (k, n), or (*batch, k, n).
    bias: np.ndarray | None
    out_dtype: np.dtype | None = None

    @property
    def dtype(self):
        return self.x.dtype

    @property
    def k(self):
        return self.x.shape[-1]

    @cached_property
    def inputs(self):
        pairs = (self.x, self.op.transpose_x), (self.w, self.op.transpose_w)
        return *(np.ascontiguousarray(each.swapaxes(-1, -2) if flag else each) for each, flag in pairs), self.bias

    def __str__(self):
        shapes = " ".join(
            "x".join(map(str, tensor.shape)) for tensor in (self.x, self.w, self.bias) if tensor is not None
        )
        return f"seed {self.seed}: {self.dtype.name} {self.data} {shapes}"


def make_case(seed):
    """Successive seeds step through the powers of two in K. Half of the sizes are multiples of 8, as fast paths ask."""
    rng = np.random.default_rng([seed, 3])
    dtype, data = (FLOAT32, FLOAT16, BFLOAT16)[rng.integers(3)], DATA[rng.integers(len(DATA))]
    aligned = rng.random() < 0.5

    def size(wanted):
        return max(int(wanted) // 8 * 8 if aligned and wanted >= 8 else round(wanted), 1)

    k = size(2 ** (seed % (LONGEST + 1) - (rng.random() if rng.random() < 0.7 else 0)))
    batch = (int(rng.integers(2, 5)),) if rng.random() < 0.3 and k <= _OPERAND_SIZE // 8 else ()
    longest = min(_OPERAND_SIZE // (k * math.prod(batch)), 400)
    m, n = (size(longest ** rng.random() ** 0.4) for _ in range(2))
    n = m if rng.random() < 0.3 else n
    x = draw(rng, data, (math.prod(batch) * m, k), dtype).reshape(*batch, m, k)
    w_batch = batch if rng.random() < 0.7 else ()
    w = draw(rng, "one-signed" if data == "cancelling" else data, (*w_batch, k, n), dtype)
    if dtype == FLOAT16:  # An output that overflows is wrong, and says nothing about the sum.
        w /= 2 ** math.ceil(math.log2(k) / 2) * (16 if data == "heavy-tailed" else 1)
    x, w = x.astype(dtype), w.astype(dtype)
    typical = np.abs(x.reshape(-1, k)[:4].astype(FLOAT64) @ w.reshape(-1, k, n)[0, :, :4].astype(FLOAT64)).mean()
    bias = ((typical or 1) * rng.standard_normal(n)).astype(dtype) if rng.random() < 0.5 else None
    return Case(seed, data, kp.Matmul(bool(rng.random() < 0.25), bool(rng.random() < 0.5)), x, w, bias)
