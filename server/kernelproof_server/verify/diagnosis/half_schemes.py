"""The usual ways of keeping a sum in 16 bits, each of which can be replayed on an element's terms."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._dtypes import FLOAT64, Array, DType

from ..partial_sums import in_blocks

_MOST_FUSED = 320  # fused steps are replayed one by one; with more, the unfused replay is close enough
_FEW_PARTS = 32
_BLOCKS = (16, 32, 8, 4, 2, 64, 128, 256, 512, 1024)
_SPLITS = (2, 4, 8, 3, 16, 32)
_LANES = (2, 4, 8, 16, 32)

Starts = Sequence[int]  # where each part of a sum starts


class Scheme(NamedTuple):
    text: str
    order: int  # among partial_sums.orders
    parts: Starts | Callable[[Array, DType], Array]  # from (element, term) to the parts that are rounded
    roundings: int  # how many the size of the whole sum; the noise grows as the root of this
    running: bool  # the parts are added up in 16 bits too
    fused: bool = False  # a part is not rounded before it is added
    bias_first: bool = False
    accumulators: bool = False  # each part has its own, and they may be added up in 16 bits too


def replay(chosen: Sequence[Scheme], dtype: DType, rows: Sequence[Array], bias: Array | None) -> Array:
    """The totals without the bias, as (scheme, element). `rows` holds the terms in each order."""
    batches: dict[object, list[int]] = {}
    for number, scheme in enumerate(chosen):
        short = not callable(scheme.parts) and len(scheme.parts) <= (_MOST_FUSED if scheme.fused else _FEW_PARTS)
        batches.setdefault((*scheme[4:], short or -1 - number), []).append(number)
    totals, cut = np.empty((len(chosen), len(rows[0]))), _Cutter(rows)
    for numbers in batches.values():
        first = chosen[numbers[0]]
        if callable(first.parts):
            parts = first.parts(rows[first.order], dtype).T[:, None]
        else:
            parts = cut([chosen[number] for number in numbers])
        totals[numbers] = _add_up(first, dtype, parts, bias if first.bias_first else None)
    return totals


@functools.lru_cache(maxsize=16)
def schemes(shape: Shape, orders: int) -> tuple[Scheme, ...]:
    """For terms of that shape, (channel, *taps), the likeliest first."""
    return tuple(_schemes(shape, orders))


def scalar_loops(count: int, orders: int) -> list[Scheme]:
    """The noisiest ways, which a kernel of any other may take at a border or a tail."""
    ways = (False, True) if count <= 16 * _MOST_FUSED else (False,)
    return [Scheme("term by term", order, _terms, count, True, fused) for fused in ways for order in range(orders)]


def _schemes(shape: Shape, orders: int) -> Iterator[Scheme]:
    count = int(np.prod(shape))
    for order in range(orders):
        yield Scheme("term by term", order, _terms, count, running=True)
        if count <= _MOST_FUSED:
            yield Scheme("term by term", order, range(count), count, running=True, fused=True)
    yield Scheme("with each product rounded", 0, _terms, 1, running=False)
    yield Scheme("added in pairs", 0, _pairwise, 4, running=False)
    yield Scheme("from the last term back", 0, lambda rows, _: rows[:, ::-1], count, running=True)
    for order in range(orders):
        # The terms of one channel, one tap or one row, whichever this order keeps together.
        unit = shape[-1] if shape[0] == 1 else shape[0] if order else count // shape[0]
        for starts in _cuts(count, unit, whole_units=not order):
            text, parts = f"in {len(starts)} parts", len(starts)
            tensor_cores = starts[1] == 16 and parts <= 4 * _MOST_FUSED and order == orders - 1
            if parts <= _FEW_PARTS or (parts <= _MOST_FUSED and starts[1] in (unit, 8, 16, 32, 64)) or tensor_cores:
                yield Scheme(text, order, starts, parts, running=True, fused=True)
            if parts > 2:
                yield Scheme(text, order, starts, parts, running=True)
            if parts <= 64:
                yield Scheme(text, order, starts, 1, running=False)
        for starts in dict.fromkeys(starts for splits in _SPLITS[:4] for starts in _splits(count, 1, splits)[:2]):
            if 1 < len(starts) <= count // 2:
                in_splits = functools.partial(_in_splits, starts=starts)
                text = f"term by term in {len(starts)} parts"
                yield Scheme(text, order, in_splits, count // len(starts), running=False, accumulators=True)
        for lanes in (lanes for lanes in _LANES if 2 * lanes <= count and (count <= 2048 or lanes == 32)):
            for narrow, roundings in ((True, count // lanes), (False, 1)):
                in_lanes = functools.partial(_in_lanes, lanes=lanes, narrow=narrow)
                yield Scheme(
                    f"in {lanes} interleaved lanes", order, in_lanes, roundings, running=False, accumulators=True
                )


def _cuts(count: int, unit: int, whole_units: bool) -> list[tuple[int, ...]]:
    """In blocks of a fixed size, or in a fixed number of splits."""
    sizes = [unit, *_BLOCKS, *(unit * block for block in _BLOCKS[:5] if whole_units)]
    cuts: list[Starts] = [range(0, count, size) for size in sizes if size >= 8 or count <= 2048]
    cuts += [starts for step in (1, unit) for splits in _SPLITS for starts in _splits(count, step, splits)]
    return [starts for starts in dict.fromkeys(map(tuple, cuts)) if 1 < len(starts) < count]


def _splits(count: int, step: int, splits: int) -> list[tuple[int, ...]]:
    """The usual ways to share out whole steps: a short last part, the longer parts first, or those spread evenly."""
    steps = count // step
    parts, (even, extra) = range(min(splits, steps)), divmod(steps, splits)
    return [
        tuple(range(0, count, step * (even + (extra > 0)))),
        tuple(step * (part * even + min(part, extra)) for part in parts),
        tuple(sorted({step * (part * steps // splits) for part in range(splits)})),
    ]


class _Cutter:
    """Sums the parts of many schemes at once, as differences of the running totals."""

    def __init__(self, rows: Sequence[Array]) -> None:
        self._rows = rows

    @functools.cached_property
    def _running(self) -> Array:
        """(order, terms so far, element)."""
        running = np.zeros((len(self._rows), self._rows[0].shape[1] + 1, len(self._rows[0])))
        for order, rows in enumerate(self._rows):
            np.cumsum(rows, axis=1, out=running[order, 1:].T)
        return running

    def __call__(self, chosen: Sequence[Scheme]) -> Array:
        """(part, scheme, element), filled up with zeros."""
        cuts = [scheme.parts for scheme in chosen if not callable(scheme.parts)]
        edges = np.full((len(cuts), max(map(len, cuts)) + 1), self._rows[0].shape[1])
        for row, starts in zip(edges, cuts, strict=True):
            row[: len(starts)] = starts
        at_edges = self._running[[scheme.order for scheme in chosen], edges.T]
        return np.asarray(at_edges[1:] - at_edges[:-1])


def _add_up(scheme: Scheme, dtype: DType, parts: Array, start: Array | None) -> Array:
    """Along the first axis."""
    if start is not None:
        parts = np.concatenate([np.broadcast_to(start, parts[:1].shape), parts])
    if scheme.fused:
        total = np.zeros(parts.shape[1:], dtype)
        for part in parts.astype(np.float32, order="C"):
            total[:] = part + total
    elif scheme.running:
        total = _narrow(parts, dtype).cumsum(axis=0, dtype=dtype)[-1]
    else:
        total = _narrow(parts, dtype).astype(FLOAT64).sum(axis=0)
    return np.asarray(total.astype(FLOAT64) - (0 if start is None else start))


def _narrow(values: Array, dtype: DType) -> Array:
    return values.astype(np.float32).astype(dtype)


def _terms(rows: Array, dtype: DType) -> Array:
    return rows


def _in_lanes(rows: Array, dtype: DType, lanes: int, narrow: bool) -> Array:
    steps = in_blocks(rows, lanes)
    totals = _narrow(steps, dtype).cumsum(axis=1, dtype=dtype)[:, -1] if narrow else steps.sum(axis=1)
    return np.asarray(totals, FLOAT64)


def _in_splits(rows: Array, dtype: DType, starts: Starts) -> Array:
    parts = np.split(_narrow(rows, dtype), starts[1:], axis=1)
    return np.column_stack([part.cumsum(axis=1, dtype=dtype)[:, -1].astype(FLOAT64) for part in parts])


def _pairwise(rows: Array, dtype: DType) -> Array:
    rows = _narrow(rows, dtype)
    while rows.shape[1] > 1:
        pairs = in_blocks(rows, 2)
        rows = pairs[..., 0] + pairs[..., 1]
    return rows.astype(FLOAT64)
