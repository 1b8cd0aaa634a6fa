"""Turns a call's inputs into host arrays."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from kernelproof._cuda_tensors import CudaTensor, as_cuda_tensor
from kernelproof._dtypes import Array
from kernelproof._fill import BLOCK, Fill, write_fill
from kernelproof._tensors import Tensor, as_array

from .backend import Checkpoint, Inputs, Sources, carry_on
from .cores import usable_cores

_FILL_STEP = 1 << 20
_LARGEST_BASE = 32 << 20  # bytes
_MOST_THREADS = 8  # more only contend for the interpreter


def host_inputs(sources: Sources, checkpoint: Checkpoint = carry_on) -> Inputs:
    return [None if tensor is None else on_host(tensor, checkpoint) for tensor in sources]


def on_host(tensor: Tensor, checkpoint: Checkpoint = carry_on) -> Array:
    if isinstance(tensor, CudaTensor):
        return as_array("tensor", tensor.given)
    return _make(tensor, checkpoint) if isinstance(tensor, Fill) else tensor


def with_its_base(tensor: Tensor | None, fetch: Callable[[CudaTensor], Array] = on_host) -> Array | None:
    """Copies a view on a GPU with the tensor that it is part of, if that is small, so ignored strides can be named."""
    if not isinstance(tensor, CudaTensor):
        return None
    given: Any = tensor.given
    base = getattr(given, "_base", getattr(given, "base", None))  # PyTorch and CuPy name it differently.
    whole = None if base is None else as_cuda_tensor(base)
    if whole is None or not whole.is_dense or math.prod(whole.shape) * whole.dtype.itemsize > _LARGEST_BASE:
        return None
    if tensor.is_dense and tensor.address == whole.address:  # It has neither strides nor an offset to ignore.
        return None
    memory = fetch(whole).reshape(-1).view(np.uint8)
    strides = tuple(stride * tensor.dtype.itemsize for stride in tensor.strides)
    try:
        return np.ndarray(tensor.shape, tensor.dtype, memory, tensor.address - whole.address, strides)
    except (TypeError, ValueError):  # as_strided can reach beyond the base.
        return None


def _make(fill: Fill, checkpoint: Checkpoint) -> Array:
    flat = np.empty(math.prod(fill.shape), fill.dtype)
    threads = min(math.ceil(flat.size / _FILL_STEP), usable_cores(), _MOST_THREADS)
    block = BLOCK * (4 if threads > 2 else 1)  # between short NumPy calls, threads only queue for the GIL

    def write_share(thread: int) -> None:
        for first in range(thread * _FILL_STEP, flat.size, threads * _FILL_STEP):
            checkpoint()
            write_fill(fill, flat[first : first + _FILL_STEP], first, block)

    if threads == 1:
        write_share(0)
    elif threads:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(write_share, range(threads)))
    return flat.reshape(fill.shape)
