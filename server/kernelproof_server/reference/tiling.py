"""Cuts an output into tiles, and works through them on every core that the process may use."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeGuard, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from kernelproof._arguments import Shape
from kernelproof._dtypes import FLOAT16, FLOAT64, Array

from ..backend import Checkpoint
from ..cores import usable_cores

Box = tuple[slice, ...]  # a tile: one slice for each axis, with start and stop given
Index = tuple[Array, ...]  # chosen elements: one array of positions for each axis
Where = Box | Index
Load = Callable[[Array], Array]

Item = TypeVar("Item")
Result = TypeVar("Result")

TILE = 1 << 17  # elements: small enough for the cache
MAX_WORKERS = 16  # beyond this they only queue for the GIL, each holding a tile's memory


def tile_size(elements: int) -> int:
    """With many threads, tiles must be larger, or the time goes in handing over the GIL between NumPy calls."""
    cores = usable_cores()
    return max(min(TILE * (4 if cores >= 8 else 2 if cores >= 4 else 1), elements // 8), TILE)


def widen(values: Array) -> Array:
    """The same values in float64. The result may be `values` itself: never write to it."""
    if values.dtype == FLOAT16 and values.size > 4096:
        return _every_float16().take(values.view(np.uint16), mode="wrap")  # faster than NumPy's cast
    return values.astype(FLOAT64, copy=False)


def is_box(where: Where) -> TypeGuard[Box]:
    return isinstance(where[0], slice)


def split(shape: Shape, limit: int = TILE) -> list[Box]:
    """Boxes of at most `limit` elements that cover `shape`, as whole as possible in the last axes."""
    if 0 in shape:
        return []
    cuts = []
    for size in reversed(shape):
        pieces = -(-size // max(limit, 1))
        step = -(-size // pieces)
        cuts.append([slice(start, min(start + step, size)) for start in range(0, size, step)])
        limit = limit // size
    return list(itertools.product(*reversed(cuts)))


def extent(box: Box) -> Shape:
    return tuple(part.stop - part.start for part in box)


def positions(where: Where, axis: int) -> Array:
    """The position along `axis` of each element, in a shape that broadcasts against the elements."""
    part = where[axis]
    if not isinstance(part, slice):
        return part
    return np.arange(part.start, part.stop).reshape(-1, *[1] * (len(where) - 1 - axis))


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], checkpoint: Checkpoint, most_workers: int = MAX_WORKERS
) -> list[Result]:
    """The results, in order. Floating-point warnings are off: NaN and infinities are ordinary data here."""

    def step(item: Item) -> Result:
        checkpoint()
        with np.errstate(all="ignore"):
            return work(item)

    _keep_freed_tiles()
    workers = min(len(items), usable_cores(), MAX_WORKERS, most_workers)
    with _SERIAL_BLAS.held():
        if workers <= 1:
            return [step(item) for item in items]
        with ThreadPoolExecutor(workers, "kernelproof-verify") as pool:
            return list(pool.map(step, items))


@functools.cache
def _every_float16() -> Array:
    with np.errstate(invalid="ignore"):
        return np.arange(1 << 16, dtype=np.uint16).view(FLOAT16).astype(FLOAT64)


@functools.cache
def _keep_freed_tiles() -> None:
    """Freeing one large block raises glibc's mmap threshold. Until then, every temporary is paged in afresh."""
    np.empty(30 << 20, np.uint8)


class _SerialBlas:
    """Keeps BLAS to one thread while any call is running tiles in threads of its own. The setting is process-wide."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._limit: Any = None

    @functools.cached_property
    def _libraries(self) -> Any:
        return ThreadpoolController().select(user_api="blas")

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._limit = self._libraries.limit(limits=1)
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limit.restore_original_limits()


_SERIAL_BLAS = _SerialBlas()
