"""Finds the memory around a view, which a kernel reads if it ignores the view's strides or offset."""

import sys
from typing import Any

import numpy as np

from kernelproof._dtypes import Array


def _memory(tensor: Array) -> Array | None:
    """Returns the bytes of the NumPy array or the PyTorch storage that a tensor is a view of."""
    root: Any = tensor
    while isinstance(root.base, np.ndarray):
        root = root.base
    if hasattr(root.base, "untyped_storage"):
        torch = sys.modules["torch"]
        return np.from_dlpack(torch.empty(0, dtype=torch.uint8, device="cpu").set_(root.base.untyped_storage()))
    # A received tensor owns no memory, so nothing beyond its own elements is ever read.
    dense = root.flags.owndata and (root.flags.c_contiguous or root.flags.f_contiguous)
    return root.ravel("K").view(np.uint8) if dense else None


def read_as_dense(tensor: Array) -> Array | None:
    """Returns what follows a strided tensor's first element in memory, in its shape, or None if that is not known."""
    if tensor.flags.c_contiguous:
        return None
    if (dense := tensor.transpose(np.argsort(tensor.strides, kind="stable")[::-1])).flags.c_contiguous:
        return dense.reshape(tensor.shape)
    if (memory := _memory(tensor)) is None:
        return None
    part = memory[tensor.ctypes.data - memory.ctypes.data :][: tensor.nbytes]
    return part.view(tensor.dtype).reshape(tensor.shape) if part.size == tensor.nbytes else None


def read_from_the_start(tensor: Array) -> Array | None:
    """Returns the same view at the start of its memory, or None if it starts there or that is not known."""
    memory = _memory(tensor)
    if memory is None or min(tensor.strides, default=0) < 0 or tensor.ctypes.data == memory.ctypes.data:
        return None
    return np.ndarray(tensor.shape, tensor.dtype, memory, 0, tensor.strides)
