"""Pool's gradient, which hands each element of dy to the cell that its window chose, or to all of its cells."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelproof._dtypes import FLOAT64, Array, round_to
from kernelproof._ops.pool import SELECTING_KINDS
from kernelproof._signature import Signature

from ..backend import Checkpoint, Inputs
from .pieces import PIECE, pieces
from .pool import PoolWindows, divisors, select
from .scatter import Totals
from .windows import as_planes


def pool_grad(signature: Signature[Any], inputs: Inputs, outputs: Sequence[Array], checkpoint: Checkpoint) -> None:
    op, geometry, dtype = signature.op.op, signature.geometry, signature.compute_dtype
    dy, x, indices = (None if tensor is None else as_planes(tensor, geometry.channels_last) for tensor in inputs)
    assert dy is not None
    x = None if x is None else np.ascontiguousarray(x)
    dx = as_planes(outputs[0], geometry.channels_last)
    windows, totals = PoolWindows(geometry.axes, dtype, checkpoint), Totals(dx)
    for piece in pieces(dy.shape, PIECE // (windows.tap_count if indices is None else 1)):
        checkpoint()
        planes, shares = piece[:2], dy[piece].astype(dtype)
        if op.kind not in SELECTING_KINDS:
            if op.kind == "avg":
                shares = (shares / divisors(geometry.axes, piece[2], op.count_include_pad)).astype(dtype)
            for offsets, padded in windows.offsets(piece[2]):
                totals.add(planes, offsets, np.where(padded, 0, shares[..., None]))
            continue
        given = _winners(op.kind, windows, x, piece) if indices is None else indices[piece]
        chosen = np.clip(given, 0, dx.shape[2] - 1)
        if op.kind == "absmax":
            assert x is not None
            shares *= np.nan_to_num(np.sign(np.take_along_axis(x[planes], chosen, -1).astype(dtype)))
        totals.add(planes, chosen, np.where(chosen == given, shares, 0))  # An index outside the plane gets nothing.
    for piece, sums in totals.in_pieces(checkpoint):
        dx[piece] = round_to(sums.astype(dtype), dx.dtype)


def pool_grad_copies(signature: Signature[Any]) -> int:
    """The bytes of the running sums, and of x transposed."""
    return signature.outputs[0].size * FLOAT64.itemsize + signature.input(1).nbytes * signature.geometry.channels_last


def _winners(kind: str, windows: PoolWindows, x: Array | None, piece: tuple[slice, ...]) -> Array:
    """The first best cell of each window, or its last NaN, as in PyTorch."""
    assert x is not None
    best, chosen = select(kind, windows.gather(x, *piece))
    if np.isnan(best).any():
        for cells, offsets, _ in windows.gather(x, *piece):
            chosen = np.maximum(chosen, np.where(np.isnan(cells), offsets, -1).max(-1))
    return chosen
