"""Reads DLPack tensors, those that NumPy alone refuses included: bfloat16 ones, and those on a device."""

import ctypes
from typing import Any

import numpy as np

from ._arguments import Shape
from ._dtypes import BFLOAT16, TENSOR_DTYPES, Array, DType, as_dtype

CUDA = 2
_HOST_READABLE = (1, 3, 11)  # CPU memory, and that pinned by CUDA or ROCm
_UINT, _BFLOAT = 1, 4
_KINDS = {0: "int", _UINT: "uint", 2: "float", _BFLOAT: "bfloat"}


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _BitsOfBfloat16:
    """Passes a producer on to NumPy, which has no bfloat16, with such a tensor described as unsigned integers."""

    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self.relabelled: _DLTensor | None = None

    def __dlpack__(self, **options: object) -> Any:
        self._capsule = self._producer.__dlpack__(**options)  # it owns the description until NumPy takes that over
        if (tensor := _tensor_in(self._capsule)).code == _BFLOAT:
            tensor.code, self.relabelled = _UINT, tensor
        return self._capsule


def array_from_dlpack(value: Any) -> Array:
    source: Any = _BitsOfBfloat16(value)
    try:
        if value.__dlpack_device__()[0] in _HOST_READABLE:
            array = np.from_dlpack(source)
        else:
            array = np.from_dlpack(source, device="cpu", copy=True)
    finally:
        if source.relabelled is not None:
            source.relabelled.code = _BFLOAT  # the producer may hand out the same description again
    return array if source.relabelled is None else array.view(BFLOAT16)


def describe(capsule: object) -> tuple[int, int, Shape, Shape | None, DType]:
    """The device's number, the address, the shape, the strides unless they are row-major, and the dtype."""
    tensor = _tensor_in(capsule)
    if tensor.code not in _KINDS or tensor.lanes != 1:
        raise BufferError("not a tensor of plain integers or floats")
    shape = tuple(tensor.shape[axis] for axis in range(tensor.ndim))
    strides = tuple(tensor.strides[axis] for axis in range(tensor.ndim)) if tensor.strides else None
    dtype = as_dtype("dtype", f"{_KINDS[tensor.code]}{tensor.bits}", TENSOR_DTYPES)
    return tensor.device[1], (tensor.data or 0) + tensor.byte_offset, shape, strides, dtype


def _tensor_in(capsule: object) -> _DLTensor:
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    name = name_of(capsule)
    if name not in (b"dltensor", b"dltensor_versioned"):
        raise BufferError("__dlpack__ did not return an unused DLPack capsule")
    # A versioned tensor starts with its version, a context, a deleter and flags: 8 bytes each.
    return _DLTensor.from_address(pointer_in(capsule, name) + (32 if name == b"dltensor_versioned" else 0))
