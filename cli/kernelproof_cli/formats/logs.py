"""Reads a file or a log that has a problem on each line, in any mix of the one-line formats."""

import re
from collections.abc import Iterator
from pathlib import Path

from kernelproof import InvalidArgument
from kernelproof._problem import Problem

from . import benchdnn, ck_profiler, miopen
from .lines import Skipped

PROGRAM = re.compile(r"(?<![^\s/\\'\"`:])(MIOpenDriver|ckProfiler|benchdnn)(?:\.exe)?['\"]?(?=\s|$)")
# A log is known by MIOpen's own messages, or by words before the path of its driver.
_LOG_LINE = re.compile(r"\bMIOpen[(: ]|\S\s+\S*MIOpenDriver\s")
# Among the lines of a log, a problem without its program's name must look more like one than "conv layers: 3" does.
_BARE_PROBLEM = re.compile(r"(conv|pool)\w*\s+-|\w+\s+[0-9]+\s+[0-9]|.*[io]c[0-9]|--(dt|dir|mb|stag)=|--(deconv|reset)")
_COMMENT = re.compile(r"(^|\s)(#|//).*")
_TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
LINE_FORMATS = "a MIOpenDriver line, ckProfiler arguments or a benchdnn descriptor"


def read_lines(file: str, text: str, remarks: list[str]) -> Iterator[Problem | Skipped]:
    lines, descriptors = list(_logical_lines(text)), benchdnn.Reader()
    is_log = any(_LOG_LINE.search(line) for _, line in lines)
    seen: set[tuple[str, ...]] = set()
    other_lines = repeats = 0
    for number, line in lines:
        place, found = f"{Path(file).name}:{number} " if file else "", format_of(line)
        if is_log and not (found and (PROGRAM.search(line) or _BARE_PROBLEM.match(line))):
            other_lines += 1
            continue
        try:
            if not found:
                raise InvalidArgument(f"expected {LINE_FORMATS}, got {line[:80]!r}")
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
        program = PROGRAM.search(line)
        # A log's prefix may hold a "#", but a problem's comment may name a program.
        start = program.start() if program and not format_of(_COMMENT.sub("", line)) else 0
        pending += line[:start] + _COMMENT.sub("", line[start:])
        if pending.endswith("\\"):
            pending = pending[:-1] + " "
            continue
        if pending.strip():
            yield first, pending.strip()
        pending, first = "", number + 1


def format_of(line: str) -> tuple[str, list[str]] | None:
    """The program whose line this is, and its arguments without the shell's quotes."""
    program = PROGRAM.search(line)
    rest = re.sub(r'n"[^"]*"', lambda name: "_".join(name[0].split()), line[program.end() if program else 0 :])
    words = [re.sub(r"['\"`\\]", "", word) for word in rest.split()]
    if program:
        return program[1], words
    if words and miopen.COMMAND.fullmatch(words[0]):
        return "MIOpenDriver", words
    if words and ck_profiler.COMMAND.fullmatch(words[0]):
        return "ckProfiler", words
    return ("benchdnn", words) if words and benchdnn.START.match(words[0]) else None
