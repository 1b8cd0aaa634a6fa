"""One call while it lasts: whether anyone still wants it, and how long the peer has kept us waiting."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import grpc


class Abandoned(Exception):
    """The call was cancelled, ran out of time or stalled, so there is no one to answer."""


class Exchange:
    def __init__(self, rpc: str, context: grpc.ServicerContext, on_end: Callable[[], None]) -> None:
        self.rpc, self.context = rpc, context
        self.peer, self.started = context.peer(), time.monotonic()
        self.facts: dict[str, Any] = {}  # for the log: never data, and never text from the peer
        self.stalled = False
        self._deadline = self.started + context.time_remaining()
        self._waiting_since: float | None = None
        self._ended = False
        self._on_end = on_end
        if not context.add_callback(self._end):
            self._ended = True

    def checkpoint(self) -> None:
        if self._ended:
            raise Abandoned

    @property
    def why_abandoned(self) -> str:
        # The peer's clock started before ours, so it cancels a moment before our deadline.
        return "DEADLINE_EXCEEDED" if time.monotonic() > self._deadline - 0.05 else "CANCELLED"

    def receive(self, messages: Iterator[bytes]) -> Iterator[bytes]:
        waited = 0.0
        while True:
            self._waiting_since = time.monotonic() - waited
            try:
                message = next(messages, None)
            except grpc.RpcError:
                raise Abandoned from None
            finally:
                waited, self._waiting_since = time.monotonic() - self._waiting_since, None
            if message is None:
                return
            if len(message) > 2:  # an empty chunk is not progress
                waited = 0.0
            unread = [message]
            del message  # or this frame would hold a copy of the request for as long as the call waits and runs
            yield unread.pop()

    def send(self, messages: Iterable[bytes]) -> Iterator[bytes]:
        for message in messages:
            self._waiting_since = time.monotonic()
            yield message
            self._waiting_since = None

    def drop_if_stalled(self, patience: float) -> None:
        since = self._waiting_since
        if since is not None and time.monotonic() - since > patience:
            self.stalled = True
            self.context.cancel()

    def _end(self) -> None:
        self._ended = True
        self._on_end()
