"""gRPC survives a fork only while it is idle. In a child forked at any other time, its calls would hang for good."""

import contextlib
import os
import threading
from collections.abc import Iterator

from .._errors import Unavailable


class _ForkGuard:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self.broken = False

    @contextlib.contextmanager
    def using_grpc(self) -> Iterator[None]:
        if self.broken:
            raise Unavailable(
                "this process was forked while another thread was calling a server, and gRPC cannot work in it; "
                "fork between calls, or use multiprocessing's 'spawn' or 'forkserver' start method"
            )
        with self._lock:
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1

    def before_fork(self) -> None:
        self._lock.acquire()  # so that no call begins or ends until the fork is over

    def after_fork_in_parent(self) -> None:
        self._lock.release()

    def after_fork_in_child(self) -> None:
        self.broken = self.broken or self._users > 0
        self._lock.release()


fork_guard = _ForkGuard()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=fork_guard.before_fork,
        after_in_parent=fork_guard.after_fork_in_parent,
        after_in_child=fork_guard.after_fork_in_child,
    )
