"""Copies between host arrays and the current GPU, on a given stream. A copy is done when its function returns."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from kernelproof._dtypes import Array

from ..block_pool import BlockPool
from ..cores import usable_cores

_PIECE = 8 << 20
_MOST_THREADS = 8  # one thread copies at a fraction of the bus's speed
_WORTH_PINNING = 1 << 20


def _lock_pages(size: int) -> Any:
    try:
        return cupy.cuda.PinnedMemory(size, runtime.hostAllocPortable)
    except runtime.CUDARuntimeError as error:
        raise MemoryError(error) from None


_POOL = BlockPool(_lock_pages, budget=1 << 30, smallest=_WORTH_PINNING)
pinned_array = _POOL.array


def upload(array: Array, address: int, stream: int) -> None:
    def copy(host: Array, offset: int, stage: Array | None) -> None:
        if stage is not None:
            np.copyto(stage, host)
        source = host if stage is None else stage
        runtime.memcpyAsync(address + offset, source.ctypes.data, host.size, runtime.memcpyHostToDevice, stream)
        runtime.streamSynchronize(stream)

    _in_pieces(np.ascontiguousarray(array), copy)


def download(address: int, array: Array, stream: int) -> None:
    def copy(host: Array, offset: int, stage: Array | None) -> None:
        landing = host if stage is None else stage
        runtime.memcpyAsync(landing.ctypes.data, address + offset, host.size, runtime.memcpyDeviceToHost, stream)
        runtime.streamSynchronize(stream)
        if stage is not None:
            np.copyto(host, stage)

    _in_pieces(array, copy)


def _in_pieces(array: Array, copy: Callable[[Array, int, Array | None], None]) -> None:
    """Large pageable arrays pass through pinned stages, one to a thread."""
    flat = array.reshape(-1).view(np.uint8)
    if flat.size < 2 * _PIECE or runtime.pointerGetAttributes(flat.ctypes.data).type == runtime.memoryTypeHost:
        if flat.size:
            copy(flat, 0, None)
        return

    threads, device = min(flat.size // _PIECE, usable_cores(), _MOST_THREADS), runtime.getDevice()

    def copy_share(thread: int) -> None:
        runtime.setDevice(device)
        stage = _POOL.borrow(_PIECE)
        for offset in range(thread * _PIECE, flat.size, threads * _PIECE):
            piece = flat[offset : offset + _PIECE]
            copy(piece, offset, None if stage is None else stage[: piece.size])

    with ThreadPoolExecutor(threads, "kernelproof-copy") as pool:
        list(pool.map(copy_share, range(threads)))
