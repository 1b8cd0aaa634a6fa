"""The usual ways of keeping a sum in 16 bits, each of which can be replayed on an element's terms."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._dtypes import FLOAT64, Array, DType

from ..partial_sums import in_blocks

MOST_FUSED = 320  # fused steps are replayed one by one; with more, the unfused replay is close enough
_BLOCKS = (16, 32, 8, 4, 2, 64, 128, 256, 512, 1024)
_SPLITS = (2, 4, 8, 3, 16, 32)
_LANES = (2, 4, 8, 16, 32)


class Scheme(NamedTuple):
    text: str
    dtype: DType
    order: int  # among partial_sums.orders
    parts: Callable[[Array], Array]  # from (element, term) to the parts that are rounded
    roundings: int  # how many the size of the whole sum; the noise grows as the root of this
    running: bool  # the parts are added up in 16 bits too
    fused: bool = False  # a part is not rounded before it is added
    bias_first: bool = False

    def replay(self, rows: Array, bias: Array | None) -> Array:
        """The totals, without the bias."""
        parts, start = self.parts(rows), bias if self.bias_first else None
        if start is not None:
            parts = np.column_stack([start, parts])
        if self.fused:
            total = np.zeros(len(parts), self.dtype)
            for part in np.array(parts.T, np.float32, order="C"):
                total[:] = part + total
        elif self.running:
            total = _narrow(parts, self.dtype).cumsum(axis=1, dtype=self.dtype)[:, -1]
        else:
            total = _narrow(parts, self.dtype).astype(FLOAT64).sum(axis=1)
        return np.asarray(total.astype(FLOAT64) - (0 if start is None else start))


def schemes(dtype: DType, shape: Shape, orders: int) -> Iterator[Scheme]:
    """For terms of that shape, (channel, *taps), the likeliest first."""
    count = int(np.prod(shape))
    for order in range(orders):
        yield Scheme("term by term", dtype, order, np.asarray, count, running=True)
        if count <= MOST_FUSED:
            yield Scheme("term by term", dtype, order, np.asarray, count, running=True, fused=True)
    yield Scheme("from the last term back", dtype, 0, np.fliplr, count, running=True)
    yield Scheme("with each product rounded", dtype, 0, np.asarray, 1, running=False)
    yield Scheme("added in pairs", dtype, 0, functools.partial(_pairwise, dtype=dtype), 4, running=False)
    for order in range(orders):
        # The terms of one channel, one tap or one row, whichever this order keeps together.
        unit = shape[-1] if shape[0] == 1 else shape[0] if order else count // shape[0]
        for starts in _cuts(count, unit, whole_units=not order):
            text, parts = f"in {len(starts)} parts", functools.partial(_part_sums, starts=starts)
            if len(starts) <= 32 or (len(starts) <= MOST_FUSED and starts[1] in (unit, 8, 16, 32, 64)):
                yield Scheme(text, dtype, order, parts, len(starts), running=True, fused=True)
            if len(starts) > 2:
                yield Scheme(text, dtype, order, parts, len(starts), running=True)
            if len(starts) <= 64:
                yield Scheme(text, dtype, order, parts, 1, running=False)
        for lanes in (lanes for lanes in _LANES if 2 * lanes <= count and (count <= 2048 or lanes == 32)):
            for inner, roundings in ((dtype, count // lanes), (FLOAT64, 1)):
                parts = functools.partial(_in_lanes, lanes=lanes, dtype=inner)
                yield Scheme(f"in {lanes} interleaved lanes", dtype, order, parts, roundings, running=False)


@functools.lru_cache(maxsize=8)
def _cuts(count: int, unit: int, whole_units: bool) -> list[Array]:
    """Where the parts start: in blocks of a fixed size, or in a fixed number of splits."""
    sizes = [unit, *_BLOCKS, *(unit * block for block in _BLOCKS[:5] if whole_units)]
    cuts = [np.arange(0, count, size) for size in sizes if size >= 8 or count <= 2048]
    if not whole_units and unit > 16 and unit % 16:  # a matrix instruction takes each tap's channels apart
        cuts.append((np.arange(0, count, unit)[:, None] + np.arange(0, unit, 16)).ravel())
    for step in (1, unit):
        for splits in _SPLITS:
            part, (even, extra) = np.arange(splits), divmod(count // step, splits)
            ways = (
                part * (even + (extra > 0)),
                part * even + np.minimum(part, extra),
                part * (count // step) // splits,
            )
            cuts += [np.unique(step * starts[step * starts < count]) for starts in ways]
    return [starts for starts in {starts.tobytes(): starts for starts in cuts}.values() if 1 < len(starts) < count]


def _narrow(values: Array, dtype: DType) -> Array:
    return values.astype(np.float32).astype(dtype)


def _part_sums(rows: Array, starts: Array) -> Array:
    return np.add.reduceat(rows, starts, axis=1)


def _in_lanes(rows: Array, lanes: int, dtype: DType) -> Array:
    steps = in_blocks(rows, lanes)
    totals = steps.sum(axis=1) if dtype == FLOAT64 else _narrow(steps, dtype).cumsum(axis=1, dtype=dtype)[:, -1]
    return np.asarray(totals, FLOAT64)


def _pairwise(rows: Array, dtype: DType) -> Array:
    rows = _narrow(rows, dtype)
    while rows.shape[1] > 1:
        pairs = in_blocks(rows, 2)
        rows = pairs[..., 0] + pairs[..., 1]
    return rows.astype(FLOAT64)
