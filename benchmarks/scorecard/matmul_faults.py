"""Matmul's usual faults, each planted in an output that is otherwise rounded once."""

import ml_dtypes
import numpy as np

from .cases import FLOAT32, FLOAT64

_LOOPED = 8  # The rounding of a plain loop is measured on this many rows and columns.
_LOOP_LENGTH = 1 << 16  # That loop splits a longer sum, as libraries do.


def planted_faults(case):
    """Yields the kind, name and output of each fault that stands out from rounding. This never consults Verify."""
    x, w = case.x.astype(FLOAT64), case.w.astype(FLOAT64)
    bias = 0 if case.bias is None else case.bias.astype(FLOAT64)
    total, limits = x @ w, ml_dtypes.finfo(case.dtype)
    # A fault counts if it exceeds two ulps of each step, and four times the error of a float32 loop.
    steps = np.maximum(np.maximum(np.abs(total), np.abs(total + bias)), float(limits.smallest_normal))
    floor = 2 * float(limits.eps) * steps + 4 * _loop_error(x.reshape(-1, case.k), w.reshape(-1, *w.shape[-2:])[0])
    for kind, name, faulty in _faults(case, x, w, bias, total, np.random.default_rng([case.seed, 4])):
        output = faulty.astype(case.dtype)
        if not (np.abs(output.astype(FLOAT64) - (total + bias)) <= floor).all() and not np.isinf(output).any():
            yield kind, name, output


def _loop_error(x, w):
    worst = 0.0
    for row, column in zip(x[:_LOOPED], w.T, strict=False):
        parts = np.split((row * column).astype(FLOAT32), range(_LOOP_LENGTH, len(row), _LOOP_LENGTH))
        worst = max(worst, abs(sum(part.cumsum()[-1].item() for part in parts) - row @ column))
    return worst


def _faults(case, x, w, bias, total, rng):
    right, (m, n), k = total + bias, total.shape[-2:], case.k
    yield "layout", "An operand transposed", _misread(x, case.op.transpose_x) @ w + bias
    yield "layout", "An operand transposed", x @ _misread(w, case.op.transpose_w) + bias
    yield "layout", "The output transposed", right.swapaxes(-1, -2).reshape(right.shape)
    if x.ndim > 2:
        yield "layout", "A batch stride of 0", np.broadcast_to(x[0] @ w, right.shape) + bias
    if w.ndim > 2:
        yield "layout", "A batch stride of 0", x @ w[0] + bias
    block = int(rng.choice((8, 16, 32, 64, 128)))
    if kept := (k - 1) // block * block:
        yield "dropped_terms", "The tail of K dropped", x[..., :kept] @ w[..., :kept, :] + bias
    if k >= 4 * block:
        kept = k - k // int(rng.choice((2, 4, 8, 16)))
        yield "dropped_terms", "The last split of K dropped", x[..., :kept] @ w[..., :kept, :] + bias
    tile = int(rng.choice((16, 32, 64)))
    if min(m, n) > tile:
        left = np.full_like(right, rng.choice((0, np.nan)))
        whole = (..., slice(m // tile * tile), slice(n // tile * tile))
        left[whole] = right[whole]
        yield "unwritten", "Edge tiles left", left
    yield "nan", "`0 * C` keeps a NaN", np.where(rng.random(right.shape) < rng.choice((0.002, 0.05, 1)), np.nan, right)
    if case.bias is not None:
        yield "bias", "The bias left out", total
        yield "bias", "The bias along the wrong axis", total + bias[np.arange(m) % n, None]
    if case.dtype == FLOAT32:
        yield "tf32", "TF32 operands", cut_to_tf32(case.x) @ cut_to_tf32(case.w) + bias
    elif k >= 64:
        yield (
            "half_accumulate",
            "Split K added in 16 bits",
            _split_k(x, w, case.dtype, rng.choice((2, 4, 8, 16))) + bias,
        )


def _misread(operand, transposed):
    """Returns what a kernel reads if it takes the operand to be stored in the other order."""
    if transposed:
        return operand.swapaxes(-1, -2).reshape(operand.shape)
    return operand.reshape(operand.swapaxes(-1, -2).shape).swapaxes(-1, -2)


def cut_to_tf32(values):
    return (values.view(np.uint32) & 0xFFFFE000).view(FLOAT32).astype(FLOAT64)


def _split_k(x, w, dtype, splits):
    """Each split takes whole blocks of 16 terms, and adds its sum to the output in the output's type."""
    step, total = -(-x.shape[-1] // (16 * splits)) * 16, 0.0
    for start in range(0, x.shape[-1], step):
        part = (x[..., start : start + step] @ w[..., start : start + step, :]).astype(dtype)
        total = (total + part.astype(FLOAT64)).astype(dtype).astype(FLOAT64)
    return total
