"""Keeps threads that outlive a call, and share its work with the thread that made it."""

import contextlib
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from threadpoolctl import ThreadpoolController

from .halves import keeps_subnormals

MAX_WORKERS = 16  # beyond this they only queue for the GIL, each holding a tile's memory


def share_out(task: Callable[[int], None], count: int, workers: int) -> None:
    """Runs task(0) to task(count - 1). The first exception ends the work, and is raised once every thread has left.

    The caller works too, and never waits for a helper that has not begun. So a call ends even if every thread is taken.
    """
    waiting = deque(range(count))

    def work() -> None:
        try:
            while True:
                try:
                    number = waiting.popleft()
                except IndexError:
                    return
                task(number)
        finally:
            waiting.clear()

    helpers: list[Future[None]] = []
    pool = _shared.pools[keeps_subnormals()]  # a thread keeps for good the mode of the one that started it
    with _shared.blas.held():
        try:
            with contextlib.suppress(RuntimeError):  # no new threads are to be had, as while Python exits
                for _ in range(workers - 1):
                    helpers.append(pool.submit(work))
            work()
        finally:
            waiting.clear()
            errors = [helper.exception() for helper in helpers if not helper.cancel()]
    for error in filter(None, errors):
        raise error


class _SerialBlas:
    """Keeps BLAS to one thread while any call is running tiles in threads of its own. The setting is process-wide."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._limit: Any = None

    @functools.cached_property
    def _libraries(self) -> Any:
        return ThreadpoolController().select(user_api="blas")

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._limit = self._libraries.limit(limits=1)
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limit.restore_original_limits()


class _Shared:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Starts afresh. A forked child has none of its parent's threads, and may have a lock that one of them held."""
        # All calls share threads, since the C library keeps a tile's memory for each that ever had one.
        self.pools = {mode: ThreadPoolExecutor(MAX_WORKERS - 1, "kernelproof-verify") for mode in (True, False)}
        self.blas = _SerialBlas()


_shared = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.reset)
