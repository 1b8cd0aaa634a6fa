"""Describes a tensor that lies in CUDA memory, so that the embedded engine can read it there."""

import math
import sys
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ._arguments import Shape
from ._dlpack import CUDA, describe
from ._dtypes import TENSOR_DTYPES, DType, as_dtype

ALIGNMENT = 256  # Kernels read a tensor in place only if it is dense, and starts on a multiple of this.
_LEGACY_DEFAULT_STREAM = 1


@dataclass(frozen=True, eq=False)
class CudaTensor:
    device: int
    address: int
    shape: Shape
    strides: Shape  # in elements
    dtype: DType
    owner: object  # keeps the memory alive
    given: object = None  # the caller's own object
    stream: int | None = None  # the caller's: its values are there once the work now queued on this has run

    @property
    def is_dense(self) -> bool:
        if self.strides == dense_strides(self.shape):
            return True
        steps = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in steps)


@lru_cache(maxsize=1024)
def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def is_cupy_array(value: object) -> bool:
    """Another thread may be half-way through importing CuPy, in which case nobody has such an array yet."""
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def as_cuda_tensor(value: Any) -> CudaTensor | None:
    """None if it lies elsewhere, or cannot be shared: reading it as a host array then copies it, or says why not."""
    try:
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            tensor = _of_torch(torch, value)
        elif is_cupy_array(value):
            tensor = _of_cupy(sys.modules["cupy"], value)
        else:
            tensor = _of_dlpack(value)
    except (TypeError, ValueError, RuntimeError, BufferError):
        return None
    return tensor if tensor and tensor.address and tensor.address % tensor.dtype.itemsize == 0 else None


def torch_stream(torch: Any, device: int) -> int:
    """The current stream's handle, as Triton reads it. Making a Stream object takes as long as a launch."""
    return int(torch._C._cuda_getCurrentRawStream(device))


@lru_cache(maxsize=64)
def _tensor_dtype(dtype: object) -> DType:
    return as_dtype("dtype", dtype, TENSOR_DTYPES)


def _of_torch(torch: Any, value: Any) -> CudaTensor | None:
    if not value.is_cuda or torch.version.hip or value.layout != torch.strided:
        return None
    plain, device = value.resolve_conj().resolve_neg(), value.get_device()
    dtype, stream = _tensor_dtype(value.dtype), torch_stream(torch, device)
    return CudaTensor(device, plain.data_ptr(), tuple(plain.shape), plain.stride(), dtype, plain, value, stream)


def _of_cupy(cupy: Any, value: Any) -> CudaTensor | None:
    if cupy.cuda.runtime.is_hip or not value.dtype.isnative or any(step % value.itemsize for step in value.strides):
        return None
    device, strides = value.device.id, tuple(step // value.itemsize for step in value.strides)
    dtype, stream = _tensor_dtype(value.dtype), cupy.cuda.get_current_stream(device).ptr
    return CudaTensor(device, value.data.ptr, value.shape, strides, dtype, value, value, stream)


def _of_dlpack(value: Any) -> CudaTensor | None:
    if not hasattr(value, "__dlpack_device__") or value.__dlpack_device__()[0] != CUDA:
        return None
    capsule = value.__dlpack__(stream=_LEGACY_DEFAULT_STREAM)  # the producer makes that stream wait for its own
    device, address, shape, strides, dtype = describe(capsule)
    strides = strides or dense_strides(shape)
    return CudaTensor(device, address, shape, strides, dtype, capsule, value, _LEGACY_DEFAULT_STREAM)
