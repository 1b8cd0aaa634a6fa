"""Admission: a bounded number of calls and bytes in flight, with a bounded first-come queue in front."""

import contextlib
import threading
from collections import deque
from collections.abc import Iterator

from kernelproof._errors import ResourceExhausted

from ..backend import Checkpoint
from .limits import Limits
from .memory import Footprint, queue_bytes


class Gate:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._changed = threading.Condition()
        self._queue: deque[object] = deque()
        self._queued_bytes = 0
        self.calls = 0
        self.bytes = 0

    @property
    def queued(self) -> int:
        return len(self._queue)

    @contextlib.contextmanager
    def admit(self, footprint: Footprint, checkpoint: Checkpoint) -> Iterator[None]:
        """Waits for room. A call that needs more than max_bytes_in_flight waits until it can run alone."""
        held_bytes, nbytes = footprint
        with self._changed:
            if self._queue or not self._has_room(nbytes):
                self._wait(nbytes, held_bytes, checkpoint)
            self.calls += 1
            self.bytes += nbytes
        try:
            yield
        finally:
            with self._changed:
                self.calls -= 1
                self.bytes -= nbytes
                self._changed.notify_all()

    def wake(self) -> None:
        """Have the queued calls consult their checkpoints."""
        with self._changed:
            self._changed.notify_all()

    def _has_room(self, nbytes: int) -> bool:
        limits = self._limits
        fits = self.calls < limits.max_calls_in_flight and self.bytes + nbytes <= limits.max_bytes_in_flight
        return fits or not self.calls

    def _wait(self, nbytes: int, held_bytes: int, checkpoint: Checkpoint) -> None:
        if self.queued >= self._limits.max_queued_calls:
            raise self._busy("max_queued_calls")
        if self._queued_bytes + held_bytes > queue_bytes(self._limits):
            raise self._busy("max_bytes_in_flight")
        ticket = object()
        self._queue.append(ticket)
        self._queued_bytes += held_bytes
        try:
            checkpoint()
            while self._queue[0] is not ticket or not self._has_room(nbytes):
                self._changed.wait()
                checkpoint()
        finally:
            self._queue.remove(ticket)
            self._queued_bytes -= held_bytes
            self._changed.notify_all()

    def _busy(self, limit: str) -> ResourceExhausted:
        return ResourceExhausted(
            f"the server is busy: {self.calls} call(s) in flight, and its queue is full at {self.queued} "
            f"({limit} is {getattr(self._limits, limit)}); try again later"
        )
