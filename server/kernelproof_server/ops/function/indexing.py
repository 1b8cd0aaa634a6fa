"""Keeps indices within their tensors. On a GPU, one that is out of range ends all CUDA work in the process."""

from typing import Any

import torch

from .graph import Arguments

_ALONG_DIM = frozenset({"gather", "scatter", "scatter_add", "scatter_reduce", "index_select", "index_reduce"})


def with_valid_indices(name: str, arguments: Arguments, clamp: bool) -> Arguments:
    """Raises IndexError for an index that is out of range, unless it is to be clamped, as one that noise moved is."""
    if name in _ALONG_DIM:
        length = (arguments["self"].shape or (1,))[arguments["dim"]]
        return arguments | {"index": _within(arguments["index"], 0, length, clamp)}
    if name == "embedding":
        return arguments | {"indices": _within(arguments["indices"], 0, len(arguments["weight"]), clamp)}
    if name not in ("index", "index_put"):
        return arguments
    indices, axis = [], 0
    for index in arguments["indices"]:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        length = 0 if index is None or is_mask else arguments["self"].shape[axis]
        indices.append(index if index is None or is_mask else _within(index, -length, length, clamp))
        axis += index.ndim if is_mask else 1
    return arguments | {"indices": indices}


def _within(index: Any, least: int, length: int, clamp: bool) -> Any:
    if clamp:
        return index.clamp(least, length - 1)
    if (outside := index[(index < least) | (index >= length)]).numel():
        raise IndexError(f"index {int(outside[0])} is out of range for an axis of length {length}")
    return index
