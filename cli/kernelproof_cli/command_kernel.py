"""A kernel in any language, which `sweep --exec` runs as a command."""

import contextlib
import os
import re
import secrets
import shlex
import signal
import subprocess
import tempfile
import threading
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from kernelproof import InvalidArgument
from kernelproof._arguments import refuse
from kernelproof._dtypes import Array
from kernelproof._ops import Op
from kernelproof._problem import Problem
from kernelproof._sweep.trial import Abort, Hung, Misbehaviour, NoAnswer

from .case_folders import check_inputs_unchanged, read_answer, read_manifest, write_case

PLACEHOLDER = "{case}"
_SKIP = 77  # as in Automake and Meson
_CANNOT_START = (126, 127)  # what a shell returns
_TAIL_BYTES = 600
_SECRETS = ("KERNELPROOF_TOKEN", "KERNELPROOF_TOKEN_FILE")


class Crashed(Misbehaviour):
    pass


@dataclass(frozen=True)
class CommandKernel:
    """Writes each case to a folder, and has a shell run the command on it."""

    command: str
    timeout: float

    def __post_init__(self) -> None:
        if not hasattr(os, "killpg"):
            raise InvalidArgument(
                "--exec: this system has no process groups, which are needed to stop a command. "
                "On Windows, use WSL, or `kernelproof cases` and `kernelproof verify FOLDER`"
            )
        if PLACEHOLDER not in self.command:
            raise refuse(
                "--exec", f"a command that holds {PLACEHOLDER}, which stands for the case's folder", self.command
            )
        if not self.timeout > 0:
            raise refuse("--timeout", "a number of seconds above 0", self.timeout)

    def named_files(self) -> list[Path]:
        """Each word of the command, since any may be its program or its script."""
        words = re.split(r"""[\s'"=;&|<>()]+""", self.command)
        with contextlib.suppress(ValueError):
            words += shlex.split(self.command)
        return [Path(word) for word in words]

    def for_folder(self, plain_folder: Path) -> str:
        """The folder's name must have come from `plain_name`."""
        return self.command.replace(PLACEHOLDER, str(plain_folder))

    def __call__(self, op: Op, *inputs: Array | None) -> tuple[Array, ...]:
        problem = Problem("sweep", op, inputs)
        with contextlib.ExitStack() as cleanup:
            try:
                scratch = tempfile.TemporaryDirectory(prefix="kernelproof-", ignore_cleanup_errors=True)
                folder = plain_name(Path(cleanup.enter_context(scratch)), cleanup) / "case"
                write_case(folder, problem)
                manifest = read_manifest(folder)
                process = self._start(folder)
            except Exception as error:  # no fault of the kernel's
                raise Abort from error
            self._finish(process)
            try:
                check_inputs_unchanged(folder, manifest)
                return read_answer(folder, problem.signature)
            except InvalidArgument as error:
                raise NoAnswer(str(error)) from None

    def _start(self, folder: Path) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            self.for_folder(folder),
            shell=True,
            bufsize=0,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={name: value for name, value in os.environ.items() if name not in _SECRETS},
            process_group=0,
        )

    def _finish(self, process: subprocess.Popen[bytes]) -> None:
        try:
            assert process.stdout
            tail = _Tail(process.stdout)
            status = process.wait(self.timeout)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if status is None:
            raise Hung(f"the command timed out: it still ran after {self.timeout:g} s{tail.quotation()}")
        if status == _SKIP:
            raise NotImplementedError(f"the command exited with {_SKIP}")
        if status in _CANNOT_START:
            raise Abort from InvalidArgument(f"--exec: the command cannot be started{tail.quotation()}")
        if status:
            raise Crashed(f"the command {_ending(status)}{tail.quotation()}")


def plain_name(folder: Path, cleanup: contextlib.ExitStack | None = None) -> Path:
    """The folder, or a link to it, by a name in which no shell sees anything special.

    Quoting would not do: in `sh -c '... {case}'` a second shell reads the name, after the first has taken the quotes.
    """
    if re.fullmatch(r"[\w/.][\w/.-]*", str(folder), re.ASCII):
        return folder
    link = Path(f"/tmp/kernelproof-{secrets.token_hex(8)}")
    link.symlink_to(folder.absolute())
    if cleanup is not None:
        cleanup.callback(link.unlink, missing_ok=True)
    return link


class _Tail:
    """Drains a command's output and keeps only the end, so that an endless one fills neither memory nor disk."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._kept: deque[int] = deque(maxlen=_TAIL_BYTES)
        self._reader = threading.Thread(target=self._drain, args=(pipe,), daemon=True)
        self._reader.start()

    def quotation(self) -> str:
        self._reader.join(0.2)  # A child that has left the process group may hold the pipe open.
        text = bytes(self._kept.copy()).decode(errors="replace").strip()
        return f"; it last printed:\n{text}" if text else ""

    def _drain(self, pipe: IO[bytes]) -> None:
        with pipe:
            while chunk := pipe.read(1 << 16):
                self._kept.extend(chunk[-_TAIL_BYTES:])


def _ending(status: int) -> str:
    with contextlib.suppress(ValueError):
        return f"crashed with {signal.Signals(-status if status < 0 else status - 128).name}"
    return f"exited with status {status}"
