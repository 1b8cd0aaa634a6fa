"""Rechecks the sums that fail the screen from their own terms, before any alarm is raised."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from kernelproof._dtypes import Array

from ..arrays.picking import largest, locate
from ..arrays.tiling import Box, Index, Where
from ..cancellation import checkpoint
from ..families.sum import SumExpectation
from ..families.terms import Factors, Order, Terms
from ..numerics.arithmetic import SAME_REPLAY
from ..numerics.formats import Format
from ..numerics.interval import Interval, bound_ratio
from ..numerics.partial_sums import LANES, exposure, orders
from ..numerics.sums import LONG_SUM, Sums, drifting_terms, sums_of
from ..numerics.tf32 import tf32_products

_TERMS_AT_A_TIME = 1 << 18
_ENOUGH_CONFIRMED = 64
_FEW_LANES = (2, 3)  # once the verdict is settled
_SLIGHT, _GROSS = 8, 32  # times the screen
_NOISY_COUNT = 3
_SCALE = 2.0**-64  # keeps sums of float64 terms from overflowing


@dataclass(eq=False)
class Rechecks:
    """Counts what one scan's rechecks have found so far, in any tile. A count lost to a race costs only time."""

    confirmed: int = 0
    slight: int = 0  # of those, the suspects that were not far beyond the screen
    cleared: int = 0

    @property
    def noisy(self) -> bool:
        """Returns whether errors of all sizes lie around the screen, so that clearing some would show no pattern."""
        return self.slight >= _NOISY_COUNT

    def are_wasted_on(self, ratio: Array, suspects: int) -> bool:
        if not self.confirmed or suspects <= _ENOUGH_CONFIRMED:
            return False
        if self.noisy or (2 * suspects > ratio.size and not self.cleared):
            return True
        return bool(np.count_nonzero(ratio > _GROSS) > max(ratio.size // 64, _ENOUGH_CONFIRMED))


def recheck(expectation: SumExpectation, box: Box, actual: Array, ratio: Array, rechecks: Rechecks) -> Array:
    """Lowers the ratios of the tile's suspects that pass a recheck, and returns their offsets.

    A pass needs every suspect cleared. Once the output is known to fail, the others are rechecked only while that
    stays cheap, or keeps clearing them.
    """
    overflows = _clear_overflows(expectation, box, actual, ratio)
    suspects = int(np.count_nonzero(ratio > 1))
    if rechecks.are_wasted_on(ratio, suspects):
        return overflows
    batch, cleared = largest(ratio, 4 if expectation.term_count < 2048 else 2), [overflows]
    batch, waiting = batch[ratio[batch] > 1], None
    most, confirmed = max(_TERMS_AT_A_TIME // max(expectation.term_count, 1), 1), 0
    while batch.size:
        checkpoint()
        rechecked = rechecked_ratios(
            expectation, locate(box, batch), actual[batch], _FEW_LANES if rechecks.confirmed else LANES
        )
        right = rechecked <= 1
        confirmed += (wrong := int(np.count_nonzero(~right)))
        rechecks.confirmed += wrong
        rechecks.slight += int(np.count_nonzero(~right & (ratio[batch] < _SLIGHT)))
        rechecks.cleared += len(batch) - wrong
        ratio[batch[right]] = rechecked[right]
        cleared.append(batch[right])
        if suspects > _ENOUGH_CONFIRMED and (rechecks.noisy or (waiting is None and not right.any())):
            break
        if waiting is None:
            waiting = np.setdiff1d(np.flatnonzero(ratio > 1), batch, assume_unique=True)
        elif right.mean() < 0.75 or confirmed > _ENOUGH_CONFIRMED:
            break
        size = min((3 if confirmed else 8) * len(batch), most)
        batch, waiting = waiting[:size], waiting[size:]
    return np.concatenate(cleared)


def rechecked_ratios(expectation: SumExpectation, index: Index, actual: Array, lanes: tuple[int, ...] = LANES) -> Array:
    ratio, arithmetic = np.full(len(actual), np.inf), expectation.arithmetic
    for interval in _wider_intervals(expectation, index, actual, lanes):
        ratio = np.minimum(ratio, bound_ratio(arithmetic.as_output(interval), actual, arithmetic.output))
        if ratio.max() <= 1:
            break
    return ratio


def _wider_intervals(
    expectation: SumExpectation, index: Index, actual: Array, lanes: tuple[int, ...]
) -> Iterator[Interval]:
    """Yields intervals that a correct kernel may fall in although it fails the screen, cheapest first."""
    reference, arithmetic, compute = expectation.reference, expectation.arithmetic, expectation.arithmetic.compute
    factors = None if reference.is_long else reference.factors(index)

    def summed(terms_of: Callable[[Factors], Array]) -> Sums:
        return reference.sums_at(index, lambda index, part: terms_of(factors or reference.factors(index, part)))

    sums, bias = sums_of(factors.terms) if factors else expectation.sums(index), reference.bias_at(index)
    if reference.products and np.isnan(sums.total).any():  # libraries that skip the padding never form inf * 0
        skipped = summed(lambda read: np.where(read.present, read.terms, 0))
        yield expectation.finish(index, skipped.total, expectation.slack(index, skipped))
    count, offset = expectation.term_count, 0 if bias is None else np.abs(bias)
    most = np.sqrt(count) * sums.norm  # at least the sum of the terms' magnitudes
    stored = 0 if bias is None else np.abs(sums.total)
    in_range = (most + offset < compute.largest / 2) & (stored < arithmetic.storage.largest / 2)
    if not in_range.all() and (expectation.epilogue or not np.isfinite(actual + sums.total).all()):
        gains, losses = (
            summed(lambda read: _positive_part(read.terms)),
            summed(lambda read: _positive_part(-read.terms)),
        )
        yield from _overflow_intervals(expectation, index, sums.total, gains.total, losses.total)
        if compute.bits == 53:  # the reference may be the one that overflowed
            scaled = summed(lambda read: read.terms * _SCALE)
            slack = compute.unit * (count + 1) ** 1.5 * scaled.norm
            yield expectation.finish(index, scaled.total / _SCALE, slack / _SCALE)
    for replayed in arithmetic.replay(index, factors.terms) if arithmetic.replay and factors else ():
        # An outlier among the terms, or another order, may take a sum far beyond the usual noise.
        replayed = np.where(np.isfinite(replayed) & (replayed != 0), replayed, sums.total)  # 0 may be unwritten
        yield expectation.finish(index, replayed, np.abs(replayed - sums.total) * SAME_REPLAY)
    if factors and (wider := expectation.slack_from_factors(index, factors, sums)) is not None:
        yield expectation.finish(index, sums.total, wider)
    if arithmetic.error_model:
        yield expectation.finish(index, sums.total, arithmetic.error_model.likely_error(index))

    drifting = drifting_terms(count, arithmetic)
    size = sums_of(np.abs(factors.terms)).total if factors else most
    flushable = count * compute.smallest_normal * (sums.norm > 0) + (
        _subnormal_terms(factors, compute) if factors else 0
    )
    unit = compute.unit * (size + offset > 2.0**compute.bits) if expectation.integers else compute.unit
    cheaper = expectation.with_cheaper_arithmetic(index, sums, np.zeros(len(actual)))
    fixed = unit * (size + (drifting + 1) * offset) + flushable
    fixed += expectation.exact_sum_error(size + offset, bias) if expectation.integers else 0
    ceiling = expectation.finish(index, sums.total, cheaper + fixed + unit * drifting * size)
    if bound_ratio(ceiling, actual, arithmetic.output).min() > 2:
        return  # no order at all errs by this much
    ordered = (
        orders(factors.terms) if factors else [_merged_terms(reference, index, order) for order in reference.orders]
    )
    for counts in ((1,), lanes):
        slack = fixed + unit * exposure(ordered, counts) * drifting / max(ordered[0].shape[1], 1)
        yield expectation.finish(index, sums.total, cheaper + slack)
        if arithmetic.tf32 and factors and factors.right is not None:
            for _, rounded in tf32_products(factors.left, factors.right):
                yield expectation.finish(index, sums_of(rounded).total, slack)


def _merged_terms(terms: Terms, index: Index, order: Order) -> Array:
    """Merges a long sum's terms into about LONG_SUM, whose partial sums take the same course in any of the LANES."""
    width = math.lcm(*LANES)
    blocks = np.zeros((len(index[0]), LONG_SUM // width, width))
    for done, rows in terms.runs(index, order, terms.term_count // blocks.shape[1]):
        block, whole = blocks[:, done * blocks.shape[1] // terms.term_count], rows.shape[1] // width * width
        lanes = rows[:, :whole].reshape(len(rows), -1, width).sum(axis=1)
        lanes[:, : rows.shape[1] - whole] += rows[:, whole:]
        block += np.roll(lanes, done, axis=1)
    return blocks.reshape(len(blocks), -1)


def _subnormal_terms(factors: Factors, format: Format) -> Array:
    """Adds up the magnitudes of the terms that a kernel may flush, since an operand is subnormal."""
    least = np.abs(factors.left) if factors.right is None else np.minimum(np.abs(factors.left), np.abs(factors.right))
    return sums_of(np.abs(factors.terms * (least < format.smallest_normal))).total


def _positive_part(terms: Array) -> Array:
    return np.asarray(np.maximum(terms, 0) * _SCALE)


def _overflow_intervals(
    expectation: SumExpectation, where: Where, total: Array, gains: Array, losses: Array
) -> Iterator[Interval]:
    """Yields the results of overflowing midway: the infinity stays, or meets its opposite and becomes NaN.

    `gains` and `losses` add up the positive and the negative terms, times _SCALE.
    """
    arithmetic, bias = expectation.arithmetic, expectation.reference.bias_at(where)
    if bias is not None:
        gains, losses = gains + _positive_part(bias), losses + _positive_part(-bias)
    up, down = (part * 1.001 > arithmetic.compute.largest * _SCALE for part in (gains, losses))
    stored = total if bias is None else arithmetic.storage.round(total * 1.0001)
    up, down = up | (stored == np.inf), down | (stored == -np.inf)
    for can, against, infinity in ((up, losses, np.inf), (down, gains, -np.inf)) if (up | down).any() else ():
        reached = np.where(can & np.isfinite(against), infinity, total)
        yield expectation.finish(where, reached, np.zeros(total.shape), up & down)


def _clear_overflows(expectation: SumExpectation, box: Box, actual: Array, ratio: Array) -> Array:
    """Does for a whole tile what a recheck would for each infinity and NaN, at the cost of two more products."""
    arithmetic, suspects = expectation.arithmetic, (ratio > 1) & ~np.isfinite(actual)
    if np.count_nonzero(suspects) <= ratio.size // 256 or arithmetic.compute.bits > 24 or expectation.reference.is_long:
        return np.zeros(0, np.int64)
    first = suspects.argmax(0, keepdims=True)
    if rechecked_ratios(expectation, locate(box, first), actual[first])[0] > 1:
        return np.zeros(0, np.int64)
    total, size = (each.sums(box).total for each in (expectation, expectation.reference.of_magnitudes()))
    for interval in _overflow_intervals(
        expectation, box, total, (size + total) * _SCALE / 2, (size - total) * _SCALE / 2
    ):
        interval = arithmetic.as_output(interval).map(np.ravel)
        nan = np.isnan(actual) & (False if interval.nan is None else interval.nan)
        ratio[suspects & np.isfinite(size).ravel() & (nan | (interval.value == actual))] = 0
    return np.flatnonzero(suspects & (ratio <= 1))
