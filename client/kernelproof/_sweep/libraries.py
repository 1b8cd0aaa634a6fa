"""Moves buffers between NumPy and the library whose tensors the kernel takes, and tells when its GPU is lost."""

import importlib
import sys
from typing import Any

import numpy as np

from .._dtypes import FLOAT4, NIBBLE_INTEGERS, QUANTIZED_ONLY, Array, DType
from .._errors import InvalidArgument, Unavailable
from .._tensors import as_array, to_torch
from .convention import Convention
from .placement import Placement

_STICKY_CUDA_ERRORS = range(700, 720)  # After one of these, such as an illegal address, every CUDA call fails.


class Library:
    """This one is NumPy."""

    def upload(self, memory: Array) -> Any:
        """The result may share memory with the argument."""
        return memory

    def update(self, buffer: Any, memory: Array) -> None:
        """It writes as a user would, so that PyTorch's version counter sees the change."""
        buffer[...] = self.upload(memory)

    def view(self, buffer: Any, placement: Placement) -> Any:
        return placement.view(buffer)

    def synchronize(self) -> None:
        """Raises any error that the GPU has met. A kernel that takes host arrays may use one too."""
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.synchronize()

    def check(self) -> None:
        """Raises unless a tensor can go to the device and back."""
        self.synchronize()
        as_array("device", self.upload(np.zeros(1, np.float32)))

    def is_lost(self, error: BaseException) -> bool:
        """Whether the error has left the GPU unusable for this process."""
        if type(error).__module__.startswith("cupy") and getattr(error, "status", None) in _STICKY_CUDA_ERRORS:
            return True
        for _ in range(2):  # An error that does not stick, such as a bad launch, may be reported once more.
            try:
                self.check()
            except Exception:
                continue
            return False
        return True


class _Torch(Library):
    def __init__(self, torch: Any, device: str | None) -> None:
        if device in (None, "auto"):
            device = "cuda" if device and torch.cuda.is_available() else "cpu"
        self._torch, self._device = torch, device

    def upload(self, memory: Array) -> Any:
        return to_torch(self._torch, memory).to(self._device)

    def view(self, buffer: Any, placement: Placement) -> Any:
        return buffer.as_strided(placement.spec.shape, placement.strides, placement.start)

    def update(self, buffer: Any, memory: Array) -> None:
        buffer.detach().copy_(self.upload(memory))

    def synchronize(self) -> None:
        if self._device == "cpu":
            super().synchronize()
        else:
            self._torch.cuda.synchronize(self._device)


class _Cupy(Library):
    def __init__(self, cupy: Any, device: str | None) -> None:
        if device == "cpu":
            raise InvalidArgument("device: expected cuda or cuda:N for CuPy tensors, got 'cpu'")
        self._cupy, self._index = cupy, int(device[5:]) if device and ":" in device else None

    def upload(self, memory: Array) -> Any:
        with self._cupy.cuda.Device(self._index):
            return self._cupy.asarray(memory)

    def update(self, buffer: Any, memory: Array) -> None:
        with self._cupy.cuda.Device(self._index):
            buffer.set(memory)

    def view(self, buffer: Any, placement: Placement) -> Any:
        strides = tuple(stride * buffer.itemsize for stride in placement.strides)
        return self._cupy.lib.stride_tricks.as_strided(buffer[placement.start :], placement.spec.shape, strides)

    def synchronize(self) -> None:
        self._cupy.cuda.Device(self._index).synchronize()


def has_dtype(convention: Convention, dtype: DType) -> bool:
    """Whether the kernel's tensors can be of this dtype. PyTorch has 4-bit values only in pairs, and CuPy no float8."""
    lacking = {"numpy": (), "torch": (*NIBBLE_INTEGERS, FLOAT4), "cupy": QUANTIZED_ONLY}
    return dtype not in lacking[convention.tensors]


def library_for(convention: Convention) -> Library:
    name = convention.tensors
    if name == "numpy":
        return Library()
    try:
        module = importlib.import_module(name)
    except ImportError as error:
        raise InvalidArgument(f"tensors: {name} cannot be imported: {error}") from None
    library = (_Torch if name == "torch" else _Cupy)(module, convention.device)
    try:
        library.upload(np.zeros(1))
    except (RuntimeError, AssertionError) as error:
        raise Unavailable(f"device: {name} cannot use {convention.device or 'a GPU'}: {error}") from None
    return library
