"""Describes a tensor that lies in CUDA memory, so that the embedded engine can read it there."""

import contextlib
import math
import sys
from dataclasses import dataclass
from typing import Any

from ._arguments import Shape
from ._dlpack import CUDA, describe, export
from ._dtypes import DType


@dataclass(frozen=True, eq=False)
class CudaTensor:
    """A caller's is ready once the work that is now queued on CUDA's legacy default stream has run."""

    device: int
    address: int
    shape: Shape
    strides: Shape  # in elements
    dtype: DType
    owner: object  # keeps the memory alive
    given: object = None  # the caller's own object

    @property
    def is_dense(self) -> bool:
        steps = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in steps)


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def as_cuda_tensor(value: Any) -> CudaTensor | None:
    """None if it lies elsewhere, or cannot be shared: reading it as a host array then copies it, or says why not."""
    try:
        if not hasattr(value, "__dlpack_device__") or value.__dlpack_device__()[0] != CUDA:
            return None
        shared, on_its_device = value, contextlib.nullcontext()
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            shared, on_its_device = value.detach().resolve_conj().resolve_neg(), torch.cuda.device(value.device)
        elif (cupy := sys.modules.get("cupy")) and isinstance(value, cupy.ndarray):
            on_its_device = value.device
        with on_its_device:
            capsule = export(shared, stream=1)  # the producer makes the legacy default stream wait for its own
        device, address, shape, strides, dtype = describe(capsule)
    except (TypeError, ValueError, RuntimeError, BufferError):
        return None
    if address % dtype.itemsize:
        return None
    return CudaTensor(device, address, shape, strides or dense_strides(shape), dtype, capsule, value)
