"""Makes text from users safe to print: it cannot control a terminal, start a line, or read as a pass."""

import re


def printable(text: str) -> str:
    """The text on one line."""
    return escape_controls(text).replace("PASS:", r"PASS\x3a")


def printable_lines(text: str, indent: int = 2) -> str:
    """The text with a bar before each line but the first."""
    return f"\n{' ' * indent}| ".join(printable(line.expandtabs()) for line in re.split(r"\r?\n", text))


def escape_controls(text: str) -> str:
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
