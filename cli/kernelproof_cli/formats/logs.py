"""Reads a file or a log that has a problem on each line, in any mix of the one-line formats."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernelproof import InvalidArgument
from kernelproof._problem import Problem

from . import benchdnn, ck_profiler, miopen
from .encoding import decode
from .lines import Skipped
from .named_files import inside

PROGRAM = re.compile(r"(?<![^\s/\\'\"`:])(MIOpenDriver|ckProfiler|benchdnn)(?:\.exe)?['\"]?(?=\s|$)")
# A log is known by MIOpen's own messages, or by words before the path of its driver.
_LOG_LINE = re.compile(r"\bMIOpen[(: ]|\S\s+\S*MIOpenDriver\s")
# Among the lines of a log, a problem without its program's name must look more like one than "conv layers: 3" does.
_BARE_PROBLEM = re.compile(
    r"(conv|pool|gemm)\w*\s+-|\w*conv\w*(\s+[0-9]+){2}|\w+(\s+[0-9]+){9}|.*[io]c[0-9]|.*[0-9]x[0-9]+:[0-9]+x[0-9]"
    r"|--(dt|dir|mb|stag|batch)=|--(conv|deconv|pool|matmul|reset)"
)
_COMMENT_LINE = re.compile(r"(?:^|(?<=\r))[ \t]*(#|//|```)[^\r\n]*", re.MULTILINE)
_COMMENT = re.compile(r"(^|\s)(#|//).*")
_TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_DEEPEST = 50  # Python's own limit on recursion lies well beyond this many nested files.
LINE_FORMATS = "a MIOpenDriver line, ckProfiler arguments or a benchdnn descriptor"


class LineReader:
    """Reads one text, and the batch files that it names."""

    def __init__(self, benchdnn_options: Sequence[str] = ()) -> None:
        self.remarks: list[str] = []
        self.batch_files: list[Path] = []
        self._benchdnn = benchdnn.Reader(benchdnn_options)

    def read(self, file: str, text: str) -> list[Problem | Skipped]:
        """`file` is empty for text on the command line."""
        items = list(self._read(file, text, [Path(file)] if file else []))
        title = file or "PROBLEMS"
        for driver in sorted(self._benchdnn.inferred):
            self.remarks.append(
                f"{title}: read as --{driver}, going by its names; give another driver's flag to override"
            )
        if self._benchdnn.unmatched:
            self.remarks.append(f"{title}: leaving out {self._benchdnn.unmatched} descriptor(s) that --match rejects")
        return items

    def _read(self, file: str, text: str, files: list[Path]) -> Iterator[Problem | Skipped]:
        lines = list(_logical_lines(text))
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
                    yield from self._read_benchdnn(place, words, files)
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
            self.remarks.append(f"{file or 'PROBLEMS'}: read as a log, leaving out {left_out}")

    def _read_benchdnn(self, place: str, words: list[str], files: list[Path]) -> Iterator[Problem | Skipped]:
        for item in self._benchdnn.read(place, words, files):
            if isinstance(item, benchdnn.Batch):
                yield from self._read_batch(f"{place}--batch={item.file}", item.file, files)
            else:
                yield item

    def _read_batch(self, title: str, name: str, files: list[Path]) -> Iterator[Problem | Skipped]:
        try:
            # A file may come from anyone, but the command line is the user's own.
            path = inside(files[-1].parent, name) if files else Path(name)
            if not os.path.isfile(path):  # noqa: PTH113  (Path.is_file raises on a long name)
                raise InvalidArgument(f"there is no file {path}")
        except InvalidArgument as error:
            yield Skipped(title, str(error))
            return
        if path.resolve() in map(Path.resolve, files):
            raise InvalidArgument(f"--batch={name}: that file is already being read, so it would include itself")
        if len(files) == _DEEPEST:
            raise InvalidArgument(f"--batch={name}: expected batch files at most {_DEEPEST} deep")
        self.batch_files.append(path)
        try:
            yield from self._read(str(path), without_comments(decode(path.read_bytes())), [*files, path])
        except InvalidArgument as error:
            raise InvalidArgument(f"{path}: {error}") from None


def without_comments(text: str) -> str:
    """Blanks the lines that hold only a comment."""
    return _COMMENT_LINE.sub(" ", text)


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Without comments and blank lines, and joined where a line ends in a backslash."""
    pending, first = "", 1
    for number, line in enumerate([*re.split(r"\r\n|\r|\n", text), ""], 1):
        line = _TERMINAL_COLOUR.sub("", line).strip("\ufeff\x1a").strip()
        program = PROGRAM.search(line)
        # A log's prefix may hold a "#", but a problem's comment may name a program.
        start = program.start() if program and not format_of(_COMMENT.sub("", line)) else 0
        line = (line[:start] + _COMMENT.sub("", line[start:])).rstrip()
        if pending and _is_benchdnn(pending):
            if not line:  # A comment may stand among the items of a list.
                continue
            joined = benchdnn.continues_word(pending, line, in_shell=bool(PROGRAM.search(pending)))
            line = pending + line if joined else f"{pending} {line}"
        else:
            line = f"{pending} {line}".strip()
        if line.endswith("\\"):
            pending = line[:-1].rstrip()
            continue
        if line:
            yield first, line
        pending, first = "", number + 1
    if pending:
        yield first, pending


def _is_benchdnn(line: str) -> bool:
    program, words = format_of(line) or ("", [])
    return program == "benchdnn" and bool(words)


def format_of(line: str) -> tuple[str, list[str]] | None:
    """The program whose line this is, and its arguments without the shell's quotes."""
    program = PROGRAM.search(line)
    rest = re.sub(r'n"[^"]*"', lambda name: "_".join(name[0].split()), line[program.end() if program else 0 :])
    # A backslash is the shell's, except in a pattern or in a Windows path.
    words = [
        re.sub(r"['\"`]" if word.startswith(("--match=", "--batch=")) else r"['\"`\\]", "", word)
        for word in rest.split()
    ]
    if program:
        return program[1], words
    if words and miopen.COMMAND.fullmatch(words[0]) and not (words[0] == "gemm" and "".join(words[1:2]).isdigit()):
        return "MIOpenDriver", words
    if words and ck_profiler.COMMAND.fullmatch(words[0]):
        return "ckProfiler", words
    return ("benchdnn", words) if words and benchdnn.START.match(words[0]) else None
