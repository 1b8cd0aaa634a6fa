"""Which problems the GPU reference takes on. The CPU's settles the rest."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelproof._dtypes import FLOAT64, INT64, Array
from kernelproof._ops import Conv, Pool, TopK
from kernelproof._ops.pool import SELECTING_KINDS
from kernelproof._signature import Signature

from ..verify.everywhere import everywhere
from ..verify.formats import is_float
from ..verify.outputs import read_outputs
from .launches import DTYPES


def within_reach(signature: Signature[Any], inputs: Sequence[Any], actual: Sequence[Any]) -> bool:
    op, values = signature.op, actual[0]
    if values is None or is_float(values.dtype) != is_float(signature.outputs[0].dtype):
        return False
    if any(not tensor.size or tensor.dtype not in DTYPES for tensor in (*inputs, *actual) if tensor is not None):
        return False
    _, indices, malformed = read_outputs(signature, actual)
    if malformed or (isinstance(op, TopK) and indices is None):
        return False
    if isinstance(op, Conv) and any(max(axis.size, axis.before, axis.after) >> 31 for axis in signature.geometry.axes):
        return False
    if signature.data_dtype == INT64:
        return everywhere(inputs[0], _held_by_float64)
    if signature.data_dtype == FLOAT64 and (
        isinstance(op, Conv) or (isinstance(op, Pool) and op.kind not in SELECTING_KINDS)
    ):
        return all(everywhere(tensor, _squares_safely) for tensor in inputs[:2])
    return True


def _held_by_float64(integers: Array) -> Array:
    held: Array = (integers > -(2.0**53)) & (integers < 2.0**53)
    return held


def _squares_safely(values: Array) -> Array:
    """The square of a product of two such neither overflows nor underflows."""
    size = np.abs(values)
    safe: Array = ((size > 2.0**-240) & (size < 2.0**240)) | (size == 0) | ~np.isfinite(size)
    return safe
