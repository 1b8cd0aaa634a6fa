"""Writes a file whole or not at all: an older file of that name survives a full disk and an interrupt."""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="replace"))


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Gives a draft beside the file, which takes its place once all of it is on the disk."""
    if _is_stream(path):
        with _errors_about(path), path.open("ab") as stream:
            yield stream
        return
    with _errors_about(path), _draft_for(path) as (draft, target):
        with draft.open("wb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)


def check_writable(path: Path) -> None:
    if not _is_stream(path):
        with _errors_about(path), _draft_for(path):
            pass


@contextlib.contextmanager
def _draft_for(path: Path) -> Iterator[tuple[Path, Path]]:
    """An empty draft, and the file that it is to replace, which a symbolic link leads to."""
    target = Path(os.path.realpath(path))
    if target.exists() and not os.access(target, os.W_OK):  # A rename would ignore that it is read-only.
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    draft = target.with_name(f".kernelproof-{secrets.token_hex(8)}.tmp")
    try:
        draft.touch(exist_ok=False)
        yield draft, target
    finally:
        draft.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    """Whether it is a pipe, a device or an open descriptor such as /dev/stdout, none of which can be renamed over."""
    names_a_descriptor = path.parent.resolve() in (Path("/dev"), Path("/dev/fd").resolve())
    return path.exists() and (names_a_descriptor or not path.is_file())


@contextlib.contextmanager
def _errors_about(path: Path) -> Iterator[None]:
    """An error would otherwise name the draft, or no file at all."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, f"cannot write it: {error.strerror}", str(path)) from error
