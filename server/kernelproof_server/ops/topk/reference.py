"""Computes TopK's values. The choice among equal values is the kernel's, so there are no reference indices."""

import math

import numpy as np

from kernelproof._dtypes import Array

from ...arrays.halves import sortable
from ...arrays.tiling import TILE, Box, in_parallel, split

_PIECE = 8 * TILE
_LEAST_DEPTH = 24  # with fewer values to a lane, a shortlist costs more than it saves


def top_values(x: Array, k: int, largest: bool) -> Array:
    """Returns the best k values along the last axis, best first, in the dtype of x. NaN ranks highest."""
    length = x.shape[-1]
    if k and length > max(_PIECE, 4 * k):  # few, long rows: shortlist each piece, so that every core has work
        pieces = [x[..., part] for (part,) in split((length,), max(_PIECE, 4 * k))]
        shortlists = in_parallel(lambda piece: _best(piece, min(k, piece.shape[-1]), largest), pieces)
        return top_values(np.concatenate(shortlists, axis=-1), k, largest)
    top = np.empty((*x.shape[:-1], k), x.dtype)

    def fill(rows: Box) -> None:
        top[rows] = _best(x[rows], k, largest)

    if top.size:
        in_parallel(fill, split(x.shape[:-1], _PIECE // length))
    return top


def _best(x: Array, k: int, largest: bool) -> Array:
    best = np.empty((*x.shape[:-1], k), x.dtype)
    for rows in split(x.shape[:-1], _PIECE // x.shape[-1]):
        keys = _shortlist(sortable(x[rows]), k, largest)
        keys = np.array(keys, order="C", copy=None if keys.dtype != x.dtype else True)
        keys.partition(-k if largest else k - 1)
        best[rows] = np.sort(keys[..., -k:])[..., ::-1] if largest else np.sort(keys[..., :k])
    return best


def _shortlist(keys: Array, k: int, largest: bool) -> Array:
    """Returns a part of each row that holds its best k values: the k interleaved lanes whose own best rank highest."""
    length = keys.shape[-1]
    depth = math.isqrt(length // k)
    if depth < _LEAST_DEPTH or keys.strides[-1] != keys.itemsize:
        return keys
    whole = length - length % depth
    lanes = keys[..., :whole].reshape(*keys.shape[:-1], depth, -1)
    heads = lanes.max(axis=-2) if largest else lanes.min(axis=-2)
    if not largest and (heads != heads).any():  # a NaN hides its lane's least value
        return keys
    chosen = np.argpartition(heads, -k)[..., -k:] if largest else np.argpartition(heads, k - 1)[..., :k]
    listed = np.take_along_axis(lanes, chosen[..., None, :], -1)
    return np.concatenate([listed.reshape(*keys.shape[:-1], -1), keys[..., whole:]], axis=-1)
