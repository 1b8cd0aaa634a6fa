"""Recognises a long sum that is kept in one accumulator on tensor cores, which truncate at every step.

The replay is that of Hopper's tensor cores. They add a block of products to the accumulator, each cut to a quarter of
its ulp, and then cut the result to float32.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from kernelproof._dtypes import Array

from ...arrays.tiling import Index
from ...compare import causes
from ...compare.causes import Cause
from ...compare.findings import imprecise
from ...compare.sample import Sample
from ...families.sum import SumExpectation
from ...families.terms import Terms
from ...numerics.formats import FLOAT32
from ...numerics.interval import bound_ratio
from ...numerics.tf32 import to_tf32
from ..failure import Failure

_BLOCK_16_BIT, _BLOCK_TF32 = 16, 8  # One instruction adds this many products.
_CLOSE = 1 / 16  # The replay must come within this share of its own error, since its blocks may start elsewhere.


def truncating_accumulator(failure: Failure, expectation: SumExpectation) -> Cause | None:
    sample, count, reference = failure.sample, expectation.term_count, expectation.reference
    ranked = np.flatnonzero(sample.bad)[np.argsort(np.abs(sample.error / sample.width)[sample.bad])]
    worst = sample.take(ranked[-1:])
    sums = worst.sums(expectation)
    # No term loses more than half an ulp of a running sum, and that is at most the sum of the terms' magnitudes.
    largest_error = count * FLOAT32.unit * np.sqrt(count) * sums.norm * np.abs(expectation.slope(worst.index, sums))
    if not reference.products or not np.abs(worst.error) <= largest_error + worst.width:
        return None
    for rounding in ("cut", "rounded") if expectation.data == FLOAT32 else (None,):
        if not failure.budget.spend(count):
            return None
        drift = _fitting_drift(expectation, worst, rounding)
        if drift is not None and _fitting_drift(expectation, sample.take(ranked[:1]), rounding) is not None:
            return _cause(
                expectation, sample, rounding, float(abs(drift / expectation.magnitude(worst.index, sums)[0]))
            )
    return None


def _fitting_drift(expectation: SumExpectation, element: Sample, rounding: str | None) -> float | None:
    """Returns the replay's error if it reproduces the element. `rounding` takes float32 operands to TF32."""
    terms, block = expectation.reference, _BLOCK_16_BIT
    if rounding:
        terms, block = terms.changed(load=partial(to_tf32, way=rounding)), _BLOCK_TF32
    total = _replay(terms, element.index, block)
    drift = total - element.sums(expectation).total
    interval = expectation.arithmetic.as_output(expectation.finish(element.index, total, _CLOSE * np.abs(drift)))
    return float(drift[0]) if bound_ratio(interval, element.actual, element.output) <= 1 else None


def _replay(terms: Terms, index: Index, block: int) -> Array:
    """Takes each step's ulp from the exact running sum, which differs too little to matter and needs no loop."""
    total = np.zeros(1)
    for _, (row,) in terms.runs(index, terms.orders[-1]):
        blocks = np.pad(row, (0, -len(row) % block)).reshape(-1, block)
        running = total + np.cumsum(blocks @ np.ones(block))
        ulp, sign = FLOAT32.ulp(running), np.copysign(1, running)
        quarters = np.trunc(blocks * (4 / ulp)[:, None]) @ np.ones(block)
        total += (sign * np.floor(sign * quarters / 4)) @ ulp
    return total


def _cause(expectation: SumExpectation, sample: Sample, rounding: str | None, share: float) -> Cause:
    arithmetic, tf32 = expectation.arithmetic, None
    if rounding and not arithmetic.tf32:
        arithmetic, tf32 = replace(arithmetic, tf32=True), causes.tf32(rounding)
        if not sample.under(expectation.under(arithmetic)).bad.any():
            return Cause(tf32, arithmetic)  # TF32's own bound has room for the drift.
    message = (
        f"The output matches {expectation.term_count:,} terms added in one accumulator on tensor cores, "
        "which truncate; split so long a sum."
    )
    return Cause(imprecise("long_sum", message, accumulators=1), replace(arithmetic, half_accumulate=1.5 * share), tf32)
