"""Reduce, a piece of the output and a part of its terms at a time."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from kernelproof._dtypes import FLOAT64, FLOATS, INT64, Array, round_to
from kernelproof._ops.reduce import ADDING_KINDS, INDEX_KINDS
from kernelproof._signature import Signature

from ..backend import Checkpoint, Inputs
from .pieces import PIECE, pieces

_ADJACENT = 256  # Where neighbouring outputs have neighbouring terms, a piece has this many, to use whole cache lines.


def reduce(signature: Signature[Any], inputs: Inputs, outputs: Sequence[Array], checkpoint: Checkpoint) -> None:
    op, x = signature.op, inputs[0]
    assert x is not None
    axes = op._axes(x.shape)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    cells, terms = x.transpose(*kept, *axes)[None], [x.shape[axis] for axis in axes]  # A scalar needs an axis too.
    out, count = outputs[0].reshape(cells.shape[: 1 + len(kept)]), math.prod(terms)

    def parts(piece: tuple[slice, ...], size: int) -> Iterator[Array]:
        for part in pieces(terms, PIECE // size):
            checkpoint()
            rows = cells[piece + part].reshape(size, -1)
            yield rows.astype(signature.compute_dtype, copy=False) if x.dtype in FLOATS else rows

    for piece in pieces(out.shape, max(PIECE // max(count, 1), 1 if x.ndim - 1 in axes else _ADJACENT)):
        target = out[piece]
        rows = parts(piece, target.size)
        if op.kind in ADDING_KINDS:
            zeros = np.zeros(target.size, FLOAT64 if x.dtype in FLOATS else INT64)
            result = sum((part.sum(axis=1, dtype=zeros.dtype) for part in rows), zeros)
            result = result / count if op.kind == "mean" else result
        else:
            best, places = _extremes(rows, largest=op.kind.endswith("max"))
            result = places if op.kind in INDEX_KINDS else best
        target[...] = round_to(result, out.dtype).reshape(target.shape)


def _extremes(parts: Iterable[Array], largest: bool) -> tuple[Array, Array]:
    """Each row's best value and its first place. NumPy's own argmax and argmin take the first NaN."""
    find, values, places, done = np.argmax if largest else np.argmin, [], [], 0
    for rows in parts:
        place = find(rows, axis=1, keepdims=True)
        values.append(np.take_along_axis(rows, place, 1))
        places.append(place + done)
        done += rows.shape[1]
        winner = find(np.hstack(values), axis=1, keepdims=True)
        values, places = ([np.take_along_axis(np.hstack(each), winner, 1)] for each in (values, places))
    return values[0], places[0]
