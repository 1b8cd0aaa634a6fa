"""The kernelproof command. Modules that define commands import NumPy and the engine only once a command runs."""

import io
import os
import signal
import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> None:
    """Always ends in SystemExit: 0 pass, 1 verification failed, 2 bad usage or input, 3 server or device trouble."""
    from .allocator import keep_freed_memory
    from .app import run_command_line

    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may not fit the terminal's encoding
    try:
        run_command_line(sys.argv[1:] if arguments is None else arguments)
    except KeyboardInterrupt:  # It came while the command was still being loaded.
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        if os.environ.get("KERNELPROOF_TRACEBACK"):
            raise
        from kernelproof._printable import printable_lines

        message, exit_code = _explain(error)
        print(f"error: {printable_lines(message)}", file=sys.stderr)
        sys.exit(exit_code)


def _explain(error: Exception) -> tuple[str, int]:
    from kernelproof._errors import OUTCOMES, Error, InvalidArgument, ResourceExhausted, outcome_of

    if isinstance(error, Error):
        return str(error), outcome_of(error).exit_code
    if isinstance(error, OSError):
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        return message, OUTCOMES[InvalidArgument].exit_code
    if isinstance(error, MemoryError):
        return f"out of memory: {error}", OUTCOMES[ResourceExhausted].exit_code
    advice = "this is a bug in kernelproof; KERNELPROOF_TRACEBACK=1 shows where"
    return f"{type(error).__name__}: {error} ({advice})", OUTCOMES[Error].exit_code
