"""Lets long work stop soon after its call is cancelled, without passing the call through every function."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

_current: ContextVar[Callable[[], None] | None] = ContextVar("checkpoint", default=None)


def checkpoint() -> None:
    """Raises if the call that this thread works for was cancelled or is out of time."""
    if check := _current.get():
        check()


@contextlib.contextmanager
def cancelled_by(check: Callable[[], None]) -> Iterator[None]:
    token = _current.set(check)
    try:
        yield
    finally:
        _current.reset(token)
