"""Results go to standard output; progress and remarks go to standard error, so that --json can be piped."""

import contextlib
import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kernelproof._printable import escape_controls, printable
from kernelproof._report import SCHEMA_VERSION, strict_json

_COLOURS = {
    "pass": "green",
    "imprecise": "yellow",
    "inconclusive": "yellow",
    "skipped": "yellow",
    **dict.fromkeys(("wrong", "fail", "error"), "red"),
}
_UNLIMITED_WIDTH = 10_000


def say(text: str = "") -> None:
    """Colours a verdict that starts a line. Text from users must have been through `printable`."""
    styled = Text("\n".join(map(escape_controls, text.split("\n"))))
    for word, colour in _COLOURS.items():
        styled.highlight_regex(rf"(?m)^{word.upper()}(?=:)", f"bold {colour}")
    Console(soft_wrap=True).print(styled)


def remark(text: str) -> None:
    with contextlib.suppress(OSError):  # A closed pipe must not cost the results.
        print(printable(text), file=sys.stderr)


def print_json(document: dict[str, Any]) -> None:
    text = json.dumps(strict_json({"schema_version": SCHEMA_VERSION, **document}), indent=2, allow_nan=False)
    print(text, flush=True)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A header that starts with ">" is that of a right-aligned column."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        table.add_column(header.lstrip(">"), justify="right" if header[0] == ">" else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell)), _COLOURS.get(str(cell), "")) for cell in row))
    Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH).print(table)


class KernelOutput:
    """Stands in for sys.stdout while a user's kernel runs, so that what it prints stays out of the results."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write("\n".join(printable(line.expandtabs()) for line in text.split("\n")))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
