"""What a sweep needs of a kernel, whether that runs in this process, in another, or as a command."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from .._dtypes import Array
from .case import Case

Arrays = tuple[Array | None, ...]


class Outcome(NamedTuple):
    answer: Arrays | None
    error: BaseException | None = None
    files: Any = None  # These are the files that a command left. They last as long as this object does.


class Runner(ABC):
    kernel: Callable[..., object] | None = None  # A command has none, and each of its calls is alone in a process.
    usable = True

    @abstractmethod
    def call(self, case: Case, inputs: Arrays) -> Outcome:
        """What the kernel does wrong is in the outcome. An exception is no fault of the kernel's."""

    def fresh(self) -> "Runner | None":
        """The same kernel in a process that has made no call, if it can be loaded there."""
        return None

    @abstractmethod
    def close(self) -> None:
        """Ends its processes, and with them any call that another thread is waiting for."""
