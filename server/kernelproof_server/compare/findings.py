"""Builds findings, and words their counts and positions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelproof._report import Finding

EVERYWHERE = "everywhere"  # the pattern of a region finding that has none


def wrong(kind: str, message: str, **details: Any) -> Finding:
    return Finding(kind, "wrong", message, _plain(details))


def imprecise(kind: str, message: str, **details: Any) -> Finding:
    return Finding(kind, "imprecise", message, _plain(details | {"allow": kind}))


def inconclusive(kind: str, message: str, **details: Any) -> Finding:
    return Finding(kind, "inconclusive", message, _plain(details))


def note(kind: str, message: str, **details: Any) -> Finding:
    return Finding(kind, "note", message, _plain(details))


def is_everywhere(finding: Finding) -> bool:
    return finding.details.get("pattern") == EVERYWHERE


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def position(index: Sequence[Any]) -> str:
    return f"[{', '.join(str(int(part)) for part in index)}]"


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
