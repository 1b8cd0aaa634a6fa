"""Reports the case that was running when this process died, which the process itself can no longer do."""

import contextlib
import pickle
import subprocess
import sys
import types
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

# The headline is printed at once. The snippet needs NumPy, which is imported only after a death.
_WATCH = """
import pickle, sys
last = None
while sys.stdin.buffer.peek(1):
    last = pickle.load(sys.stdin.buffer)
if last:
    print(last[0], file=sys.stderr, flush=True)
    sys.path[:] = sys.argv[1:]
    if last[1]:
        print(pickle.loads(last[1])(), file=sys.stderr)
"""
_ADVICE = "`kernelproof sweep` runs a kernel in a process of its own, so it goes on and shrinks such a case."


class Witness:
    """A small process that is told of each case, and speaks if its input ends before it is dismissed."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        with contextlib.suppress(OSError):
            command = [sys.executable or "python", "-I", "-S", "-c", _WATCH, *map(str, sys.path)]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)

    def watch(self, problem: str, details: Callable[[], str], work: Callable[[], Result]) -> Result:
        """Does the work. `details` is pickled, and is called only if this process dies."""
        if self._process and self._process.stdin:
            headline = f"\nFAIL: {problem}\n  Cause   the process died during this case. {_ADVICE}"
            with contextlib.suppress(OSError):
                pickle.dump((headline, pickled(details)), self._process.stdin)
                self._process.stdin.flush()
        # pytest swallows what the witness prints, but it shows the stack of a crash, so a frame names the case too.
        frame = types.FunctionType(_call.__code__.replace(co_name=f"the case {problem}"), {})
        result: Result = frame(work)
        return result

    def dismiss(self) -> None:
        if self._process:
            self._process.kill()
            with contextlib.suppress(OSError), self._process:
                self._process = None


def pickled(value: object) -> bytes | None:
    try:
        return pickle.dumps(value)
    except Exception:  # An object's own __reduce__ may raise anything.
        return None


def _call(work: Callable[[], object]) -> object:
    return work()
