"""Reads DLPack tensors that NumPy alone refuses: bfloat16 ones, and those on a device."""

import ctypes
from typing import Any

import numpy as np

from ._dtypes import BFLOAT16, Array

_HOST = (1, 0)
_HOST_READABLE = (1, 3, 11)  # CPU memory, and that pinned by CUDA or ROCm
_UINT, _BFLOAT = 1, 4


class _TensorHead(ctypes.Structure):
    """The start of a DLTensor, up to its type code."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


class _Exported:
    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _HOST


def array_from_dlpack(value: Any) -> Array:
    capsule = _export(value)
    head = _head_of(capsule)
    if head.code != _BFLOAT:
        return np.from_dlpack(_Exported(capsule))
    head.code = _UINT
    try:
        array = np.from_dlpack(_Exported(capsule))
    finally:
        head.code = _BFLOAT  # the producer may hand out the same description again
    return array.view(BFLOAT16)


def _export(value: Any) -> object:
    if value.__dlpack_device__()[0] not in _HOST_READABLE:
        return value.__dlpack__(max_version=(1, 0), dl_device=_HOST, copy=True)
    try:
        return value.__dlpack__(max_version=(1, 0))
    except TypeError:  # a producer from before DLPack 1.0
        return value.__dlpack__()


def _head_of(capsule: object) -> _TensorHead:
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    name = name_of(capsule)
    if name not in (b"dltensor", b"dltensor_versioned"):
        raise BufferError("__dlpack__ did not return an unused DLPack capsule")
    # A versioned tensor starts with its version, a context, a deleter and flags: 8 bytes each.
    return _TensorHead.from_address(pointer_in(capsule, name) + (32 if name == b"dltensor_versioned" else 0))
