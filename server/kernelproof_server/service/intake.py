"""Bounds how many calls read their first message at once. Until it is read, nobody knows how large it is."""

import contextlib
import threading
import time
from collections.abc import Iterator

from ..backend import Checkpoint

_TURN_SECONDS = 1.0  # after this a slow or silent peer goes on reading, but no longer holds up the next


class Intake:
    def __init__(self, readers: int) -> None:
        self._readers = readers
        self._changed = threading.Condition()
        self._turn_ends: dict[object, float] = {}

    @contextlib.contextmanager
    def turn(self, checkpoint: Checkpoint) -> Iterator[None]:
        ticket = object()
        with self._changed:
            while len(ends := [end for end in self._turn_ends.values() if end > time.monotonic()]) >= self._readers:
                checkpoint()
                self._changed.wait(min(ends) - time.monotonic())
            self._turn_ends[ticket] = time.monotonic() + _TURN_SECONDS
        try:
            yield
        finally:
            with self._changed:
                del self._turn_ends[ticket]
                self._changed.notify()
