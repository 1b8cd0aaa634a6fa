"""PyTorch and CuPy as `run(tensors=...)` needs them: their streams, their allocators and their tensors."""

import functools
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ._arguments import choice
from ._cuda_tensors import ALIGNMENT, as_cuda_tensor, torch_stream
from ._dtypes import Array, DType
from ._errors import InvalidArgument, ResourceExhausted, Unavailable
from ._quantized import flattened
from ._tensors import Tensor, TensorSpec, is_numpys, to_torch

TENSORS = ("numpy", "torch", "cupy")

# It queues a call, and returns the library's tensors. It takes `Call.tensors`, or in place of any, the address of a
# tensor that can be read in place on the library's current stream.
Launcher = Callable[[Sequence[Tensor | int | None]], tuple[Any, ...]]


class TensorLibrary(ABC):
    def __init__(self, module: Any) -> None:
        self._module = module

    @abstractmethod
    def gpu_of(self, value: object) -> int | None:
        """The GPU that a value lies on, if it is one of this library's tensors."""

    @abstractmethod
    def layout_of(self, value: object) -> Hashable:
        """The shape, dtype and GPU of one of this library's tensors that kernels can read in place, or else None."""

    @abstractmethod
    def address_of(self, tensor: Any) -> int: ...

    @abstractmethod
    def stream(self, gpu: int) -> int:
        """The handle of the caller's current stream."""

    @abstractmethod
    def empty(self, spec: TensorSpec, gpu: int) -> tuple[Any, int]:
        """A new tensor and its address. The GPU must be the current one.

        The library gives freed memory only to later work on the same stream, so a tensor may be dropped while the
        kernels that use it are still queued.
        """

    @abstractmethod
    def upload(self, array: Array, gpu: int | None) -> Any:
        """With no GPU, the tensor lies where the library puts a NumPy array."""


class _Torch(TensorLibrary):
    def gpu_of(self, value: Any) -> int | None:
        return value.get_device() if isinstance(value, self._module.Tensor) and value.is_cuda else None

    def layout_of(self, value: Any) -> Hashable:
        torch = self._module
        if type(value) not in (torch.Tensor, torch.nn.Parameter) or value.layout != torch.strided or value.is_nested:
            return None
        in_place = value.is_cuda and value.is_contiguous() and not value.is_neg() and value.data_ptr() % ALIGNMENT == 0
        return (value.shape, value.dtype, value.get_device()) if in_place else None

    def address_of(self, tensor: Any) -> int:
        return int(tensor.data_ptr())

    def stream(self, gpu: int) -> int:
        self._require_cuda()
        return torch_stream(self._module, gpu)

    def empty(self, spec: TensorSpec, gpu: int) -> tuple[Any, int]:
        torch = self._module
        try:
            tensor = torch.empty(spec.shape, dtype=getattr(torch, _name_of(spec.dtype)), device=gpu)
        except torch.cuda.OutOfMemoryError as error:
            raise ResourceExhausted(f"out of memory on cuda:{gpu}: {error}") from None
        return tensor, tensor.data_ptr()

    def upload(self, array: Array, gpu: int | None) -> Any:
        tensor = to_torch(self._module, array if array.flags.writeable else array.copy())
        if gpu is None:
            return tensor
        self._require_cuda()
        return tensor.to(gpu)

    def _require_cuda(self) -> None:
        if not self._module.backends.cuda.is_built():
            raise Unavailable("tensors: the inputs are on a GPU, and this PyTorch was built without CUDA")


class _Cupy(TensorLibrary):
    def gpu_of(self, value: Any) -> int | None:
        return value.device.id if isinstance(value, self._module.ndarray) else None

    def layout_of(self, value: Any) -> Hashable:
        if not isinstance(value, self._module.ndarray) or not value.dtype.isnative:
            return None
        in_place = value.flags.c_contiguous and value.data.ptr % ALIGNMENT == 0
        return (value.shape, value.dtype, value.data.device_id) if in_place else None

    def address_of(self, tensor: Any) -> int:
        return int(tensor.data.ptr)

    def stream(self, gpu: int) -> int:
        return int(self._module.cuda.get_current_stream(gpu).ptr)

    def empty(self, spec: TensorSpec, gpu: int) -> tuple[Any, int]:
        tensor = self._module.empty(spec.shape, self._held(spec.dtype))
        return tensor, tensor.data.ptr

    def upload(self, array: Array, gpu: int | None) -> Any:
        try:
            with self._module.cuda.Device(gpu):
                return self._module.asarray(array, self._held(array.dtype))
        except self._module.cuda.runtime.CUDARuntimeError as error:
            raise Unavailable(f"tensors: cupy cannot use a GPU: {error}") from None

    @staticmethod
    def _held(dtype: DType) -> DType:
        if dtype.itemsize == 1 and not is_numpys(dtype):
            raise InvalidArgument(f'tensors: CuPy has no {dtype.name}; ask for "torch", or for another out_dtype')
        return dtype


def library_named(name: object) -> TensorLibrary | None:
    """None stands for NumPy."""
    return None if choice("tensors", name, TENSORS) == "numpy" else _imported(name)


def gpu_of_inputs(library: TensorLibrary, given: Sequence[object]) -> int | None:
    """The one GPU that holds any input."""
    gpus = set()
    for value in flattened(given, len(given)):
        if (gpu := library.gpu_of(value)) is not None:
            gpus.add(gpu)
        elif tensor := as_cuda_tensor(value):
            gpus.add(tensor.device)
    if len(gpus) > 1:
        names = " and ".join(f"cuda:{gpu}" for gpu in sorted(gpus))
        raise InvalidArgument(f"inputs: expected one GPU, for the results to stay on, got {names}")
    return gpus.pop() if gpus else None


@functools.cache
def _imported(name: str) -> TensorLibrary:
    try:
        return (_Torch if name == "torch" else _Cupy)(importlib.import_module(name))
    except ImportError as error:
        raise InvalidArgument(f"tensors: {name} cannot be imported: {error}") from None


@functools.cache
def _name_of(dtype: DType) -> str:
    """Asking a dtype for its name takes longer than an allocation."""
    return dtype.name
