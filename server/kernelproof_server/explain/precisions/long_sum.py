"""Recognises a long sum that is kept in one accumulator, or in a few, which round the later terms coarsely or away."""

import math
from dataclasses import replace

import numpy as np

from kernelproof._dtypes import BFLOAT16, FLOAT16, FLOAT32, Array, DType

from ...arrays.tiling import Index
from ...compare.causes import Cause
from ...compare.findings import imprecise
from ...compare.sample import Sample
from ...families.sum import SumExpectation
from ...families.terms import Order, Terms
from ...numerics.formats import format_of
from ...numerics.sums import LONG_SUM
from ..failure import Failure
from .precision import Precision
from .tensor_cores import truncating_accumulator

_CLOSE = 1 / 16  # of its error and of its value: how near a replay must come.


class LongSum(Precision):
    kind = "long_sum"

    def reproduced(self) -> Cause | None:
        expectation = self.failure.expectation
        if not isinstance(expectation, SumExpectation) or not expectation.reference.is_long:
            return None
        if self.arithmetic.noisy or self.arithmetic.compute.bits > 24:
            return None
        return _one_accumulator(self.failure, expectation) or truncating_accumulator(self.failure, expectation)


def _one_accumulator(failure: Failure, expectation: SumExpectation) -> Cause | None:
    sample, probe = failure.sample, failure.probe
    count, sums = expectation.term_count, probe.sums(expectation)
    error = np.abs(probe.error / expectation.slope(probe.index, sums))
    size = np.sqrt(count) * sums.norm  # at least the sum of the terms' magnitudes
    # A rounding loses at most the term itself, and at most half an ulp of the running sum.
    ways = [
        (FLOAT32, int(lanes))
        for lanes in 1 << np.arange(((count - 1) // LONG_SUM).bit_length())
        if sample.one_way and (error <= size * min(count / lanes * format_of(FLOAT32).unit, 1)).all()
    ]
    ways += [
        (dtype, 1) for dtype in (FLOAT16, BFLOAT16) if format_of(dtype) == expectation.data and (error <= size).all()
    ]
    for order in expectation.reference.orders:
        if not ways or not failure.budget.spend(count):
            return None
        close, shares = _replayed(expectation, probe.mismatches(1), order, ways)
        way = ways[close.argmax()]
        if close.any() and np.count_nonzero(sample.bad) > 1:  # The worst element and the least bad must fit too.
            ranked = np.flatnonzero(sample.bad)[np.argsort(np.abs(sample.error / sample.width)[sample.bad])]
            close, shares = _replayed(expectation, sample.take(ranked[[0, -1]]), order, [way])
        if close.any():
            return _cause(expectation, *way, shares[close.argmax()])
    return None


def _replayed(
    expectation: SumExpectation, sample: Sample, order: Order, ways: list[tuple[DType, int]]
) -> tuple[Array, Array]:
    """Returns, for each way, whether it reproduces the sample, and its errors as shares of the sums' magnitudes."""
    sums, drifts = sample.sums(expectation), _drifts(expectation.reference, sample.index, order, ways)
    predicted = sample.output.round(expectation.values_of(sample.index, sums.total + drifts))
    room = _CLOSE * np.minimum(np.abs(sample.error), np.abs(predicted))
    close = np.asarray((np.abs(predicted - sample.actual) <= room).all(axis=1))
    return close, np.abs(drifts) / expectation.magnitude(sample.index, sums)


def _cause(expectation: SumExpectation, dtype: DType, lanes: int, shares: Array) -> Cause:
    kept = "one float32 accumulator" if lanes == 1 else f"{lanes} float32 accumulators"
    message = f"The output matches {expectation.term_count:,} terms added one by one in {kept}; split so long a sum."
    finding = imprecise("long_sum", message, accumulators=lanes)
    if dtype != FLOAT32:
        message = f"The output matches sums kept in {dtype.name}, term by term; float32 is due."
        finding = imprecise("half_accumulate", message, accumulator=dtype.name, scheme="term by term")
    return Cause(finding, replace(expectation.arithmetic, half_accumulate=float(1.5 * shares.max())))


def _drifts(terms: Terms, index: Index, order: Order, ways: list[tuple[DType, int]]) -> Array:
    """Returns the errors as (way, element). A way is a dtype and a number of interleaved accumulators.

    The first of several accumulators stands for them all.
    """
    kept, exact = (np.zeros((len(ways), len(index[0]))) for _ in range(2))
    for done, rows in terms.runs(index, order):
        for way, (dtype, lanes) in enumerate(ways):
            own = rows[:, -done % lanes :: lanes]
            exact[way] += own.sum(axis=1)
            kept[way] = [_add_one_by_one(start, row, dtype) for start, row in zip(kept[way], own, strict=True)]
    return np.asarray((kept - exact) * [[lanes] for _, lanes in ways])


def _add_one_by_one(total: float, terms: Array, dtype: DType) -> float:
    spacing = float(np.spacing(dtype.type(abs(total))))
    steps = np.rint(terms / spacing)
    end = total + spacing * float(steps.sum())
    swing = spacing * math.sqrt(terms.size) * max(steps.max(initial=0), -steps.min(initial=0))
    # While the running sum stays within one power of two, each term is just rounded to its spacing.
    if math.frexp(end)[1] == math.frexp(total)[1] and swing < abs(total):
        return end
    return float(np.append(total, terms).astype(np.float32).astype(dtype, copy=False).cumsum(dtype=dtype)[-1])
