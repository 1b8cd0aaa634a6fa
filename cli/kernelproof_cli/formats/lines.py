"""What the readers of one-line formats share."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from kernelproof import InvalidArgument
from kernelproof._arguments import refuse
from kernelproof._problem import Problem


class Skipped(NamedTuple):
    """A problem that is well formed, but that kernelproof does not run."""

    name: str
    reason: str


class Unsupported(Exception):
    """Raised with the reason for a skip. A malformed problem raises InvalidArgument instead."""


def attempt(name: str, build: Callable[..., Problem], *arguments: Any) -> Problem | Skipped:
    """Calls `build(name, *arguments)`. A problem whose shapes fit but whose dtypes do not is skipped too."""
    try:
        problem = build(name, *arguments)
    except Unsupported as reason:
        return Skipped(name, str(reason))
    try:
        _ = problem.signature
    except InvalidArgument as error:
        return Skipped(name, f"not supported by {type(problem.op).__name__}: {error}")
    return problem


def whole_number(argument: str, text: str, low: int = 0) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,18}", text) or int(text) < low:
        raise refuse(argument, f"an integer of at least {low}", text)
    return int(text)


def real_number(argument: str, text: str) -> float:
    if not re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", text) or math.isinf(float(text)):
        raise refuse(argument, "a finite number", text)
    return float(text)
