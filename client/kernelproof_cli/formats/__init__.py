"""Reads problems as people already have them: MIOpenDriver, ckProfiler and benchdnn lines, and our own JSON."""

import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernelproof import InvalidArgument
from kernelproof._problem import Problem

from ..fills import reseeded
from . import benchdnn, ck_profiler, miopen, own_json
from .lines import Skipped

_PROGRAM = re.compile(r"(?<![^\s/\\'\"`:])(MIOpenDriver|ckProfiler|benchdnn)(?:\.exe)?['\"]?(?=\s|$)")
# A log is known by MIOpen's own messages, or by words before the path of its driver.
_LOG_LINE = re.compile(r"\bMIOpen[(: ]|\S\s+\S*MIOpenDriver\s")
# Among the lines of a log, a problem without its program's name must look more like one than "conv layers: 3" does.
_BARE_PROBLEM = re.compile(r"(conv|pool)\w*\s+-|\w+\s+[0-9]+\s+[0-9]|.*[io]c[0-9]|--(dt|dir|mb|stag)=|--(deconv|reset)")
_COMMENT = re.compile(r"(^|\s)(#|//).*")
_COMMENT_LINE = re.compile(r"(?:^|(?<=\r))[ \t]*(#|//|```)[^\r\n]*", re.MULTILINE)
_TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_UNKNOWN = "a MIOpenDriver line, ckProfiler arguments or a benchdnn descriptor"


@dataclass
class Loaded:
    problems: list[Problem] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # what was left out of a log


def load_problems(sources: Sequence[str], seed: int = 0) -> Loaded:
    """Each source is a file, "-" for standard input, or a problem itself."""
    loaded = Loaded()
    for source in _regrouped(sources):
        if source == "-":
            _read_document(loaded, "stdin", decode(sys.stdin.buffer.read()), Path())
        elif os.path.exists(source):  # noqa: PTH110  (Path.exists raises on a long line)
            _read_document(loaded, source, decode(Path(source).read_bytes()), Path(source).parent)
        elif "\n" in source or source.lstrip().startswith("{") or _format_of(source):
            _read_document(loaded, "", source, Path())
        else:
            raise InvalidArgument(f"PROBLEMS: expected a file that exists, or {_UNKNOWN}; got {source[:200]!r}")
    loaded.problems = [reseeded(problem, seed) for problem in loaded.problems]
    return loaded


def decode(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    return data.decode(json.detect_encoding(data), errors="replace")


def _regrouped(sources: Sequence[str]) -> list[str]:
    """Join again the words of a command line that was pasted without quotes."""
    groups: list[str] = []
    joining = False
    for source in sources:
        one_word = len(source.split()) == 1
        program = one_word and bool(_PROGRAM.search(source))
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
            items: list[Problem | Skipped] = [*own_json.read(text, Path(file).name or "JSON", folder)]
        else:
            items = list(_read_lines(file, text, loaded.remarks))
        if not items:
            raise InvalidArgument("expected at least one problem, found none")
    except InvalidArgument as error:
        raise InvalidArgument(f"{file or repr(text[:200])}: {error}") from None
    loaded.problems += [item for item in items if isinstance(item, Problem)]
    loaded.skipped += [item for item in items if isinstance(item, Skipped)]


def _read_lines(file: str, text: str, remarks: list[str]) -> Iterator[Problem | Skipped]:
    lines, descriptors = list(_logical_lines(text)), benchdnn.Reader()
    is_log = any(_LOG_LINE.search(line) for _, line in lines)
    seen: set[tuple[str, ...]] = set()
    other_lines = repeats = 0
    for number, line in lines:
        place, found = f"{Path(file).name}:{number} " if file else "", _format_of(line)
        if is_log and not (found and (_PROGRAM.search(line) or _BARE_PROBLEM.match(line))):
            other_lines += 1
            continue
        try:
            if not found:
                raise InvalidArgument(f"expected {_UNKNOWN}, got {line[:80]!r}")
            program, words = found
            if program == "benchdnn":
                yield from descriptors.read(place, words)
            elif is_log and tuple(words) in seen:
                repeats += 1
            elif program == "MIOpenDriver":
                yield from miopen.read(place + " ".join(words), words)
            else:
                yield ck_profiler.read(place + " ".join(words), words)
            seen.add(tuple(words))
        except InvalidArgument as error:
            raise InvalidArgument(f"line {number}: {error}" if file or "\n" in text else str(error)) from None
    if other_lines or repeats:
        left_out = f"{other_lines} line(s) that hold no problem and {repeats} that repeat one"
        remarks.append(f"{file or 'PROBLEMS'}: read as a log, leaving out {left_out}")


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Without comments and blank lines, and joined where a line ends in a backslash."""
    pending, first = "", 1
    for number, line in enumerate([*re.split(r"\r\n|\r|\n", text), ""], 1):
        line = _TERMINAL_COLOUR.sub("", line).strip("\ufeff\x1a").strip()
        program = _PROGRAM.search(line)
        # A log's prefix may hold a "#", but a problem's comment may name a program.
        start = program.start() if program and not _format_of(_COMMENT.sub("", line)) else 0
        pending += line[:start] + _COMMENT.sub("", line[start:])
        if pending.endswith("\\"):
            pending = pending[:-1] + " "
            continue
        if pending.strip():
            yield first, pending.strip()
        pending, first = "", number + 1


def _format_of(line: str) -> tuple[str, list[str]] | None:
    """The program whose line this is, and its arguments without the shell's quotes."""
    program = _PROGRAM.search(line)
    rest = re.sub(r'n"[^"]*"', lambda name: "_".join(name[0].split()), line[program.end() if program else 0 :])
    words = [re.sub(r"['\"`\\]", "", word) for word in rest.split()]
    if program:
        return program[1], words
    if words and miopen.COMMAND.fullmatch(words[0]):
        return "MIOpenDriver", words
    if words and ck_profiler.COMMAND.fullmatch(words[0]):
        return "ckProfiler", words
    return ("benchdnn", words) if words and benchdnn.START.match(words[0]) else None
