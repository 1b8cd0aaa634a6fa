"""Tests whether something holds for every element of a tensor, and stops early if it does not."""

from collections.abc import Callable

import numpy as np

from kernelproof._dtypes import Array

from ..arrays.tiling import Box, in_parallel, split, widen
from .formats import Format, is_float

# A test is elementwise NumPy, on float64 or on integers. The GPU reference compiles it.
Test = Callable[[Array], Array]

HEAD = 64


def everywhere(tensor: Array, holds: Test) -> bool:
    def passes(values: Array) -> bool:
        return bool(holds(widen(values) if is_float(values.dtype) else values).all())

    if not tensor.size:
        return True
    if not passes(head(tensor)):
        return False
    if tensor.size <= HEAD:
        return True
    if not isinstance(tensor, np.ndarray):
        return tensor.everywhere(holds)
    failures: list[Box] = []

    def examine(box: Box) -> None:
        if not failures and not passes(tensor[box]):
            failures.append(box)

    in_parallel(examine, split(tensor.shape))
    return not failures


def head(tensor: Array) -> Array:
    """Returns the first few elements."""
    return tensor.flat[:HEAD] if isinstance(tensor, np.ndarray) else tensor.head


def all_integers(tensor: Array) -> bool:
    whole_type = not is_float(tensor.dtype)
    return whole_type or everywhere(tensor, lambda values: (values == np.rint(values)) | np.isnan(values))


def representable(tensor: Array, format: Format) -> bool:
    return everywhere(tensor, lambda values: (values == format.round(values)) | np.isnan(values))


def is_constant(tensor: Array) -> bool:
    if tensor.size < 2:
        return False
    first = head(tensor)[:1]
    first = widen(first) if is_float(first.dtype) else first
    return everywhere(tensor, lambda values: values == first)


def never_negative(tensor: Array) -> bool:
    return everywhere(tensor, lambda values: ~(values < 0))
