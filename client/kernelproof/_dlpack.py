"""Reads DLPack tensors, those that NumPy alone refuses included: bfloat16 ones, and those on a device."""

import ctypes
from typing import Any

import numpy as np

from ._arguments import Shape
from ._dtypes import BFLOAT16, TENSOR_DTYPES, Array, DType, as_dtype

CUDA = 2
_HOST = (1, 0)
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


class _Exported:
    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _HOST


def array_from_dlpack(value: Any) -> Array:
    if value.__dlpack_device__()[0] in _HOST_READABLE:
        capsule = export(value)
    else:
        capsule = value.__dlpack__(max_version=(1, 0), dl_device=_HOST, copy=True)
    head = _tensor_in(capsule)
    if head.code != _BFLOAT:
        return np.from_dlpack(_Exported(capsule))
    head.code = _UINT
    try:
        array = np.from_dlpack(_Exported(capsule))
    finally:
        head.code = _BFLOAT  # the producer may hand out the same description again
    return array.view(BFLOAT16)


def export(value: Any, **options: object) -> object:
    try:
        return value.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # a producer from before DLPack 1.0
        return value.__dlpack__(**options)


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
