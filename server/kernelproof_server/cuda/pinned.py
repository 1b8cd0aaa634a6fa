"""A bounded pool of page-locked host memory. Locking pages is slow, and the system cannot swap them."""

import ctypes
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelproof._dtypes import Array

Block = Any  # has .ptr and .size, and frees its memory when it is dropped


class PinnedPool:
    def __init__(self, lock_pages: Callable[[int], Block | None], budget: int) -> None:
        self._lock_pages, self._spare = lock_pages, budget
        self._idle: deque[Block] = deque()  # finalisers append to it, at any moment and without the lock
        self._choosing = threading.Lock()

    def borrow(self, nbytes: int) -> Array | None:
        """Bytes that return to the pool with their last view, or None if the pool cannot spare them."""
        size = 1 << (nbytes - 1).bit_length()
        with self._choosing:
            block = self._reused(size) or self._fresh(size)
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
        block = self._lock_pages(size)
        if block is not None:
            self._spare -= size
        return block
