"""Gives the embedded engine the timeout that gRPC gives a server."""

import time
from collections.abc import Callable
from typing import Protocol

from ._call import Actual, Call, Execution
from ._criteria import Criteria
from ._errors import DeadlineExceeded
from ._libraries import Launcher, TensorLibrary
from ._report import Report
from ._transport import NodeInfo, Transport

Checkpoint = Callable[[], None]


class Interruptible(Transport, Protocol):
    def run(self, call: Call, checkpoint: Checkpoint = ...) -> Execution: ...

    def launcher(self, call: Call, index: int, library: TensorLibrary) -> Launcher | None: ...

    def verify(self, call: Call, actual: Actual | None, criteria: Criteria, checkpoint: Checkpoint = ...) -> Report: ...


def out_of_time(timeout: float) -> DeadlineExceeded:
    return DeadlineExceeded(f"timeout: the call did not finish within {timeout:g} s")


class TimedEngine:
    def __init__(self, engine: Interruptible, timeout: float) -> None:
        self._engine, self._timeout = engine, timeout

    def run(self, call: Call) -> Execution:
        return self._engine.run(call, start_clock(self._timeout))

    def launcher(self, call: Call, index: int, library: TensorLibrary) -> Launcher | None:
        """A launcher does not wait for the kernels, so there is nothing to time."""
        return self._engine.launcher(call, index, library)

    def verify(self, call: Call, actual: Actual | None, criteria: Criteria) -> Report:
        return self._engine.verify(call, actual, criteria, start_clock(self._timeout))

    def info(self) -> NodeInfo:
        return self._engine.info()

    def close(self) -> None:
        self._engine.close()


def start_clock(timeout: float) -> Checkpoint:
    deadline = time.monotonic() + timeout

    def checkpoint() -> None:
        if time.monotonic() > deadline:
            raise out_of_time(timeout)

    return checkpoint
