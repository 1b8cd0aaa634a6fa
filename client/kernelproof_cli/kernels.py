"""The two kinds of kernel that `sweep` takes: a Python function by name, and a command."""

import contextlib
import operator
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from kernelproof import InvalidArgument
from kernelproof._arguments import refuse
from kernelproof._dtypes import Array
from kernelproof._ops import Op
from kernelproof._problem import Problem
from kernelproof._sweep.trial import Abort, Hung, Misbehaviour

from .case_folders import check_inputs_unchanged, read_answer, read_manifest, write_case

PLACEHOLDER = "{case}"
_SKIP = 77  # as in Automake and Meson
_CANNOT_START = (126, 127)  # what a shell returns
_TAIL_BYTES = 600


class Crashed(Misbehaviour):
    pass


def load_function(name: str) -> Callable[..., object]:
    """`module:function` from the current folder or the Python path, or `file.py:function`."""
    module, _, function = name.rpartition(":")
    if not module or not function:
        raise refuse("KERNEL", "module:function or file.py:function", name)
    folder = Path()
    if module.endswith(".py"):
        Path(module).stat()
        folder, module = Path(module).parent, Path(module).stem
    sys.path.insert(0, str(folder.resolve()))
    try:
        __import__(module)
        kernel = operator.attrgetter(function)(sys.modules[module])
    except (Exception, SystemExit) as error:
        raise InvalidArgument(f"KERNEL: cannot load {name}: {type(error).__name__}: {error}") from None
    if not callable(kernel):
        raise refuse("KERNEL", "a function of (op, *inputs)", kernel)
    return kernel  # type: ignore[no-any-return]


@dataclass(frozen=True)
class CommandKernel:
    """Writes each case to a folder, and has a shell run the command on it."""

    command: str
    timeout: float

    def __post_init__(self) -> None:
        if PLACEHOLDER not in self.command:
            raise refuse(
                "--exec", f"a command that holds {PLACEHOLDER}, which stands for the case's folder", self.command
            )
        if not self.timeout > 0:
            raise refuse("--timeout", "a number of seconds above 0", self.timeout)

    def for_folder(self, folder: Path) -> str:
        """The command, with the folder's name quoted for the shell even where the placeholder is within quotes."""
        command, *rest = self.command.split(PLACEHOLDER)
        quoted = shlex.quote(str(folder))
        for part in rest:
            mark = "" if quoted == str(folder) else _open_quote(command)
            command += mark + quoted + mark + part
        return command

    def __call__(self, op: Op, *inputs: Array | None) -> tuple[Array, ...]:
        problem = Problem("sweep", op, inputs)
        with tempfile.TemporaryDirectory(prefix="kernelproof-", ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch, "case")
            try:
                write_case(folder, problem)
                manifest = read_manifest(folder)
            except Exception as error:  # no fault of the kernel's
                raise Abort from error
            self._run(folder)
            check_inputs_unchanged(folder, manifest)
            return read_answer(folder, problem.signature)

    def _run(self, folder: Path) -> None:
        # A file and not a pipe, which a child that outlives the command would hold open.
        with tempfile.TemporaryFile() as log:
            process = subprocess.Popen(
                self.for_folder(folder), shell=True, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
            )
            try:
                status = process.wait(self.timeout)
            except subprocess.TimeoutExpired:
                raise Hung(f"the command timed out: it still ran after {self.timeout:g} s{_tail(log)}") from None
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            if status == _SKIP:
                raise NotImplementedError(f"the command exited with {_SKIP}")
            if status in _CANNOT_START:
                raise Abort from InvalidArgument(f"--exec: the command cannot be started{_tail(log)}")
            if status:
                raise Crashed(f"the command {_ending(status)}{_tail(log)}")


def _open_quote(text: str) -> str:
    for mark in ("", "'", '"'):
        with contextlib.suppress(ValueError):
            shlex.split(text + mark)
            return mark
    return ""


def _ending(status: int) -> str:
    with contextlib.suppress(ValueError):
        return f"crashed with {signal.Signals(-status if status < 0 else status - 128).name}"
    return f"exited with status {status}"


def _tail(log: IO[bytes]) -> str:
    log.seek(max(log.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
    text = log.read(_TAIL_BYTES).decode(errors="replace").strip()
    return f"; it last printed:\n{text}" if text else ""
