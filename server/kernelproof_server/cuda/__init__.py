"""The CUDA backend. Importing it, and planning a kernel, need neither CuPy nor a GPU."""

import functools
import threading

from ..backend import Backend

_discovery = threading.Lock()


def find_gpus() -> tuple[tuple[Backend, ...], str]:
    """This process's GPUs, and the reason if there are none."""
    with _discovery:
        return _find_gpus()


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
        return (), f"the CUDA driver is missing or finds no device ({error})"
    return tuple(Gpu(index) for index in range(count)), "" if count else "the CUDA driver finds no device"
