"""Runs a Matmul of 8-bit integers or of float8 on Hopper's tensor cores, which read the data as it is."""

import math
from dataclasses import replace

from kernelproof._dtypes import BYTES, FLOAT32, INT32, limits_of
from kernelproof._ops import Matmul
from kernelproof._signature import Signature

from ..matmul.tma import plan_tma
from ..matmul.views import View
from ..program import Program, Target
from .factors import factored
from .rescale import Lookup

_BIAS = 2


def plan_eight_bit(signature: Signature[Matmul], target: Target) -> Program | None:
    x, w = (signature.input(slot).dtype for slot in range(_BIAS))
    operands = [factored(signature, slot) for slot in range(_BIAS)]
    if x.itemsize != 1 or w.itemsize != 1 or (x in BYTES) != (w in BYTES):
        return None
    if any(level.scale or level.zero_point for operand in operands for level in operand.levels):
        return None
    if any(operand.factor and math.prod(operand.factor.block) > 1 for operand in operands):
        return None
    exact = signature.is_exact
    if x in BYTES and not exact and _largest_sum(signature) > limits_of(INT32)[1]:
        return None
    scales = tuple(operand.factor and _as_view(signature, operand.factor) for operand in operands)
    return plan_tma(replace(signature, data_dtype=INT32 if exact else FLOAT32), target, scales)


def _largest_sum(signature: Signature[Matmul]) -> float:
    x, w = (max(map(abs, limits_of(signature.input(slot).dtype))) for slot in range(_BIAS))
    return x * w * signature.op._sizes_of(signature.specs).k


def _as_view(signature: Signature[Matmul], factor: Lookup) -> View:
    """Gives it the batch axes, rows and columns."""
    output = signature.outputs[0].shape
    shape = tuple(size if stride else 1 for size, stride in zip(output, factor.strides, strict=True))
    return View.dense(factor.buffer, factor.dtype, signature.op._sizes_of(signature.specs).as_matrices(shape))
