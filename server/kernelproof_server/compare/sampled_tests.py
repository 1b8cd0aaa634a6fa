"""Tests a sample for the faults that a bound must be wide enough to hide. These tests are part of the verdict."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Finding, Stats

from ..arrays.picking import spread
from ..arrays.tiling import Index, widen
from ..families.expectation import Expectation
from ..families.sum import SumExpectation
from ..numerics.formats import BFLOAT16, FLOAT16, FLOAT32, Format
from ..numerics.interval import Interval, bound_ratio
from ..numerics.sums import Sums
from . import causes
from .causes import Cause
from .findings import EVERYWHERE, imprecise, wrong
from .sample import sample_size, spread_index
from .term_sample import LONGEST_SUM, TermSample, common_factor, is_accurate

SAMPLED_SUMS = 48
_BLOCKS = (8, 16, 32, 64, 128)  # A loop that takes this many terms at a time may lose its last block.
_FEW_ROUNDINGS = 6  # The bound of a long float16 sum of one sign has room for about this many.
_ENOUGH_FOR_A_FACTOR = 8  # Fewer errors than this may all go one way by chance.


def sampled_offsets(expectation: Expectation) -> Array:
    """Returns the flat offsets of the sums that faults_within_bound tests, which may be none."""
    tested = isinstance(expectation, SumExpectation) and _can_hide(expectation)
    return spread(math.prod(expectation.shape) * tested, sample_size(expectation, SAMPLED_SUMS))


def faults_within_bound(
    expectation: Expectation, actual: Array, known: tuple[Array, Sums] | None = None
) -> Iterator[Cause]:
    """Yields each cheaper arithmetic that hides within a sum's bound, and last perhaps a mistake.

    The bound allows for the worst order on the worst data. These tests ask what this data allows.
    `known` has the sample's values and sums, which spares an accurate output the reading of its terms.
    """
    if not isinstance(expectation, SumExpectation) or not (offsets := sampled_offsets(expectation)).size:
        return
    index = np.unravel_index(offsets, expectation.shape)
    if known and is_accurate(expectation, index, *known):
        return
    sample = TermSample.at(expectation, index, actual)
    while cause := _first_fault(sample):
        yield cause
        if cause.arithmetic is None or not _can_hide(expectation := expectation.under(cause.arithmetic)):
            return
        sample = replace(sample, expectation=expectation)


def _can_hide(expectation: SumExpectation) -> bool:
    arithmetic, count = expectation.arithmetic, expectation.term_count
    wide_bound = count >= 128 and count * arithmetic.compute.unit > arithmetic.output.unit / 2
    measurable = 0 < count <= LONGEST_SUM and arithmetic.compute == FLOAT32 and not arithmetic.limits
    wide_bound &= count * arithmetic.compute.unit > arithmetic.ulps * arithmetic.output.unit
    return measurable and not arithmetic.noisy and (wide_bound or arithmetic.tf32 or not expectation.rounds_only_sums)


def _first_fault(exact: TermSample) -> Cause | None:
    arithmetic = exact.expectation.arithmetic
    if not np.isfinite(exact.actual).any() or exact.accurate() or exact.grossly_wrong():
        return None
    permitted = [exact, *exact.in_tf32.values()] if arithmetic.tf32 else [exact]
    sample = min(permitted, key=TermSample.misfit)
    if narrow := _narrow_output(sample):
        return narrow
    for rounding, rounded in {} if arithmetic.tf32 else exact.in_tf32.items():
        if exact.follows(rounded.sums.total - exact.sums.total):
            return Cause(causes.tf32(rounding), replace(arithmetic, tf32=True))
    for finding, change in _small_mistakes(sample):
        if sample.follows(change):
            return Cause(finding)
    if not exact.expectation.rounds_only_sums:
        return None
    return _beyond_any_order(sample) if all(one.beyond_rounding() for one in (sample, *permitted)) else None


def truncation_within_bound(expectation: Expectation, actual: Array, stats: Stats) -> Cause | None:
    """Finds a truncated output, which fits the bound because two roundings are allowed a whole ulp between them."""
    arithmetic = expectation.arithmetic
    misrounded = stats.count - sum(list(stats.ulp_histogram.values())[:2])
    if (
        arithmetic.output.bits >= arithmetic.compute.bits
        or misrounded < max(8, stats.count // 100)
        or arithmetic.ulps >= 1
    ):
        return None
    index = spread_index(expectation, 192)
    values = widen(actual[index])
    fused = expectation.under(replace(arithmetic, storage=arithmetic.compute)).interval(index)
    cause = Cause(causes.truncation(arithmetic.output), replace(arithmetic, truncation=True))
    # Where the output's type holds the exact result, any rounded step on the way can leave it one ulp short.
    inexact = arithmetic.output.truncate(fused.low) == arithmetic.output.truncate(fused.high)
    telling = inexact & (bound_ratio(fused, values, arithmetic.output) > 1)
    if len(np.unique(fused.value[telling])) >= 8 and is_truncated(fused, values, arithmetic.output).all():
        return cause
    # The bound of a long sum can be as wide as an ulp. Only on one-signed data could tensor cores mimic a cut.
    cut, nearest = (way(fused.value) for way in (arithmetic.output.truncate, arithmetic.output.round))
    if len(np.unique(fused.value[cut != nearest])) >= 12 and np.mean((values == cut)[cut != nearest]) >= 0.85:
        return cause if np.mean(values == cut) >= 0.92 and _mixed_signs(expectation, index) else None
    return None


def _mixed_signs(expectation: Expectation, index: Index) -> bool:
    if not isinstance(expectation, SumExpectation):
        return False
    sums = expectation.sums(index)
    return bool(np.mean(np.abs(sums.total) < 3 * sums.norm) > 0.5)


def is_truncated(interval: Interval, actual: Array, output: Format) -> Array:
    single = interval.or_after(FLOAT32.round) if output.bits < FLOAT32.bits else interval
    within = (output.truncate(single.low) <= actual) & (actual <= output.truncate(single.high))
    return np.asarray(within | ~(np.abs(interval.value) <= output.largest))


def _narrow_output(sample: TermSample) -> Cause | None:
    expectation, actual, arithmetic = sample.expectation, sample.actual, sample.expectation.arithmetic
    for narrow in (BFLOAT16, FLOAT16):
        if narrow.bits >= arithmetic.output.bits or not np.array_equal(narrow.round(actual), actual):
            continue
        # Cancellation also leaves results with few bits, but only as few as the partial sums' spacing explains.
        spacing = np.abs(sample.effect(FLOAT32.ulp(sample.peak))) + FLOAT32.ulp(sample.expected)
        shortened = (np.abs(sample.error) > 16 * spacing) & (actual != 0)
        if not expectation.rounds_only_sums:  # A lone term may be short because its weight was rounded, as is allowed.
            shortened &= ~np.isclose(sample.sums.norm, np.abs(sample.sums.total))
        cheaper = replace(arithmetic, output=narrow, storage=narrow)
        fits = bound_ratio(expectation.under(cheaper).interval(sample.index), actual, narrow) <= 1
        # Nearly equal terms can round to one short value in a correct kernel too.
        certain = len(np.unique(actual[shortened])) >= 3 or (
            shortened.any() and sample.many_beyond(sample.rounding_slack)
        )
        if fits.all() and certain:
            return Cause(causes.narrow_output(narrow, arithmetic.output, "cast up afterwards"), cheaper)
    return None


def _small_mistakes(sample: TermSample) -> Iterator[tuple[Finding, Array]]:
    """Yields the mistakes that are small enough to hide, each with its effect on the sum."""
    by_tap = sample.terms.reshape(*sample.terms.shape[:2], -1)
    for end, which in ((-1, "last"), (0, "first")):
        yield causes.dropped_terms(f"the {which} term of each sum"), -by_tap[:, end, end]
        if sample.terms.ndim > 2:  # Terms on one axis are not those of a window.
            channel, tap = sample.expectation.reference.term_nouns
            yield causes.dropped_terms(f"the {which} {tap}"), -by_tap[:, :, end].sum(axis=1)
            yield causes.dropped_terms(f"the {which} {channel}"), -by_tap[:, end].sum(axis=1)
    count = sample.expectation.term_count
    for tail in sorted({count % block or block for block in _BLOCKS} - {1}) if sample.terms.ndim == 2 else ():
        if tail < count:
            yield causes.dropped_terms(f"the last {tail} terms of {count}"), -sample.terms[:, -tail:].sum(axis=1)
    if (bias := sample.expectation.reference.bias_at(sample.index)) is not None:
        yield causes.bias("left out"), -bias
        yield causes.bias("added twice"), bias


def _beyond_any_order(sample: TermSample) -> Cause | None:
    arithmetic = sample.expectation.arithmetic
    for rounding, rounded in {} if arithmetic.tf32 else sample.in_tf32.items():
        if not rounded.many_beyond(rounded.rounding_slack) and rounded.misfit() < sample.misfit():
            return Cause(causes.tf32(rounding), replace(arithmetic, tf32=True))
    for finding, change in _small_mistakes(sample):
        if np.nansum(np.abs(sample.error - sample.effect(change))) < 0.1 * np.nansum(np.abs(sample.error)):
            return Cause(finding)
    if rounded_parts := _parts_in_16_bits(sample):
        return rounded_parts
    factor = common_factor(sample.actual, sample.expected)
    if np.nansum(np.abs(sample.actual - factor * sample.expected)) < 0.2 * np.nansum(np.abs(sample.error)):
        return Cause(causes.scale(1 + float(f"{factor - 1:.2g}")))
    # A kernel may round its TF32 operands in a way that is not modelled, or be a Winograd within the bound.
    room = 8 * np.sqrt(sample.expectation.term_count / sample.count)  # a transform fills the zeros in
    if arithmetic.tf32 or (sample.operands is not None and not sample.beyond_rounding(room)):
        return None
    message = "Errors all over the output are larger than any usual order of summation gives on this data."
    return Cause(wrong("region", message, pattern=EVERYWHERE))


def _parts_in_16_bits(sample: TermSample) -> Cause | None:
    """Finds a few parts of a 16-bit sum rounded on the way. A long sum's bound has room for that."""
    data, arithmetic = sample.expectation.data, sample.expectation.arithmetic
    if (
        data.bits >= 24
        or not (np.abs(sample.error) <= _FEW_ROUNDINGS * data.unit * sample.size).all()
        or arithmetic.output != data
    ):
        return None
    growth = np.sign(sample.error * sample.expected)
    if len(np.unique(sample.expected)) >= _ENOUGH_FOR_A_FACTOR and abs(growth.mean()) > 0.8:
        return None
    message = f"The errors are those of partial sums rounded to {data.name}; float32 is due."
    finding = imprecise("half_accumulate", message, accumulator=data.name)
    return Cause(finding, replace(arithmetic, half_accumulate=2 * _FEW_ROUNDINGS * data.unit))
