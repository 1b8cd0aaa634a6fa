"""A bounded pool of host memory that is slow to get: pinned pages, or fresh ones that must be faulted in."""

import ctypes
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._tensors import TensorSpec

Block = Any  # has .ptr and .size, and frees its memory when it is dropped


class OrdinaryBlock:
    def __init__(self, size: int) -> None:
        self._memory = np.empty(size, np.uint8)
        self.ptr, self.size = self._memory.ctypes.data, size


class BlockPool:
    """`obtain` raises MemoryError if the system allows no more. Tensors under `smallest` bytes bypass the pool."""

    def __init__(self, obtain: Callable[[int], Block], budget: int, smallest: int = 1) -> None:
        self._obtain, self._spare, self._smallest = obtain, budget, smallest
        self._last_lent = 0.0
        self._idle: deque[Block] = deque()  # finalisers append to it, at any moment and without the lock
        self._choosing = threading.Lock()

    def array(self, spec: TensorSpec) -> Array:
        """Uninitialised, and in ordinary memory if the pool cannot spare it."""
        memory = self.borrow(spec.nbytes) if spec.nbytes >= self._smallest else None
        return np.empty(spec.shape, spec.dtype) if memory is None else memory.view(spec.dtype).reshape(spec.shape)

    def release_if_quiet(self, seconds: float) -> None:
        """Frees the idle blocks, if none has been lent for that long."""
        with self._choosing:
            while self._idle and time.monotonic() > self._last_lent + seconds:
                self._spare += self._idle.popleft().size

    def borrow(self, nbytes: int) -> Array | None:
        """Bytes that return to the pool with their last view, or None if the pool cannot spare them."""
        size = 1 << (nbytes - 1).bit_length()
        with self._choosing:
            block, self._last_lent = self._reused(size) or self._fresh(size), time.monotonic()
        if block is None:
            return None
        lent: Any = (ctypes.c_uint8 * size).from_address(block.ptr)
        weakref.finalize(lent, self._idle.append, block).atexit = False
        return np.frombuffer(lent, np.uint8, nbytes)

    def _reused(self, size: int) -> Block | None:
        for _ in range(len(self._idle)):
            if (block := self._idle.popleft()).size == size:
                return block
            self._idle.append(block)
        return None

    def _fresh(self, size: int) -> Block | None:
        if size > self._spare + sum(block.size for block in self._idle.copy()):
            return None
        while size > self._spare:
            self._spare += self._idle.popleft().size
        try:
            block = self._obtain(size)
        except MemoryError:
            return None
        self._spare -= size
        return block
