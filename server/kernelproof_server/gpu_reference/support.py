"""Decides which problems the GPU reference takes on. The CPU's settles the rest."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelproof._dtypes import INT64, Array

from ..backend import Inputs
from ..explain.outputs import read_outputs
from ..families.expectation import Expectation
from ..families.sum import SumExpectation
from ..numerics.everywhere import everywhere
from ..numerics.formats import is_float
from .launches import DTYPES
from .reference import GpuReference


def is_supported(reference: GpuReference, actual: Sequence[Any]) -> bool:
    signature, inputs, values = reference.rules.signature, reference.rules.inputs, actual[0]
    if values is None or is_float(values.dtype) != is_float(signature.outputs[0].dtype):
        return False
    if any(not tensor.size or tensor.dtype not in DTYPES for tensor in (*inputs, *actual) if tensor is not None):
        return False
    if read_outputs(reference.rules, actual).findings or not reference.supported():
        return False
    return signature.data_dtype != INT64 or everywhere(reference.rules.input(0), _held_by_float64)


def has_range_for(expectation: Expectation, inputs: Inputs) -> bool:
    """Returns whether a sum's squared terms fit float64 unscaled, as the kernels need. Only float64 data may not."""
    if not isinstance(expectation, SumExpectation) or expectation.data.bits < 53:
        return True
    return all(everywhere(tensor, _squares_safely) for tensor in inputs[:3] if tensor is not None)


def _held_by_float64(integers: Array) -> Array:
    held: Array = (integers > -(2.0**53)) & (integers < 2.0**53)
    return held


def _squares_safely(values: Array) -> Array:
    """Marks the values of which the square of a product of two neither overflows nor underflows."""
    size = np.abs(values)
    safe: Array = ((size > 2.0**-240) & (size < 2.0**240)) | (size == 0) | ~np.isfinite(size)
    return safe
