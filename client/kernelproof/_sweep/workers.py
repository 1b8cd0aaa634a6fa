"""Runs a Python kernel in processes of its own, and starts another when it has killed one or lost its GPU."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import IO, Any

from .._errors import Error, InvalidArgument, ResourceExhausted, Unavailable
from .._printable import printable
from .calling import Caller
from .case import Case
from .convention import Convention
from .misbehaviour import Died, Fatal, Misbehaviour, Raised, ending, error_text
from .runner import Arrays, Outcome, Runner

Loader = Callable[[], Callable[..., object]]  # It is pickled, and gives the kernel in the new process.

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_TAIL_LINES = 5
_LONGEST_LINE = 1 << 16
_is_worker = False


class Workers(Runner):
    """Each thread that calls at the same time as another gets a process of its own."""

    def __init__(self, kernel: Callable[..., object], loader: Loader, convention: Convention, quiet: bool) -> None:
        self.kernel, self._loader, self._convention, self._quiet = kernel, loader, convention, quiet
        self._running: set[_Worker] = set()
        self._idle: deque[_Worker] = deque()
        self._lock, self._closed = threading.Lock(), False

    def call(self, case: Case, inputs: Arrays) -> Outcome:
        try:
            worker = self._idle.pop()
        except IndexError:
            worker = self._start()
        try:
            outcome: Outcome = worker.ask((case, inputs))
        except Died as died:
            outcome = Outcome(None, died.with_traceback(None))
        if isinstance(outcome.error, Fatal):
            self._running.discard(worker)
            worker.end()
        else:
            self._idle.append(worker)
        return outcome

    def fresh(self) -> Runner | None:
        assert self.kernel is not None
        return start_workers(self.kernel, self._loader, self._convention)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for worker in list(self._running):
            worker.end()

    def _start(self) -> "_Worker":
        with self._lock:
            if self._closed:
                raise Unavailable("the sweep has ended")
            self._running.add(worker := _Worker(self._quiet))
        try:
            worker.ask((self._loader, self._convention))
        except Died as died:
            raise InvalidArgument(f"kernel: it cannot be loaded in a new process: {died}") from None
        return worker


def start_workers(kernel: Callable[..., object], loader: Loader, convention: Convention) -> Workers | None:
    """None if the kernel cannot be loaded in a new process."""
    if _is_worker:  # The kernel's module sweeps as it is imported, so each worker would start another.
        return None
    with contextlib.ExitStack() as unless_started, contextlib.suppress(Error, OSError):
        workers = Workers(kernel, loader, convention, quiet=True)
        unless_started.callback(workers.close)
        workers._idle.append(workers._start())
        unless_started.pop_all()
        return workers
    return None


class _Worker:
    """Requests and replies are pickled over its standard input and output. What it prints comes on a third pipe."""

    def __init__(self, quiet: bool) -> None:
        pipe, command = subprocess.PIPE, [sys.executable, "-u", "-c", _START, *map(str, sys.path)]
        # In a session of its own it misses Ctrl-C, which would look like a crash.
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
        self._tail: deque[str] = deque(maxlen=_TAIL_LINES)
        self._relay = threading.Thread(target=self._pass_on, args=(self._process.stderr, quiet), daemon=True)
        self._relay.start()

    def ask(self, request: object) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        try:
            _send(self._process.stdin, request)
            reply = pickle.load(self._process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            self.end()
            printed = "; it last printed:\n" + "\n".join(self._tail) if self._tail else ""
            raise Died(f"the kernel's process {ending(self._process.returncode)}{printed}") from None
        if isinstance(reply, Error):
            raise reply
        return reply

    def end(self) -> None:
        if self._process.returncode is None and hasattr(os, "killpg"):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        self._relay.join(1)  # A child of the kernel's may hold the pipe open.
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with contextlib.suppress(OSError):
                pipe.close()

    def _pass_on(self, pipe: IO[bytes], quiet: bool) -> None:
        with pipe:
            while line := pipe.readline(_LONGEST_LINE):
                text = line.decode(errors="replace").rstrip().expandtabs()
                self._tail.append(text[:200])
                if not quiet:
                    with contextlib.suppress(OSError, ValueError):
                        print(printable(text), file=sys.stderr)


def serve() -> None:
    """The worker's side. It ends when the sweep closes its input."""
    global _is_worker
    _is_worker = True
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    try:
        loader, convention = pickle.load(requests)
        caller = Caller(loader(), convention)
        _send(replies, None)
        while requests.peek(1):
            _send(replies, _portable(caller.call(*pickle.load(requests))))
    except Error as error:
        _send(replies, error)
    except MemoryError as error:
        _send(replies, ResourceExhausted(f"out of host memory: {error}"))


def _portable(outcome: Outcome) -> Outcome:
    error = outcome.error
    if error is None or isinstance(error, Misbehaviour | NotImplementedError):
        return outcome
    return Outcome(outcome.answer, Raised(error_text(error), type(error).__name__))


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()
