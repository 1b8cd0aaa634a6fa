"""The CUDA backend. Importing it, and planning a kernel, need neither CuPy nor a GPU."""

import functools
import threading

from kernelproof._errors import Error, Unavailable

from ..backend import Backend
from .accelerator import Accelerator
from .presence import sign_of_gpu

_DRIVER_CURE = (
    "see that nvidia-smi works here (a container needs --gpus), "
    "and with a driver older than 580 install kernelproof[cuda12] in place of [cuda13]"
)
_discovery = threading.Lock()


def find_gpus() -> tuple[tuple[Backend, ...], str]:
    """This process's GPUs, and the reason if there are none."""
    with _discovery:
        return _find_gpus()


def refuse_unusable_gpu(backend: Backend) -> None:
    """Raises Unavailable if `backend` is a GPU that cannot run a kernel, or the CPU in place of one that is here."""
    way_out = "To use the CPU instead, pass --device cpu"
    if isinstance(backend, Accelerator):
        try:
            backend.self_test()
        except Error as error:
            raise Unavailable(f"device: {backend.device.name} cannot run a kernel: {error}. {way_out}") from None
    elif backend.device.kind == "cpu" and (sign := sign_of_gpu()):
        raise Unavailable(f"device: an NVIDIA GPU is here ({sign}), but cannot be used: {find_gpus()[1]}. {way_out}")


@functools.cache
def _find_gpus() -> tuple[tuple[Backend, ...], str]:
    try:
        import cupy

        from .gpu import Gpu
    except ImportError as error:
        return (), f"CuPy is missing ({str(error).strip().splitlines()[0]}); install kernelproof[cuda13] or [cuda12]"
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        return (), f"the CUDA driver is missing or finds no device ({error}); {_DRIVER_CURE}"
    return tuple(
        Gpu(index) for index in range(count)
    ), "" if count else f"the CUDA driver finds no device; {_DRIVER_CURE}"
