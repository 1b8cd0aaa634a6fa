"""PyTorch on the GPU, on the very memory and stream that our kernels use."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cupy
import torch

from kernelproof._cuda_tensors import CudaTensor
from kernelproof._signature import Signature
from kernelproof._tensors import TensorSpec

from ..ops import workloads_for

Work = Callable[[], object]


def describe() -> str:
    return f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"


@contextlib.contextmanager
def on_current_stream(tf32: bool) -> Iterator[None]:
    stream = torch.cuda.ExternalStream(cupy.cuda.get_current_stream().ptr, cupy.cuda.Device().id)
    torch.backends.cuda.matmul.allow_tf32 = tf32
    with torch.cuda.stream(stream), torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=tf32):
        yield


def work_for(signature: Signature[Any], memory: Sequence[CudaTensor | None]) -> Work:
    specs = (*signature.inputs, *(part.spec for part in signature.parameters))
    tensors = [_as_torch(data, spec) for data, spec in zip(memory, specs, strict=False) if spec is not None]
    return workloads_for(signature.op).in_pytorch(signature, tensors)


def _as_torch(data: CudaTensor | None, spec: TensorSpec) -> Any:
    dtype = getattr(torch, spec.dtype.name)
    if data is None:  # Our gradients read only this input's shape, but PyTorch takes that from a tensor.
        return torch.zeros(spec.shape, dtype=dtype, device="cuda")
    return torch.from_dlpack(cupy.ndarray(spec.nbytes, "uint8", data.owner)).view(dtype).view(spec.shape)


def matmul(dtype: str, size: int) -> Work:
    left, right = torch.randn(2, size, size, dtype=getattr(torch, dtype), device="cuda")
    return lambda: left @ right.T
