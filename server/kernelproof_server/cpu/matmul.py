"""Matmul in blocks, each a product by BLAS."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelproof._dtypes import FLOAT64, Array, DType, round_to
from kernelproof._signature import Signature

from ..backend import Checkpoint, Inputs
from .elementwise import apply_expression
from .pieces import PIECE, pieces

_SIDE = 512  # A block has at most this many rows, columns and terms, so that each operand's is one piece.


def matmul(signature: Signature[Any], inputs: Inputs, outputs: Sequence[Array], checkpoint: Checkpoint) -> None:
    op, dtype = signature.op, signature.compute_dtype
    batch, m, n, k, _, _ = sizes = op._sizes_of(signature.specs)
    x, w, bias, *extras = inputs
    assert x is not None
    assert w is not None
    x = x[None] if x.ndim == 1 else x.swapaxes(-1, -2) if op.transpose_x else x
    w = w[:, None] if w.ndim == 1 else w.swapaxes(-1, -2) if op.transpose_w else w
    x, w, y = np.broadcast_to(x, (*batch, m, k)), np.broadcast_to(w, (*batch, k, n)), outputs[0].reshape(*batch, m, n)

    def like_y(tensor: Array) -> Array:
        return np.broadcast_to(tensor.reshape(sizes.as_matrices(tensor.shape)), y.shape)

    _, middle, longest = sorted(min(size, _SIDE) for size in (m, n, k))
    for matrices in pieces(batch, PIECE // (middle * longest)):
        for rows, columns in itertools.product(pieces((m,), _SIDE), pieces((n,), _SIDE)):
            block = (*matrices, *rows, *columns)
            total = _product(x[(*matrices, *rows)], w[(*matrices, slice(None), *columns)], dtype, checkpoint)
            if bias is not None:
                total += like_y(bias)[block].astype(dtype)
            if signature.tree is None:
                y[block] = round_to(total, y.dtype)
            else:
                operands = [total, *(like_y(extra)[block] for extra in extras if extra is not None)]
                apply_expression(signature.tree, operands, y[block], dtype, checkpoint)


def _product(x: Array, w: Array, dtype: DType, checkpoint: Checkpoint) -> Array:
    checkpoint()
    # The blocks' sums are added in float64, because one float32 total would drift over a long K.
    total = np.zeros((*x.shape[:-1], w.shape[-1]), FLOAT64)
    for (terms,) in pieces(x.shape[-1:], _SIDE):
        total += x[..., terms].astype(dtype, copy=False) @ w[..., terms, :].astype(dtype, copy=False)
        checkpoint()
    return total.astype(dtype, copy=False)
