"""Planted cheaper arithmetic of every `imprecise` kind. Yields (kind, name, output)."""

import numpy as np

import kernelproof as kp

from . import arithmetic
from .arithmetic import flush, keep_bits
from .cases import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Case
from .plain import FUNCTIONS, Plain, elementwise


def built_on_tanh(tanh):
    return {
        "tanh": tanh,
        "sigmoid": lambda x: 0.5 * tanh(0.5 * x) + 0.5,
        "silu": lambda x: x * (0.5 * tanh(0.5 * x) + 0.5),
        "gelu_tanh": lambda x: 0.5 * x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))),
    }


# The documented error of each instruction, as a rounding to that many bits.
_FAST = {
    "log": lambda x: np.rint(np.log(x) * 2**21) / 2**21,
    "sin": lambda x: np.rint(np.sin(x) * 2**21) / 2**21,
    "cos": lambda x: np.rint(np.cos(x) * 2**21) / 2**21,
    **built_on_tanh(lambda x: keep_bits(np.tanh(x), 11, np.rint)),
}


def shortcuts(plain):
    for kind, name, values in _values(plain):
        yield kind, name, plain.output(values)


def _values(plain):
    case = plain.case
    if case.dtype in (FLOAT32, FLOAT64):
        cast = plain.values.astype(_narrow_dtype(case))
        if np.array_equal(np.isfinite(cast), np.isfinite(plain.values)):
            yield "narrow_output", "narrow dtype", cast
            yield "narrow_output", "cast up", cast.astype(case.dtype)
        if case.dtype == FLOAT64 and plain.indices is None:
            values = narrowed(case).values
            if np.array_equal(np.isfinite(values), np.isfinite(plain.values)):
                yield "narrow_output", "float32 arithmetic", values.astype(FLOAT64)
    elif plain.sums or isinstance(case.op, kp.Elementwise):
        yield "truncation", "toward zero", arithmetic.truncate(plain.unrounded, case.dtype)
    if case.dtype == FLOAT16:
        yield "flushed_subnormals", "results", flush(plain.values)
        if plain.indices is None:
            yield "flushed_subnormals", "inputs and results", flush(_with_inputs(case, flush).values)
    if isinstance(case.op, kp.Elementwise) and case.dtype != FLOAT64:
        yield "fast_math", "approximations", elementwise(case, None, FUNCTIONS | _FAST).astype(case.dtype)
    if plain.sums and case.dtype != FLOAT64:
        for kind, name, total in _sums(plain.sliding):
            if np.isfinite(total).all():
                yield kind, name, plain.sliding.finish(total).astype(case.dtype)


def _sums(sliding):
    dtype, op = sliding.case.dtype, sliding.op
    rows, by_tap = sliding.rows(), sliding.rows(tap_major=True)
    if dtype != FLOAT32 and rows.shape[-1] > 2:
        yield "half_accumulate", "term by term", arithmetic.one_by_one(rows, dtype)
        yield "half_accumulate", "in blocks of 16", arithmetic.fused_blocks(by_tap, dtype, 16)
    if rows.shape[-1] >= 8:
        parts = [part.sum(axis=-1).astype(BFLOAT16).astype(FLOAT32) for part in np.array_split(by_tap, 4, axis=-1)]
        yield "half_accumulate", "split sums in bfloat16", sum(parts)
    if not sliding.is_conv:
        return
    if dtype == FLOAT32:
        for name, rounding in (("rounded", np.rint), ("cut", np.trunc)):
            x, w = (keep_bits(tensor, 11, rounding) for tensor in (sliding.x, sliding.w))
            yield "tf32", name, sliding.reduce(sliding.make_terms(x, w))
    if op.groups == 1 and set(op.stride + op.dilation) == {1} and max(sliding.taps) > 1:
        x = np.pad(sliding.x, [(0, 0), (0, 0), *op.padding])
        yield "transform", "FFT", arithmetic.fft(x, sliding.w)
        for tile in (2, 4) if sliding.taps == (3, 3) else ():
            yield "transform", f"Winograd F({tile},3)", arithmetic.winograd(x, sliding.w, tile, dtype)


def narrowed(case):
    return _with_inputs(case, lambda tensor: tensor.astype(_narrow_dtype(case)))


def _narrow_dtype(case):
    return FLOAT32 if case.dtype == FLOAT64 else (FLOAT16, BFLOAT16)[case.seed // 8 % 2]


def _with_inputs(case, change):
    return Plain(Case(case.seed, case.op, tuple(None if x is None else change(x) for x in case.inputs), case.data))
