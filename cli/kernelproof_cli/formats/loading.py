"""Turns the PROBLEMS of a command line into problems."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernelproof import InvalidArgument
from kernelproof._problem import Problem

from ..fills import reseeded
from . import ck_profiler, miopen, own_json
from .encoding import decode
from .lines import Skipped
from .logs import LINE_FORMATS, PROGRAM, format_of, read_lines

_COMMENT_LINE = re.compile(r"(?:^|(?<=\r))[ \t]*(#|//|```)[^\r\n]*", re.MULTILINE)


@dataclass
class Loaded:
    problems: list[Problem] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # what was left out of a log
    files: list[Path] = field(default_factory=list)  # those that were read or named


def load_problems(sources: Sequence[str], seed: int = 0) -> Loaded:
    """Each source is a file, "-" for standard input, or a problem itself."""
    loaded = Loaded()
    for source in _regrouped(sources):
        if source == "-":
            loaded.files.append(Path("/dev/stdin"))
            _read_document(loaded, "stdin", decode(sys.stdin.buffer.read()), Path())
        elif os.path.exists(source):  # noqa: PTH110  (Path.exists raises on a long line)
            loaded.files.append(Path(source))
            _read_document(loaded, source, decode(Path(source).read_bytes()), Path(source).parent)
        elif "\n" in source or source.lstrip().startswith("{") or format_of(source):
            _read_document(loaded, "", source, Path())
        else:
            raise InvalidArgument(f"PROBLEMS: expected a file that exists, or {LINE_FORMATS}; got {source[:200]!r}")
    loaded.problems = [reseeded(problem, seed) for problem in loaded.problems]
    return loaded


def _regrouped(sources: Sequence[str]) -> list[str]:
    """Join again the words of a command line that was pasted without quotes."""
    groups: list[str] = []
    joining = False
    for source in sources:
        one_word = len(source.split()) == 1
        program = one_word and bool(PROGRAM.search(source))
        joining = joining and one_word and not program
        if joining:
            groups[-1] += f" {source}"
        else:
            groups.append(source)
            command = miopen.COMMAND.fullmatch(source) or ck_profiler.COMMAND.fullmatch(source)
            joining = program or bool(command and not Path(source).exists())
    return groups


def _read_document(loaded: Loaded, file: str, text: str, folder: Path) -> None:
    text = _COMMENT_LINE.sub(" ", text)
    try:
        if re.match(r"\s*(\{|\[\s*[{\]])", text):
            document = own_json.parse(text)
            loaded.files += own_json.named_files(document, folder)
            items: list[Problem | Skipped] = [*own_json.read(document, Path(file).name or "JSON", folder)]
        else:
            items = list(read_lines(file, text, loaded.remarks))
        if not items:
            raise InvalidArgument("expected at least one problem, found none")
    except InvalidArgument as error:
        raise InvalidArgument(f"{file or repr(text[:200])}: {error}") from None
    loaded.problems += [item for item in items if isinstance(item, Problem)]
    loaded.skipped += [item for item in items if isinstance(item, Skipped)]
