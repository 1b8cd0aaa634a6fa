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
from . import benchdnn, ck_profiler, miopen, own_json
from .encoding import decode
from .lines import Skipped
from .logs import LINE_FORMATS, PROGRAM, LineReader, format_of, without_comments


@dataclass
class Loaded:
    problems: list[Problem] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # what was left out of a log
    files: list[Path] = field(default_factory=list)  # those that were read or named


def load_problems(sources: Sequence[str], seed: int = 0) -> Loaded:
    """Each source is a file, "-" for standard input, a problem itself, or benchdnn's options for the later ones."""
    loaded, regrouped = Loaded(), _regrouped(sources)
    options: list[str] = []
    for position, source in enumerate(regrouped, 1):
        if source == "-":
            loaded.files.append(Path("/dev/stdin"))
            _read_document(loaded, "stdin", decode(sys.stdin.buffer.read()), Path(), options)
        elif os.path.exists(source):  # noqa: PTH110  (Path.exists raises on a long line)
            loaded.files.append(Path(source))
            _read_document(loaded, source, decode(Path(source).read_bytes()), Path(source).parent, options)
        elif position < len(regrouped) and (words := _only_options(source)):
            options += words
        elif "\n" in source or source.lstrip().startswith("{") or format_of(source):
            _read_document(loaded, "", source, Path(), options)
        else:
            raise InvalidArgument(f"PROBLEMS: expected a file that exists, or {LINE_FORMATS}; got {source[:200]!r}")
    loaded.problems = [reseeded(problem, seed) for problem in loaded.problems] if seed else loaded.problems
    return loaded


def _only_options(source: str) -> list[str]:
    program, words = format_of(source) or ("", [])
    return words if program == "benchdnn" and all(map(benchdnn.is_option, words)) else []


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


def _read_document(loaded: Loaded, file: str, text: str, folder: Path, benchdnn_options: list[str]) -> None:
    text = without_comments(text)
    try:
        if re.match(r"\s*(\{|\[\s*[{\]])", text):
            document = own_json.parse(text)
            loaded.files += own_json.named_files(document, folder)
            items: list[Problem | Skipped] = [*own_json.read(document, Path(file).name or "JSON", folder)]
        else:
            reader = LineReader(benchdnn_options)
            items = reader.read(file, text)
            loaded.files += reader.batch_files
            loaded.remarks += reader.remarks
        if not items:
            raise InvalidArgument("expected at least one problem, found none")
    except InvalidArgument as error:
        raise InvalidArgument(f"{file or repr(text[:200])}: {error}") from None
    loaded.problems += [item for item in items if isinstance(item, Problem)]
    loaded.skipped += [item for item in items if isinstance(item, Skipped)]
