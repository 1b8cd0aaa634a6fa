"""Makes SIGTERM and SIGHUP end a command as Ctrl-C does, so that it cleans up and reports what has run."""

import contextlib
import os
import signal
import socket
import threading
from collections.abc import Iterator

_STOP_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]  # Windows has one
_STUCK_SECONDS = 5


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


def interrupt_exit_code(interrupt: KeyboardInterrupt) -> int:
    """What a shell reports for a program that the signal has killed."""
    return 128 + (interrupt.number if isinstance(interrupt, Stopped) else signal.SIGINT)


@contextlib.contextmanager
def stopping_on_signals() -> Iterator[None]:
    handled = threading.Event()

    def stop(number: int, _: object) -> None:
        if not handled.is_set():  # `timeout` and a closing terminal each send theirs twice.
            handled.set()
            _abandon_closed_terminal()
            raise Stopped(number)

    with contextlib.ExitStack() as stack:
        for number in _STOP_SIGNALS:
            if signal.getsignal(number) == signal.SIG_DFL:  # Under nohup, SIGHUP stays ignored.
                stack.callback(signal.signal, number, signal.signal(number, stop))
        receiver, sender = socket.socketpair()
        stack.enter_context(sender).setblocking(False)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(sender.fileno()))
        threading.Thread(target=_exit_if_stuck, args=(receiver, handled), daemon=True).start()
        try:
            yield
        except Stopped as stopped:
            raise SystemExit(interrupt_exit_code(stopped)) from None


def _exit_if_stuck(signals: socket.socket, handled: threading.Event) -> None:
    """Python runs no handler while a kernel hangs in native code, and the signal must still end the process."""
    with signals:
        while received := signals.recv(1):
            if received[0] in _STOP_SIGNALS and not handled.wait(_STUCK_SECONDS):
                os._exit(128 + received[0])


def _abandon_closed_terminal() -> None:
    """Every write to it would raise, and cost the report's files."""
    for descriptor in (1, 2):
        try:
            os.write(descriptor, b"")
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
