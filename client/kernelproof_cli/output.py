"""Results go to standard output; progress and remarks go to standard error, so that --json can be piped."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kernelproof import InvalidArgument
from kernelproof._report import SCHEMA_VERSION, strict_json

_COLOURS = {
    "pass": "green",
    "imprecise": "yellow",
    "skipped": "yellow",
    **dict.fromkeys(("wrong", "fail", "error"), "red"),
}
_UNLIMITED_WIDTH = 10_000


def say(text: str = "") -> None:
    """Print text as it is, but for the colour of a verdict that starts a line."""
    styled = Text(text)
    for word, colour in _COLOURS.items():
        styled.highlight_regex(rf"(?m)^{word.upper()}(?=:)", f"bold {colour}")
    Console(soft_wrap=True).print(styled)


def remark(text: str) -> None:
    print(text, file=sys.stderr)


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps(strict_json({"schema_version": SCHEMA_VERSION, **document}), indent=2, allow_nan=False))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A header that starts with ">" is that of a right-aligned column."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        table.add_column(header.lstrip(">"), justify="right" if header[0] == ">" else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell), _COLOURS.get(str(cell), "")) for cell in row))
    Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH).print(table)


def check_destinations(sources: Sequence[str], **paths: Path | None) -> None:
    """Refuse a result file that cannot be written or would replace an input, before the work and not after it."""
    taken = {os.path.realpath(name) for source in sources for name in (source, source.partition(":")[0])}
    for name, path in paths.items():
        if path is None:
            continue
        if path.is_dir():
            raise InvalidArgument(f"--{name}: expected a file name, but {path} is a folder")
        if os.path.realpath(path) in taken:
            raise InvalidArgument(f"--{name}: expected a file of its own, but this command also uses {path}")
        taken.add(os.path.realpath(path))
        path.parent.mkdir(parents=True, exist_ok=True)


def write_text(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", errors="replace")
