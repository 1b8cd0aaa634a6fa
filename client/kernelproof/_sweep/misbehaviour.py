"""What a kernel can do wrong, besides giving a wrong answer."""

import signal
import traceback
from pathlib import Path


class Misbehaviour(Exception):
    """The kernel did something wrong other than raise. Failures of one subclass count as one bug."""


class ChangedInput(Misbehaviour):
    pass


class TwoAnswers(Misbehaviour):
    pass


class NoAnswer(Misbehaviour):
    pass


class ReadOutside(Misbehaviour):
    """The answer depends on memory that holds no input."""


class WroteOutside(Misbehaviour):
    """The kernel wrote to this position in the buffer of the tensor of this name."""

    def __init__(self, message: str, name: str = "", position: int = 0) -> None:
        super().__init__(message)
        self.name, self.position = name, position


class Raised(Misbehaviour):
    """Stands for an exception of this type in another process, since exceptions do not all survive pickling."""

    def __init__(self, message: str, type_name: str = "") -> None:
        super().__init__(message)
        self.type_name = type_name


class Hung(Misbehaviour):
    """Each one costs a whole timeout, so a sweep puts up with only a few."""


class Fatal(Misbehaviour):
    """The kernel's process is of no further use, so each one costs the start of another."""


class LostDevice(Fatal):
    pass


class Died(Fatal):
    pass


def symptom_of(error: BaseException) -> str:
    return error.type_name if isinstance(error, Raised) else type(error).__name__


def error_text(error: BaseException) -> str:
    if isinstance(error, Misbehaviour):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"the kernel raised {type(error).__name__}: {error}{place}"


def ending(status: int) -> str:
    """How a process ended, from its exit status or a shell's."""
    try:
        return f"crashed with {signal.Signals(-status if status < 0 else status - 128).name}"
    except ValueError:
        return f"exited with status {status}"
