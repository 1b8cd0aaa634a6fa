"""A second look at sums that fail the screen, from their own terms, before any alarm is raised."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from kernelproof._dtypes import Array

from ..backend import Checkpoint
from ..reference.sums import Sums, sums_of
from ..reference.terms import Factors
from ..reference.tiling import Box, Index, Where
from .arithmetic import SAME_REPLAY
from .band import Band, bound_ratio
from .formats import Format
from .partial_sums import LANES, condensed, exposure, orders
from .picking import largest, locate
from .sums import SumSubject, drifting_terms
from .tf32 import tf32_products

_TERMS_AT_A_TIME = 1 << 18
_ENOUGH_CONVICTIONS = 64
_FEW_LANES = (2, 3)  # once the verdict is settled
_SLIGHT, _GROSS = 8, 32  # times the screen
_SLIGHT_CONVICTIONS = 3
_SCALE = 2.0**-64  # keeps sums of float64 terms from overflowing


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
    overflows = _acquit_overflows(subject, box, actual, ratio)
    suspects = int(np.count_nonzero(ratio > 1))
    if looks.are_wasted_on(ratio, suspects):
        return overflows
    batch, acquitted = largest(ratio, 4 if subject.term_count < 2048 else 2), [overflows]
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
    reference, arithmetic, compute = subject.reference, subject.arithmetic, subject.arithmetic.compute
    factors = None if reference.is_long else reference.factors(index)

    def summed(terms_of: Callable[[Factors], Array]) -> Sums:
        return reference.sums_at(index, lambda index, part: terms_of(factors or reference.factors(index, part)))

    sums, bias = sums_of(factors.terms) if factors else subject.sums(index), reference.bias_at(index)
    if reference.products and np.isnan(sums.total).any():  # libraries that skip the padding never form inf * 0
        skipped = summed(lambda read: np.where(read.present, read.terms, 0))
        yield subject.finish(index, skipped.total, subject.slack(index, skipped))
    count, offset = subject.term_count, 0 if bias is None else np.abs(bias)
    most = np.sqrt(count) * sums.norm  # at least the sum of the terms' magnitudes
    stored = 0 if bias is None else np.abs(sums.total)
    in_range = (most + offset < compute.largest / 2) & (stored < arithmetic.storage.largest / 2)
    if not in_range.all() and (subject.epilogue or not np.isfinite(actual + sums.total).all()):
        gains, losses = summed(lambda read: _gains(read.terms)), summed(lambda read: _gains(-read.terms))
        yield from _overflow_bands(subject, index, sums.total, gains.total, losses.total)
        if compute.bits == 53:  # the reference may be the one that overflowed
            scaled = summed(lambda read: read.terms * _SCALE)
            slack = compute.unit * (count + 1) ** 1.5 * scaled.norm
            yield subject.finish(index, scaled.total / _SCALE, slack / _SCALE)
    for replayed in arithmetic.replay(index, factors.terms) if arithmetic.replay and factors else ():
        # An outlier among the terms, or another order, may take a sum far beyond the usual noise.
        replayed = np.where(np.isfinite(replayed) & (replayed != 0), replayed, sums.total)  # 0 may be unwritten
        yield subject.finish(index, replayed, np.abs(replayed - sums.total) * SAME_REPLAY)
    if arithmetic.reach:
        yield subject.finish(index, sums.total, arithmetic.reach.likely_error(index))

    drifting = drifting_terms(count, arithmetic)
    size = sums_of(np.abs(factors.terms)).total if factors else most
    flushable = count * compute.smallest_normal * (sums.norm > 0) + (
        subnormal_terms(factors, compute) if factors else 0
    )
    unit = compute.unit * (size + offset > 2.0**compute.bits) if subject.integers else compute.unit
    cheaper = subject.with_cheaper_arithmetic(index, sums, np.zeros(len(actual)))
    fixed = unit * (size + (drifting + 1) * offset) + flushable
    fixed += subject.exact_sum_error(size + offset, bias) if subject.integers else 0
    ceiling = subject.finish(index, sums.total, cheaper + fixed + unit * drifting * size)
    if bound_ratio(ceiling, actual, arithmetic.output).min() > 2:
        return  # no order at all errs by this much
    ordered = orders(factors.terms) if factors else [condensed(reference, index, order) for order in reference.orders]
    for counts in ((1,), lanes):
        slack = fixed + unit * exposure(ordered, counts) * drifting / max(ordered[0].shape[1], 1)
        yield subject.finish(index, sums.total, cheaper + slack)
        if arithmetic.tf32 and factors and factors.right is not None:
            for _, rounded in tf32_products(factors.left, factors.right):
                yield subject.finish(index, sums_of(rounded).total, slack)


def subnormal_terms(factors: Factors, format: Format) -> Array:
    """Adds up the magnitudes of the terms that a kernel may flush, since an operand is subnormal."""
    least = np.abs(factors.left) if factors.right is None else np.minimum(np.abs(factors.left), np.abs(factors.right))
    return sums_of(np.abs(factors.terms * (least < format.smallest_normal))).total


def _gains(terms: Array) -> Array:
    return np.asarray(np.maximum(terms, 0) * _SCALE)


def _overflow_bands(subject: SumSubject, where: Where, total: Array, gains: Array, losses: Array) -> Iterator[Band]:
    """An infinity on the way stays one, or meets its opposite and becomes NaN.

    `gains` and `losses` add up the positive and the negative terms, times _SCALE.
    """
    arithmetic, bias = subject.arithmetic, subject.reference.bias_at(where)
    if bias is not None:
        gains, losses = gains + _gains(bias), losses + _gains(-bias)
    up, down = (part * 1.001 > arithmetic.compute.largest * _SCALE for part in (gains, losses))
    stored = total if bias is None else arithmetic.storage.round(total * 1.0001)
    up, down = up | (stored == np.inf), down | (stored == -np.inf)
    for can, against, infinity in ((up, losses, np.inf), (down, gains, -np.inf)) if (up | down).any() else ():
        reached = np.where(can & np.isfinite(against), infinity, total)
        yield subject.finish(where, reached, np.zeros(total.shape), up & down)


def _acquit_overflows(subject: SumSubject, box: Box, actual: Array, ratio: Array) -> Array:
    """Does for a whole tile what a second look would for each infinity and NaN, at the cost of two more products."""
    arithmetic, suspects = subject.arithmetic, (ratio > 1) & ~np.isfinite(actual)
    if np.count_nonzero(suspects) <= ratio.size // 256 or arithmetic.compute.bits > 24 or subject.reference.is_long:
        return np.zeros(0, np.int64)
    first = suspects.argmax(0, keepdims=True)
    if closer_ratios(subject, locate(box, first), actual[first])[0] > 1:
        return np.zeros(0, np.int64)
    total, size = (each.sums(box).total for each in (subject, subject.reference.of_magnitudes()))
    for band in _overflow_bands(subject, box, total, (size + total) * _SCALE / 2, (size - total) * _SCALE / 2):
        band = arithmetic.as_output(band).map(np.ravel)
        nan = np.isnan(actual) & (False if band.nan is None else band.nan)
        ratio[suspects & np.isfinite(size).ravel() & (nan | (band.value == actual))] = 0
    return np.flatnonzero(suspects & (ratio <= 1))
