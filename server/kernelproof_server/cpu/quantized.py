"""Runs a quantised Matmul or Conv as the plain one, on operands that it has dequantised."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernelproof._dtypes import FLOAT64, INT64, Array, DType
from kernelproof._scaling import Parameter
from kernelproof._signature import Signature

from ..backend import Checkpoint, Inputs
from .pieces import pieces


def as_plain(signature: Signature[Any]) -> Signature[Any]:
    """Integers are summed in float64, which holds any sum of theirs exactly."""
    data_dtype = FLOAT64 if signature.sums_integers else signature.data_dtype
    plain = replace(signature, data_dtype=data_dtype, quantized=False, scalings=())
    operands = (signature.input(slot)._replace(dtype=plain.compute_dtype) for slot in (0, 1))
    return replace(plain, inputs=(*operands, *signature.inputs[2:]))


def dequantized_bytes(signature: Signature[Any]) -> int:
    plain = as_plain(signature)
    return plain.input(0).nbytes + plain.input(1).nbytes + signature.is_exact * 8 * signature.outputs[0].size


def run_dequantized(
    kernel: Callable[..., None],
    signature: Signature[Any],
    inputs: Inputs,
    outputs: Sequence[Array],
    checkpoint: Checkpoint,
) -> None:
    plain = as_plain(signature)
    operands = [_dequantized(signature, inputs, slot, plain.compute_dtype, checkpoint) for slot in (0, 1)]
    # An exact sum wraps as int32 does, where a store to int32 would saturate.
    y = np.empty(outputs[0].shape, INT64) if signature.is_exact else outputs[0]
    kernel(plain, [*operands, *inputs[2 : len(plain.inputs)]], [y], checkpoint)
    outputs[0][...] = y


def _dequantized(signature: Signature[Any], inputs: Any, slot: int, dtype: DType, checkpoint: Checkpoint) -> Array:
    def entries(parameter: Parameter, piece: tuple[slice, ...]) -> Array:
        places = (np.arange(part.start, part.stop) // size for part, size in zip(piece, parameter.block, strict=True))
        grid = inputs[parameter.slot].reshape(parameter.grid)
        index = [at if count > 1 else at[:1] for at, count in zip(places, parameter.grid, strict=True)]
        return np.asarray(grid[np.ix_(*index)].astype(dtype))

    values = np.empty(inputs[slot].shape, dtype)
    for piece in pieces(values.shape):
        checkpoint()
        values[piece] = inputs[slot][piece].astype(dtype)
        for scale, zero_point, _ in signature.levels(slot):
            if zero_point:
                values[piece] -= entries(zero_point, piece)
            if scale:
                values[piece] *= entries(scale, piece)
    return values
