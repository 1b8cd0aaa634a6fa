"""Cuts an output into tiles, and works through them on every core that the process may use."""

import contextvars
import itertools
import math
from collections.abc import Callable, Sequence
from typing import TypeGuard, TypeVar

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._dtypes import FLOAT64, Array

from ..cancellation import checkpoint
from ..cores import many_cores, usable_cores
from .halves import computable, worth_shifting
from .threads import MAX_WORKERS, share_out

Box = tuple[slice, ...]  # a tile: one slice for each axis, with start and stop given
Index = tuple[Array, ...]  # chosen elements: one array of positions for each axis
Where = Box | Index
Load = Callable[[Array], Array]

Item = TypeVar("Item")
Result = TypeVar("Result")

TILE = 1 << 17  # elements: small enough for the cache
LARGE_TILE = 4 * TILE  # with many cores, a smaller one spends its time waiting for the GIL
LARGEST_TILE = 25 * TILE // 4  # and a larger one, for memory


def tile_size(elements: int, least: int = TILE, most: int = LARGE_TILE) -> int:
    """Returns a size that gives each thread as many tiles as any other.

    With many threads it is as large as it may be, since every NumPy call hands over the GIL, which limits them all.
    """
    if elements <= least:
        return least
    workers = min(usable_cores(), MAX_WORKERS)
    most = most if many_cores() else 2 * TILE
    rounds = max(-(-elements // (most * workers)), 1)
    return max(-(-elements // (rounds * workers)), least)


def widen(values: Array) -> Array:
    """Returns the same values in float64. The result may be `values` itself: never write to it."""
    return (computable(values) if worth_shifting(values) else values).astype(FLOAT64, copy=False)


def compact(load: Load) -> Load:
    """Returns a loader that gives the same values, but in float32 if they are only widened and fit it."""
    return computable if load is widen else load


def is_box(where: Where) -> TypeGuard[Box]:
    return isinstance(where[0], slice)


def split(shape: Shape, limit: int = TILE) -> list[Box]:
    """Returns boxes of at most `limit` elements that cover `shape`, as whole as possible in the last axes."""
    if 0 in shape:
        return []
    if math.prod(shape) <= limit:
        return [tuple(slice(0, size) for size in shape)]
    cuts = []
    for size in reversed(shape):
        pieces = -(-size // max(limit, 1))
        step = -(-size // pieces)
        cuts.append([slice(start, min(start + step, size)) for start in range(0, size, step)])
        limit = limit // size
    return list(itertools.product(*reversed(cuts)))


def split_evenly(shape: Shape, size: int) -> list[Box]:
    """Returns boxes of about `size` elements: up to a quarter more, if they would otherwise be far smaller."""
    boxes = split(shape, size)
    return split(shape, size * 5 // 4) if len(boxes) > 1 and len(boxes) * size > 1.4 * math.prod(shape) else boxes


def extent(box: Box) -> Shape:
    return tuple(part.stop - part.start for part in box)


def within(box: Box, part: Box) -> Box:
    """Returns where a part of a tile, counted from the tile's corner, lies in the whole."""
    return tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(box, part, strict=True))


def positions(where: Where, axis: int) -> Array:
    """Returns each element's position along `axis`, in a shape that broadcasts against the elements."""
    part = where[axis]
    if not isinstance(part, slice):
        return part
    return np.arange(part.start, part.stop).reshape(-1, *[1] * (len(where) - 1 - axis))


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item], most_workers: int = MAX_WORKERS) -> list[Result]:
    """Returns the results in order. Floating-point warnings are off: NaN and infinities are ordinary data here."""
    results: dict[int, Result] = {}

    context = contextvars.copy_context()  # It holds the call's checkpoint.

    def step(number: int) -> None:
        checkpoint()
        with np.errstate(all="ignore"):
            results[number] = work(items[number])

    share_out(
        lambda number: context.copy().run(step, number),
        len(items),
        min(len(items), usable_cores(), MAX_WORKERS, most_workers),
    )
    return [results[number] for number in range(len(items))]
