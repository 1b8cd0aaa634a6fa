"""TopK by partitioning integer ranks. A long row is read in pieces, each competing with the best so far."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelproof._dtypes import FLOAT32, FLOATS, Array, round_to
from kernelproof._signature import Signature

from ..backend import Checkpoint, Inputs
from .pieces import PIECE, pieces

_SORT_UP_TO = 32  # a row this short is quicker to sort
_BYTES_A_CANDIDATE = 64  # at the peak of _best, on 64-bit data


def topk(signature: Signature[Any], inputs: Inputs, outputs: Sequence[Array], checkpoint: Checkpoint) -> None:
    op = signature.op
    assert inputs[0] is not None
    x, values, indices = (tensor.swapaxes(op.axis, -1) for tensor in (inputs[0], *outputs))
    length = x.shape[-1]
    for piece in pieces(x.shape[:-1], PIECE // length):
        rows = x[piece].reshape(-1, length)
        chosen = _best(rows, op.k, op.largest, checkpoint)
        indices[piece] = chosen.reshape(indices[piece].shape)
        values[piece] = round_to(rows[np.arange(len(rows))[:, None], chosen], values.dtype).reshape(values[piece].shape)


def topk_copies(signature: Signature[Any]) -> int:
    """The bytes of one row's candidates: the best k so far, and as many fresh ones, each with its rank and index."""
    k, length = signature.op.k, signature.input(0).shape[signature.op.axis]
    return int(min(2 * k, length) * _BYTES_A_CANDIDATE)


def _best(rows: Array, k: int, largest: bool, checkpoint: Checkpoint) -> Array:
    if rows.shape[1] <= _SORT_UP_TO:
        checkpoint()
        return _ranks(rows, largest).argsort(-1, kind="stable")[:, :k]
    ranks, chosen = _ranks(rows[:, :0], largest), np.empty((len(rows), 0), np.int64)
    for (columns,) in pieces(rows.shape[1:], max(PIECE, k)):
        checkpoint()
        fresh = _ranks(rows[:, columns], largest)
        ranks = np.hstack([ranks, fresh])
        chosen = np.hstack([chosen, np.broadcast_to(np.arange(columns.start, columns.stop), fresh.shape)])
        keep = _lowest(ranks, k)
        ranks, chosen = ranks[keep].reshape(-1, k), chosen[keep].reshape(-1, k)
    return np.take_along_axis(chosen, np.argsort(ranks, axis=-1, kind="stable"), -1)


def _lowest(ranks: Array, k: int) -> Array:
    """A mask of the k lowest in each row, the earlier of equals first."""
    threshold = np.partition(ranks, k - 1, axis=-1)[:, k - 1 : k]
    below, tied = ranks < threshold, ranks == threshold
    mask: Array = below | (tied & (tied.cumsum(-1) <= k - below.sum(-1, keepdims=True)))
    return mask


def _ranks(values: Array, largest: bool) -> Array:
    """Integers that are lowest for the best values. The two zeros tie, and so do all NaNs."""
    if values.dtype in FLOATS:
        floats = values.astype(FLOAT32) if values.itemsize < 4 else values
        bits = floats.view(f"int{8 * floats.itemsize}")
        top = np.iinfo(bits.dtype).max
        values = np.where(np.isnan(floats), top, np.where(bits < 0, -(bits & top), bits))
    return ~values if largest else values
