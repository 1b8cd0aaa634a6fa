"""The files that a problem or a manifest names. It may come from anyone, so it reaches nothing outside its folder."""

import hashlib
import os
from pathlib import Path

from kernelproof import InvalidArgument


def inside(folder: Path, name: str) -> Path:
    try:
        path = Path(os.path.realpath(folder / name))
    except ValueError:
        raise InvalidArgument(f"expected a file name, got {name!r}") from None
    if not path.is_relative_to(os.path.realpath(folder)):
        raise InvalidArgument(f"expected a path inside {folder.absolute()}, but {name!r} leads out of that folder")
    return folder / name


def sha256(file: Path) -> str:
    with file.open("rb") as contents:
        return hashlib.file_digest(contents, "sha256").hexdigest()
