"""Turns what users call a tensor into a NumPy array, without importing the library that made it."""

import math
import sys
from collections.abc import Collection, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ._arguments import INT32_MAX, Shape, as_shape, integer, refuse
from ._cuda_tensors import CudaTensor, as_cuda_tensor, is_cupy_array
from ._dlpack import array_from_dlpack
from ._dtypes import FLOAT4, FLOAT32, FLOATS, INT32, TENSOR_DTYPES, Array, DType, as_dtype
from ._errors import Error, InvalidArgument
from ._fill import Fill
from ._quantized import Quantized, map_parts

Tensor = Array | Fill | CudaTensor  # only the embedded engine is given the last
Operand = Tensor | Quantized  # Once it has been read, a Quantized is made of Tensors.


class TensorSpec(NamedTuple):
    shape: Shape
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype.name}[{', '.join(map(str, self.shape))}]"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


def spec_of(tensor: Tensor) -> TensorSpec:
    return TensorSpec(tensor.shape, tensor.dtype)


def specs_of(operand: Any) -> Any:
    """A tensor's spec, or a Quantized that is made of its tensors' specs."""
    return map_parts(lambda _, tensor: spec_of(tensor), "", operand)


def as_operand(argument: str, value: object, in_place: bool = False) -> Operand:
    def read(name: str, part: object) -> Tensor:
        if type(part) is int and name.startswith(f"{argument}_zero_point"):  # Any other number is read as a float.
            return np.array(integer(name, part, -INT32_MAX), INT32)
        return as_tensor(name, part, in_place)

    operand: Operand = map_parts(read, argument, value)
    return operand


def as_tensor(argument: str, value: object, in_place: bool = False) -> Tensor:
    return value if isinstance(value, Fill) else as_data(argument, value, in_place)


def as_inputs(
    names: Sequence[str], values: Sequence[object], unread: Collection[str], in_place: bool
) -> tuple[Operand | None, ...]:
    """An input whose values do not matter becomes a Fill in the first input's dtype, and is never copied."""
    tensors: list[Operand | None] = []
    for name, value in zip(names, values, strict=True):
        if value is None or name not in unread or isinstance(value, Quantized):
            tensors.append(None if value is None else as_operand(name, value, in_place))
            continue
        shape = as_shape(name, (value if hasattr(value, "shape") else as_array(name, value)).shape)
        dtype = getattr(tensors[0], "dtype", FLOAT32)
        tensors.append(Fill("constant", shape, dtype if dtype in FLOATS else FLOAT32, value=0))
    return tuple(tensors)


def as_data(argument: str, value: object, in_place: bool) -> Array | CudaTensor:
    """With `in_place`, a tensor in CUDA memory stays there."""
    return (as_cuda_tensor(value) if in_place else None) or as_array(argument, value)


def outputs_in(actual: Any) -> tuple[object, ...]:
    # A tuple is several outputs. So is a list of tensors, but a list of numbers or of lists is one tensor.
    several = isinstance(actual, tuple) or (
        isinstance(actual, list) and any(item is None or getattr(item, "shape", ()) != () for item in actual)
    )
    outputs = tuple(actual) if several else (actual,)
    if all(output is None for output in outputs):
        raise InvalidArgument("actual: expected the kernel's output, got None; does the kernel return its result?")
    return outputs


def as_array(argument: str, value: object) -> Array:
    """A host array in native byte order, with any strides. It may share memory with `value`: never write to it."""
    try:
        array = _to_numpy(argument, value)
    except Error:
        raise
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise InvalidArgument(f"{argument}: cannot read a {type(value).__name__} as a tensor: {error}") from None
    if array.dtype.kind in "OSU":
        raise refuse(argument, "a tensor of numbers", value)
    return array.astype(as_dtype(argument, array.dtype, TENSOR_DTYPES), copy=False)


def to_torch(torch: Any, array: Array) -> Any:
    """A CPU tensor that shares the array's memory. PyTorch cannot read the dtypes of ml_dtypes but as bits."""
    if is_numpys(array.dtype):
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


def is_numpys(dtype: DType) -> bool:
    """Whether NumPy has it without ml_dtypes. `isbuiltin` would not do, since pickling clears that."""
    return dtype.type.__module__ == "numpy"


def _to_numpy(argument: str, value: Any) -> Array:
    if isinstance(value, Fill):
        return value.array()
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return np.array(value, np.float64)
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        if str(value.dtype) == "torch.float4_e2m1fn_x2":
            return unpacked(_shared_array(value.detach().view(torch.uint8).cpu()), FLOAT4)
        dtype = as_dtype(argument, value.dtype, TENSOR_DTYPES)
        host = value.detach().resolve_conj().resolve_neg().cpu()
        if dtype.isbuiltin == 1:
            return _shared_array(host)
        return _shared_array(host.view(getattr(torch, f"int{8 * dtype.itemsize}"))).view(dtype)
    if is_cupy_array(value):
        return np.asarray(value.get())
    if hasattr(value, "__dlpack__"):
        try:
            return array_from_dlpack(value)
        except (TypeError, ValueError, RuntimeError, BufferError):
            if not hasattr(value, "__array__"):  # which is how JAX gives an array that is sharded, or on a TPU
                raise
    return np.asarray(value)


def _shared_array(tensor: Any) -> Array:
    """DLPack leaves a PyTorch tensor's storage as it is, while after `numpy()` it could never be resized."""
    array: Array = np.from_dlpack(tensor)
    if array.size and not tensor.untyped_storage().data_ptr():
        raise BufferError("it has no memory of its own; pass a plain tensor")
    # The array's base leads to the storage, so that a kernel that ignores a view's strides can be replayed.
    base = SimpleNamespace(__array_interface__=array.__array_interface__, untyped_storage=tensor.untyped_storage)
    return np.asarray(base)


def unpacked(pairs: Array, dtype: DType) -> Array:
    """Reads 4-bit pairs, the low half of a byte first. They lie along the last axis, unless this is a transpose."""
    transposed = pairs.ndim > 1 and pairs.strides[-2] == 1 and pairs.strides[-1] != 1
    pairs = np.atleast_1d(pairs.swapaxes(-1, -2) if transposed else pairs)
    values = np.stack([pairs & 15, pairs >> 4], axis=-1).reshape(*pairs.shape[:-1], 2 * pairs.shape[-1]).view(dtype)
    return values.swapaxes(-1, -2) if transposed else values
