"""TopK by partitioning integer ranks. A long row is read in pieces, each competing with the best so far."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelproof._dtypes import FLOAT32, FLOATS, Array, round_to
from kernelproof._signature import Signature

from ..backend import Checkpoint, Inputs
from .pieces import PIECE, pieces

_SORT_UP_TO = 32  # a row this short is quicker to sort
_BYTES_A_CANDIDATE = 48  # at the peak, on 64-bit data that is all ties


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
    """The bytes of a row's candidates, with their ranks and indices. For a large k, the whole row competes at once."""
    k, length = signature.op.k, signature.input(0).shape[signature.op.axis]
    return int(_BYTES_A_CANDIDATE * (length if k > PIECE else min(2 * k, length)))


def _best(rows: Array, k: int, largest: bool, checkpoint: Checkpoint) -> Array:
    if rows.shape[1] <= _SORT_UP_TO:
        checkpoint()
        return _ranks(rows, largest).argsort(-1, kind="stable")[:, :k]
    if k > PIECE:  # Such rows come one at a time.
        return _merged(rows[0], k, largest, checkpoint)[None]
    ranks, chosen = _ranks(rows[:, :0], largest), np.empty((len(rows), 0), np.int64)
    for (columns,) in pieces(rows.shape[1:], PIECE):
        checkpoint()
        fresh = _ranks(rows[:, columns], largest)
        ranks = np.hstack([ranks, fresh])
        chosen = np.hstack([chosen, np.broadcast_to(np.arange(columns.start, columns.stop), fresh.shape)])
        keep = _lowest(ranks, k)
        ranks, chosen = ranks[keep].reshape(-1, k), chosen[keep].reshape(-1, k)
    return np.take_along_axis(chosen, np.argsort(ranks, axis=-1, kind="stable"), -1)


def _merged(row: Array, k: int, largest: bool, checkpoint: Checkpoint) -> Array:
    """Sorts each piece, then merges them a range of ranks at a time, so that no step is too long to be cancelled."""
    runs = []
    for (columns,) in pieces(row.shape):
        checkpoint()
        ranks = _ranks(row[columns], largest)
        order = ranks.argsort(kind="stable")
        runs.append((ranks[order], order.astype(np.int32), columns.start))
    step = max(PIECE // len(runs) // 4, 1)
    limits = np.unique(np.sort(np.concatenate([ranks[::step] for ranks, _, _ in runs]))[:: PIECE // step])
    # Each limit's own ties form a range, since they may be many, and need no sorting.
    edges = [
        np.append(np.sort([0, *ranks.searchsorted(limits), *ranks.searchsorted(limits, "right")]), len(ranks))
        for ranks, _, _ in runs
    ]
    chosen, done = np.empty(k, np.int64), 0
    for number in range(2 * len(limits) + 1):
        checkpoint()
        parts = [(run, slice(*own[number : number + 2])) for run, own in zip(runs, edges, strict=True)]
        best = np.concatenate([ranks[part] for (ranks, _, _), part in parts]).argsort(kind="stable")[: k - done]
        chosen[done : done + len(best)] = np.concatenate(
            [order[part] + np.int64(start) for (_, order, start), part in parts]
        )[best]
        if (done := done + len(best)) == k:
            break
    return chosen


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
