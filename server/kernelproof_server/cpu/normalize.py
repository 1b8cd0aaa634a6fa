"""Softmax and the norms. A long row is read in parts, once for each statistic and once for the results."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelproof._dtypes import FLOAT64, Array, DType, round_to
from kernelproof._signature import Signature

from ..backend import Checkpoint, Inputs
from .pieces import PIECE, pieces


@dataclass(frozen=True)
class _Rows:
    """Some rows of x and of the output, which lie along their last axis."""

    x: Array
    out: Array
    compute: DType
    checkpoint: Checkpoint

    def parts(self) -> Iterator[tuple[slice, Array]]:
        for (columns,) in pieces(self.x.shape[-1:]):
            self.checkpoint()
            yield columns, self.x[..., columns].astype(self.compute, copy=False)

    def max(self) -> Array:
        return np.asarray(np.max([x.max(-1, keepdims=True) for _, x in self.parts()], axis=0))

    def sum(self, term: Callable[[Array], Array]) -> Array:
        """NumPy adds strided values one by one, so this is in float64."""
        return np.asarray(sum(term(x).sum(-1, FLOAT64, keepdims=True) for _, x in self.parts()))

    def mean(self, term: Callable[[Array], Array]) -> Array:
        return np.asarray(self.sum(term) / self.x.shape[-1], self.compute)

    def store(self, columns: slice, results: Array) -> None:
        self.out[..., columns] = round_to(results, self.out.dtype)


def softmax(signature: Signature[Any], inputs: Inputs, outputs: Sequence[Array], checkpoint: Checkpoint) -> None:
    for rows in _rows(signature, inputs, outputs, signature.op.axis, checkpoint):
        _softmax(rows, signature.op.log)


def layer_norm(signature: Signature[Any], inputs: Inputs, outputs: Sequence[Array], checkpoint: Checkpoint) -> None:
    for rows in _rows(signature, inputs, outputs, -1, checkpoint):
        _norm(rows, rows.mean(lambda x: x), signature.op.eps, *inputs[1:])


def rms_norm(signature: Signature[Any], inputs: Inputs, outputs: Sequence[Array], checkpoint: Checkpoint) -> None:
    for rows in _rows(signature, inputs, outputs, -1, checkpoint):
        _norm(rows, 0.0, signature.op.eps, *inputs[1:])


def _rows(
    signature: Signature[Any], inputs: Inputs, outputs: Sequence[Array], axis: int, checkpoint: Checkpoint
) -> Iterator[_Rows]:
    assert inputs[0] is not None
    x, out = np.moveaxis(inputs[0], axis, -1), np.moveaxis(outputs[0], axis, -1)
    for piece in pieces(x.shape[:-1], PIECE // x.shape[-1]):
        yield _Rows(x[piece], out[piece], signature.compute_dtype, checkpoint)


def _softmax(rows: _Rows, log: bool) -> None:
    top = rows.max()
    total = rows.sum(lambda x: np.exp(x - top)).astype(rows.compute)
    for columns, x in rows.parts():
        rows.store(columns, x - top - np.log(total) if log else np.exp(x - top) / total)


def _norm(
    rows: _Rows, center: Array | float, eps: float, weight: Array | None = None, bias: Array | None = None
) -> None:
    factor = 1 / np.sqrt(rows.mean(lambda x: np.square(x - center)) + eps)
    for columns, x in rows.parts():
        y = (x - center) * factor
        if weight is not None:
            y *= weight[columns].astype(rows.compute)
        if bias is not None:
            y += bias[columns].astype(rows.compute)
        rows.store(columns, y)
