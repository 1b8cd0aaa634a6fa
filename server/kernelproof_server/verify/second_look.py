"""A second look at sums that fail the screen, from their own terms, before any alarm is raised."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kernelproof._dtypes import Array

from ..backend import Checkpoint
from ..reference.conv import ConvReference
from ..reference.sums import Sums, sums_of
from ..reference.tiling import Box, Index
from .arithmetic import SAME_REPLAY
from .band import Band, bound_ratio
from .partial_sums import LANES, exposure
from .picking import largest, locate
from .sums import SumSubject
from .tf32 import tf32_products

_TERMS_AT_A_TIME = 1 << 18
_ENOUGH_CONVICTIONS = 64
_FEW_LANES = (2, 3)  # once the verdict is settled
_SLIGHT, _GROSS = 8, 32  # times the screen
_SLIGHT_CONVICTIONS = 3


@dataclass(eq=False)
class Looks:
    """What the second looks of one scan have found so far, in any tile. A count that a race loses costs only time."""

    convictions: int = 0
    slight: int = 0  # of those, the suspects that were not far beyond the screen
    acquittals: int = 0

    @property
    def noisy(self) -> bool:
        """Whether errors of all sizes lie around the screen, so that acquitting some would show no pattern."""
        return self.slight >= _SLIGHT_CONVICTIONS

    def are_wasted_on(self, ratio: Array, suspects: int) -> bool:
        if not self.convictions or suspects <= _ENOUGH_CONVICTIONS:
            return False
        if self.noisy or (2 * suspects > ratio.size and not self.acquittals):
            return True
        return bool(np.count_nonzero(ratio > _GROSS) > max(ratio.size // 64, _ENOUGH_CONVICTIONS))


def acquit(subject: SumSubject, box: Box, actual: Array, ratio: Array, checkpoint: Checkpoint, looks: Looks) -> Array:
    """Lowers the ratios of a tile's innocent suspects, and returns their offsets.

    A pass needs every suspect acquitted. Once the output is known to fail, the others get their look only while that
    stays cheap, or keeps acquitting.
    """
    suspects = int(np.count_nonzero(ratio > 1))
    if looks.are_wasted_on(ratio, suspects):
        return np.zeros(0, np.int64)
    batch, acquitted = largest(ratio, 4 if subject.term_count < 2048 else 2), [np.zeros(0, np.int64)]
    batch, waiting = batch[ratio[batch] > 1], None
    most, convictions = max(_TERMS_AT_A_TIME // max(subject.term_count, 1), 1), 0
    while batch.size:
        checkpoint()
        closer = closer_ratios(subject, locate(box, batch), actual[batch], _FEW_LANES if looks.convictions else LANES)
        innocent = closer <= 1
        convictions += (guilty := int(np.count_nonzero(~innocent)))
        looks.convictions += guilty
        looks.slight += int(np.count_nonzero(~innocent & (ratio[batch] < _SLIGHT)))
        looks.acquittals += len(batch) - guilty
        ratio[batch[innocent]] = closer[innocent]
        acquitted.append(batch[innocent])
        if suspects > _ENOUGH_CONVICTIONS and (looks.noisy or (waiting is None and not innocent.any())):
            break
        if waiting is None:
            waiting = np.setdiff1d(np.flatnonzero(ratio > 1), batch, assume_unique=True)
        elif innocent.mean() < 0.75 or convictions > _ENOUGH_CONVICTIONS:
            break
        size = min((3 if convictions else 8) * len(batch), most)
        batch, waiting = waiting[:size], waiting[size:]
    return np.concatenate(acquitted)


def closer_ratios(subject: SumSubject, index: Index, actual: Array, lanes: tuple[int, ...] = LANES) -> Array:
    ratio, arithmetic = np.full(len(actual), np.inf), subject.arithmetic
    for band in _closer_bands(subject, index, actual, lanes):
        ratio = np.minimum(ratio, bound_ratio(arithmetic.as_output(band), actual, arithmetic.output))
        if ratio.max() <= 1:
            break
    return ratio


def _closer_bands(subject: SumSubject, index: Index, actual: Array, lanes: tuple[int, ...]) -> Iterator[Band]:
    """Bands that a correct kernel may fall in although it fails the screen, cheapest first."""
    reference, arithmetic = subject.reference, subject.arithmetic
    if isinstance(reference, ConvReference):
        x, w, real = reference.operands(index)
    else:
        (x, real), w = reference.cells(index), np.ones(1)
    terms, compute = x * w, arithmetic.compute
    sums, bias, rows = sums_of(terms), reference.bias_at(index), terms.reshape(len(terms), -1)
    if not np.isfinite(w).all() and not real.all():  # libraries that skip the padding never form inf * 0
        skipped = sums_of(np.where(real, terms, 0))
        yield subject.finish(index, skipped.total, subject.slack(index, skipped))
    if subject.epilogue or not np.isfinite(actual + sums.total).all():
        yield from _overflow_bands(subject, index, rows, sums)
    for replayed in arithmetic.replay(index, terms) if arithmetic.replay else ():
        # An outlier among the terms, or another order, may take a sum far beyond the usual noise.
        replayed = np.where(np.isfinite(replayed) & (replayed != 0), replayed, sums.total)  # 0 may be unwritten
        yield subject.finish(index, replayed, np.abs(replayed - sums.total) * SAME_REPLAY)
    if arithmetic.reach:
        yield subject.finish(index, sums.total, arithmetic.reach.likely_error(index))

    count, offset = rows.shape[1], 0 if bias is None else np.abs(bias)
    subnormal = np.minimum(np.abs(x), np.abs(w)) < compute.smallest_normal
    flushable = np.abs(terms * subnormal).reshape(rows.shape).sum(axis=1)
    flushable += count * compute.smallest_normal * (sums.norm > 0)
    size = np.abs(rows).sum(axis=1)
    unit = compute.unit * (size + offset > 2.0**compute.bits) if subject.integers else compute.unit
    cheaper = subject.with_cheaper_arithmetic(index, sums, np.zeros(len(rows)))
    fixed = unit * (size + (count + 1) * offset) + flushable
    fixed += subject.exact_sum_error(size + offset, bias) if subject.integers else 0
    ceiling = subject.finish(index, sums.total, cheaper + fixed + unit * count * size)
    if bound_ratio(ceiling, actual, arithmetic.output).min() > 2:
        return  # no order at all errs by this much
    for counts in ((1,), lanes):
        slack = fixed + unit * exposure(terms, counts)
        yield subject.finish(index, sums.total, cheaper + slack)
        for _, rounded in tf32_products(x, w) if arithmetic.tf32 else ():
            yield subject.finish(index, sums_of(rounded).total, slack)


def _overflow_bands(subject: SumSubject, index: Index, rows: Array, sums: Sums) -> Iterator[Band]:
    """An infinity on the way stays one, or meets its opposite and becomes NaN."""
    compute, bias = subject.arithmetic.compute, subject.reference.bias_at(index)
    addends = rows if bias is None else np.column_stack([rows, bias])
    up, down = (np.maximum(sign * addends, 0).sum(axis=1) * 1.001 > compute.largest for sign in (1, -1))
    stored = sums.total if bias is None else subject.arithmetic.storage.round(sums.total * 1.0001)
    up, down = up | (stored == np.inf), down | (stored == -np.inf)
    if not (up | down).any():
        return
    for can, infinity in ((up, np.inf), (down, -np.inf)):
        reachable = can & ~(np.isnan(addends) | (addends == -infinity)).any(axis=1)
        yield subject.finish(index, np.where(reachable, infinity, sums.total), np.zeros(len(rows)), up & down)
    if compute.bits == 53:  # the reference may be the one that overflowed
        scaled = sums_of(rows * 2.0**-64)
        slack = compute.unit * (subject.term_count + 1) ** 1.5 * scaled.norm
        yield subject.finish(index, scaled.total * 2.0**64, slack * 2.0**64)
