"""Cuts work into pieces small enough to stay in cache and to be cancelled promptly."""

import math
from collections.abc import Iterator, Sequence

PIECE = 1 << 18  # elements


def pieces(shape: Sequence[int], most: int = PIECE) -> Iterator[tuple[slice, ...]]:
    """Row-major boxes of at most `most` elements (but at least one) that cover `shape`."""
    inner = math.prod(shape[1:])
    if not shape:
        yield ()
    elif inner > max(most, 1):
        for index in range(shape[0]):
            for rest in pieces(shape[1:], most):
                yield (slice(index, index + 1), *rest)
    elif inner:
        step = max(most // inner, 1)
        for start in range(0, shape[0], step):
            yield (slice(start, min(start + step, shape[0])), *(slice(0, size) for size in shape[1:]))
