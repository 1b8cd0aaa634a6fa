"""Refuses a result file that cannot be written or would replace an input, before the work and not after it."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from kernelproof import InvalidArgument

from .writing import check_writable


def check_destinations(inputs: Iterable[Path], **outputs: Path | None) -> None:
    """Each keyword is the name of a flag."""
    given = {flag: path for flag, path in outputs.items() if path is not None}
    if not given:
        return
    taken = {_identity(path): path for path in inputs}
    for flag, path in given.items():
        if os.path.isdir(os.path.realpath(path)):  # noqa: PTH112  (Path.resolve raises on a loop of links)
            raise InvalidArgument(f"--{flag}: expected a file name, but {path} is a folder")
        if (identity := _identity(path)) and identity in taken:
            raise InvalidArgument(f"--{flag}: expected a file of its own, but this command also uses {taken[identity]}")
        taken[identity] = path
    for path in given.values():
        path.parent.mkdir(parents=True, exist_ok=True)
        check_writable(path)


def _identity(path: Path) -> tuple[int, int] | str | None:
    """The same for every name of one file. It is None for a pipe or a device, which has no contents to lose."""
    try:
        real = os.path.realpath(path)  # This also sees through "new/../x", where the folder is yet to be made.
        status = Path(path if path.exists() else real).stat()
    except FileNotFoundError:
        return real
    except (OSError, ValueError):  # No file can have this name, as with most words of a command.
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
