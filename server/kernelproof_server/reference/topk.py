"""TopK's values. Which of several equal values is taken is the kernel's choice, so there are no reference indices."""

import numpy as np

from kernelproof._dtypes import Array

from ..backend import Checkpoint
from .halves import computable
from .tiling import TILE, Box, in_parallel, split

_PIECE = 8 * TILE


def sortable(values: Array) -> Array:
    """The same values in a dtype that NumPy sorts quickly, with every NaN last."""
    return computable(values) if values.dtype.itemsize == 2 and values.dtype.kind not in "iu" else values


def top_values(x: Array, k: int, largest: bool, checkpoint: Checkpoint) -> Array:
    """The best k values along the last axis, best first, in the dtype of x. NaN ranks highest."""
    length = x.shape[-1]
    if k and length > max(_PIECE, 4 * k):  # few, long rows: shortlist each piece, so that every core has work
        pieces = [x[..., part] for (part,) in split((length,), max(_PIECE, 4 * k))]
        shortlists = in_parallel(lambda piece: _best(piece, min(k, piece.shape[-1]), largest), pieces, checkpoint)
        return top_values(np.concatenate(shortlists, axis=-1), k, largest, checkpoint)
    top = np.empty((*x.shape[:-1], k), x.dtype)

    def fill(rows: Box) -> None:
        top[rows] = _best(x[rows], k, largest)

    if top.size:
        in_parallel(fill, split(x.shape[:-1], _PIECE // length), checkpoint)
    return top


def _best(x: Array, k: int, largest: bool) -> Array:
    best = np.empty((*x.shape[:-1], k), x.dtype)
    for rows in split(x.shape[:-1], _PIECE // x.shape[-1]):
        keys = sortable(x[rows])
        keys = np.array(keys, order="C", copy=None if keys.dtype != x.dtype else True)
        keys.partition(-k if largest else k - 1)
        best[rows] = np.sort(keys[..., -k:])[..., ::-1] if largest else np.sort(keys[..., :k])
    return best
