"""Recognises a part of the output that was never written: a tail of stale values, or one value left in place."""

from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Finding

from ..arrays.picking import same
from ..arrays.quantiles import median
from ..arrays.tiling import widen
from ..compare.findings import counted, position, wrong
from .failure import Failure


class _Tail(NamedTuple):
    where: str
    axis: int | None  # None for the output as it lies in memory
    size: int
    start: int

    @property
    def block(self) -> int:
        """Returns the largest power of two whose last block is this tail, or 1 if there is none."""
        block = self.start & -self.start
        return block if self.size - self.start <= block else 1

    def of(self, actual: Array) -> Array:
        return (
            actual.reshape(-1)[self.start :] if self.axis is None else np.moveaxis(actual, self.axis, 0)[self.start :]
        )


def filler(failure: Failure) -> float | None:
    """Returns the one value that all the mismatches hold, if that is more than a coincidence."""
    sample = failure.sample
    values = sample.actual[sample.bad]
    telling = values[0] == 0 or np.isnan(values[0]) or len(np.unique(sample.expected[sample.bad])) > 1
    return float(values[0]) if telling and same(values, values[:1]).all() else None


def unwritten(failure: Failure, first: int, hit: list[Array]) -> Finding | None:
    """Finds an unwritten part, from the first mismatch's flat offset and each axis's positions that hold one."""
    sample, actual, count, value = failure.sample, failure.actual, failure.scan.stats.mismatches, filler(failure)
    relative = np.nan_to_num(np.abs(sample.error / sample.expected)[sample.bad], nan=np.inf)
    if value is None and median(relative) < (0.1 if count > 4 else 0.5):  # near misses were computed, not left over
        return None
    holds = "stale values" if value is None else f"{value:g}"
    tails = [_Tail("in memory", None, actual.size, first)]
    for axis, (name, positions) in enumerate(zip(failure.signature.axis_names, hit, strict=True)):
        tails.append(_Tail(f"along {name}", axis, len(positions), int(positions.argmax())))
    for tail in tails:
        if tail.start and actual.size > 4 and _is_unwritten(tail, actual, count, value):
            block = tail.block if tail.block > 1 else None
            blocks = f", as if only whole blocks of {block} were done" if block else ""
            message = (
                f"Nothing was written to the last {tail.size - tail.start:,} of {tail.size:,} {tail.where} "
                f"({counted(tail.of(actual).size, 'element')}, holding {holds}){blocks}."
            )
            return wrong("unwritten", message, axis=tail.axis, start=tail.start, count=count, block=block)
    if value is None or np.isinf(value) or count < (min(2, actual.size) if value == 0 else 4):
        return None
    where = position(np.unravel_index(first, actual.shape))
    message = f"The value {holds} stands in {count:,} of {counted(actual.size, 'element')}, from {where} on"
    how = "as if nothing was written there" if value == 0 or np.isnan(value) else "in place of different results"
    return wrong("unwritten", f"{message}, {how}.", count=count, value=value)


def _is_unwritten(tail: _Tail, actual: Array, count: int, value: float | None) -> bool:
    density = count / ((tail.size - tail.start) * (actual.size // tail.size))
    if value is None:
        partial_block = tail.block >= 4 and tail.size - tail.start < tail.block
        return density > 0.7 and partial_block and (tail.axis is None or count > 1)
    if density > 0.9:
        return True
    part, left = tail.of(actual), np.array(value)
    end_matches = same(widen(part.flat[-4096:]), left).all()
    return bool(end_matches and (density > 0.2 or tail.block >= 8) and same(part, left).all())
