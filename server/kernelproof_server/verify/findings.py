"""Small helpers for wording findings."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernelproof._ops import Conv, Pool
from kernelproof._report import Finding
from kernelproof._signature import Signature

from ..reference.windows import in_layout

EVERYWHERE = "everywhere"  # the pattern of a region finding that has none
_SPATIAL_NAMES = ("depth", "row", "column")


def wrong(kind: str, message: str, **details: Any) -> Finding:
    return Finding(kind, "wrong", message, _plain(details))


def imprecise(kind: str, message: str, **details: Any) -> Finding:
    return Finding(kind, "imprecise", message, _plain(details | {"allow": kind}))


def note(kind: str, message: str, **details: Any) -> Finding:
    return Finding(kind, "note", message, _plain(details))


def is_everywhere(finding: Finding) -> bool:
    return finding.details.get("pattern") == EVERYWHERE


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def position(index: Sequence[Any]) -> str:
    return f"[{', '.join(str(int(part)) for part in index)}]"


def spatial_names(rank: int) -> tuple[str, ...]:
    return ("position",) if rank == 1 else _SPATIAL_NAMES[-rank:]


def axis_names(signature: Signature[Any]) -> tuple[str, ...]:
    if isinstance(signature.op, Conv | Pool):
        return in_layout(signature.geometry, ("batch", "channel", *spatial_names(len(signature.geometry.axes))))
    return tuple(f"axis {axis}" for axis in range(len(signature.outputs[0].shape) or 1))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
