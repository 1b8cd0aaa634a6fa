"""A kernel in any language, which `sweep --exec` runs as a command."""

import contextlib
import os
import re
import secrets
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
import weakref
from collections import deque
from pathlib import Path
from typing import IO

from kernelproof import InvalidArgument, Unavailable
from kernelproof._arguments import refuse
from kernelproof._problem import Problem
from kernelproof._sweep.case import Case
from kernelproof._sweep.misbehaviour import Hung, Misbehaviour, NoAnswer, ending
from kernelproof._sweep.runner import Arrays, Outcome, Runner

from .case_folders import check_inputs_unchanged, read_answer, read_manifest, skip_reason, write_case

PLACEHOLDER = "{case}"
_SKIP = 77  # as in Automake and Meson
_CANNOT_START = (126, 127)  # what a shell returns
_TAIL_BYTES = 600
_SECRETS = ("KERNELPROOF_TOKEN", "KERNELPROOF_TOKEN_FILE")


class Crashed(Misbehaviour):
    pass


class Scratch:
    """A temporary folder for one case. It lasts as long as this object, so a failure can keep what was written."""

    def __init__(self) -> None:
        cleanup, root = contextlib.ExitStack(), Path(tempfile.mkdtemp(prefix="kernelproof-"))
        weakref.finalize(self, cleanup.close)
        cleanup.callback(shutil.rmtree, root, ignore_errors=True)
        self.folder = plain_name(root, cleanup) / "case"

    def move_into(self, folder: Path) -> None:
        """The case's own files stay as they are there, even if the command has changed them here."""
        for entry in self.folder.iterdir() if self.folder.is_dir() and not self.folder.is_symlink() else ():
            if not (folder / entry.name).exists() and (entry.is_file() or entry.is_dir()):
                shutil.move(entry, folder / entry.name)


class CommandKernel(Runner):
    """Writes each case to a folder, and has a shell run the command on it."""

    def __init__(self, command: str, timeout: float) -> None:
        self.command, self.timeout = command, timeout
        self._running: set[subprocess.Popen[bytes]] = set()
        self._lock, self._closed = threading.Lock(), False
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

    def call(self, case: Case, inputs: Arrays) -> Outcome:
        scratch, signature = Scratch(), case.signature
        write_case(scratch.folder, Problem("sweep", case.op, inputs, signature.outputs[0].dtype))
        manifest = read_manifest(scratch.folder)
        if failure := self._run(scratch.folder):
            return Outcome(None, failure, scratch)
        try:
            if reason := skip_reason(scratch.folder):
                return Outcome(None, NotImplementedError(reason))
            check_inputs_unchanged(scratch.folder, manifest)
            return Outcome(read_answer(scratch.folder, signature), None, scratch)
        except (Misbehaviour, InvalidArgument) as error:
            # A new exception has no traceback, which would keep the folder for as long as the sweep lasts.
            return Outcome(None, (type(error) if isinstance(error, Misbehaviour) else NoAnswer)(str(error)), scratch)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for process in self._running:
                _kill_group(process)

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

    def _run(self, folder: Path) -> Exception | None:
        """Returns what went wrong, if anything did."""
        with self._lock:
            if self._closed:
                raise Unavailable("the sweep has ended")
            self._running.add(process := self._start(folder))
        try:
            assert process.stdout
            tail = _Tail(process.stdout)
            status = process.wait(self.timeout)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            with self._lock:
                _kill_group(process)
                self._running.discard(process)
            process.wait()
        if status is None:
            return Hung(f"the command timed out: it still ran after {self.timeout:g} s{tail.quotation()}")
        if status == _SKIP:
            return NotImplementedError(f"the command exited with {_SKIP}")
        if status in _CANNOT_START:
            raise InvalidArgument(f"--exec: the command cannot be started{tail.quotation()}")
        return Crashed(f"the command {ending(status)}{tail.quotation()}") if status else None


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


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
