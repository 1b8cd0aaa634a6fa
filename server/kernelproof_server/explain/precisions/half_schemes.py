"""Replays the usual ways of keeping a sum in 16 bits: term by term, in blocks, or split."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._dtypes import FLOAT64, Array, DType

_MOST_FUSED = 320  # Fused steps are replayed one by one. With more, the unfused replay is close enough.
_FEW_PARTS = 32
_BLOCKS = (16, 32, 8, 4, 2, 64, 128, 256, 512, 1024)
_SPLITS = (2, 4, 8, 3, 16, 32)


class Scheme(NamedTuple):
    order: int  # among partial_sums.orders
    starts: Sequence[int]  # where each part of the sum starts
    running: bool = True  # The parts are added up in 16 bits, and not only stored in them.
    fused: bool = False  # A part is not rounded before it is added.
    bias_first: bool = False
    narrow_parts: bool = False  # Each part is summed term by term in 16 bits, and not in float32.

    @property
    def roundings(self) -> int:
        """Counts the roundings that are of the size of the whole sum. The noise grows as the root of this."""
        return self.starts[1] if self.narrow_parts else len(self.starts) if self.running else 1

    def text(self, count: int) -> str:
        in_parts = "term by term " * self.narrow_parts + f"in {len(self.starts)} parts"
        return "term by term" if len(self.starts) == count else in_parts

    def replay(self, dtype: DType, ordered: Sequence[Array], bias: Array | None) -> Array:
        """Returns the totals without the bias. `ordered` holds the terms in each order, as (element, term)."""
        rows, start = ordered[self.order], bias if self.bias_first else None
        if self.narrow_parts:
            splits = np.split(rows.astype(np.float32).astype(dtype), self.starts[1:], axis=1)
            parts = np.array([split.cumsum(axis=1, dtype=dtype)[:, -1] for split in splits], FLOAT64)
        else:
            parts = (rows if len(self.starts) == rows.shape[1] else np.add.reduceat(rows, self.starts, axis=1)).T
        parts = (parts if start is None else np.vstack([start, parts])).astype(np.float32, order="C")
        if self.fused:
            total = np.zeros(len(rows), dtype)
            for part in parts:
                total[:] = part + total
        elif self.running:
            total = parts.astype(dtype).cumsum(axis=0, dtype=dtype)[-1]
        else:
            total = parts.astype(dtype).astype(FLOAT64).sum(axis=0)
        return np.asarray(total.astype(FLOAT64) - (0 if start is None else start))


def term_by_term(count: int, orders: int, most_fused: int = 16 * _MOST_FUSED) -> list[Scheme]:
    """Returns the noisiest ways, which a kernel of any other may take at a border or a tail."""
    ways = (False, True) if count <= most_fused else (False,)
    return [Scheme(order, range(count), fused=fused) for fused in ways for order in range(orders)]


@functools.lru_cache(maxsize=16)
def schemes(shape: Shape, orders: int) -> tuple[Scheme, ...]:
    """Returns the schemes for terms of that shape, the likeliest first."""
    count = math.prod(shape)
    found = term_by_term(count, orders, _MOST_FUSED)
    for order in range(orders):
        # A unit is the terms that this order keeps together, such as those of one channel.
        unit = shape[-1] if shape[0] == 1 else shape[0] if order else count // shape[0]
        for starts in _cuts(count, unit, whole_units=not order):
            parts, block = len(starts), starts[1]
            tensor_cores = block == 16 and parts <= 4 * _MOST_FUSED and order == orders - 1
            if parts <= _FEW_PARTS or (parts <= _MOST_FUSED and block in (unit, 8, 16, 32, 64)) or tensor_cores:
                found.append(Scheme(order, starts, fused=True))
            if parts > 2:
                found.append(Scheme(order, starts))
            if parts <= 2 * _FEW_PARTS:
                found.append(Scheme(order, starts, running=False))
        for starts in dict.fromkeys(starts for splits in _SPLITS[:4] for starts in _splits(count, 1, splits)[:2]):
            if 1 < len(starts) <= count // 2:
                found += [Scheme(order, starts, running, narrow_parts=True) for running in (False, True)]
    return tuple(found)


def _cuts(count: int, unit: int, whole_units: bool) -> list[tuple[int, ...]]:
    """Cuts a sum into blocks of a fixed size, or into a fixed number of splits."""
    sizes = [unit, *_BLOCKS, *(unit * block for block in _BLOCKS[:5] if whole_units)]
    cuts: list[Sequence[int]] = [range(0, count, size) for size in sizes if size >= 8 or count <= 2048]
    cuts += [starts for step in (1, unit) for splits in _SPLITS for starts in _splits(count, step, splits)]
    return [starts for starts in dict.fromkeys(map(tuple, cuts)) if 1 < len(starts) < count]


def _splits(count: int, step: int, splits: int) -> list[tuple[int, ...]]:
    """Shares out whole steps in the usual ways: a short last part, the longer parts first, or those spread evenly."""
    steps = count // step
    parts, (even, extra) = range(min(splits, steps)), divmod(steps, splits)
    return [
        tuple(range(0, count, step * (even + (extra > 0)))),
        tuple(step * (part * even + min(part, extra)) for part in parts),
        tuple(sorted({step * (part * steps // splits) for part in range(splits)})),
    ]
