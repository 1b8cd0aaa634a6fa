"""Recognises a sum of 16-bit products that a library has split into equal parts, and put together in 16 bits.

A library fits the number of parts to its GPU, so every length of part is tried. A replay needs only the running
totals of a few elements, which are read once, and so it suits a sum of any length.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernelproof._dtypes import Array

from ...arrays.picking import spread
from ...compare.causes import Cause
from ...compare.findings import imprecise
from ...compare.sample import Sample
from ...families.sum import SumExpectation
from ..failure import Failure

_MOST_PARTS = 256  # No GPU has more multiprocessors to fill.
_STEPS = (8, 16, 32, 64, 128)  # A part is a whole number of a kernel's steps.
_MOST_TERMS = 1 << 23  # This search comes last, when a diagnosis may have spent its budget, so it has its own.
_FEWEST_ELEMENTS, _MOST_ELEMENTS = 4, 32  # Some length would fit fewer elements by chance.
_FITTING_SHARE = 0.75  # The kernel's own float32 error can tip a rounding, and so spoil an element's replay.
_SPARE_BITS = 4  # With this evidence beyond what picks a replay, one sample in 16 may fit by chance.


def split_in_16_bits(failure: Failure, expectation: SumExpectation) -> Cause | None:
    data, count = expectation.data, expectation.term_count
    if data.bits >= 24 or not expectation.reference.products or count <= _STEPS[0] or failure.blank:
        return None
    sample = _worth_replaying(failure.sample, min(_MOST_TERMS // count, _MOST_ELEMENTS))
    if len(np.unique(sample.expected)) < _FEWEST_ELEMENTS:
        return None
    if (np.abs(sample.error) > _MOST_PARTS * _one_rounding(expectation, sample) + sample.width).any():
        return None
    cuts = np.append(np.arange(0, count, _STEPS[0]), count)
    running = expectation.reference.running_totals(sample.index, expectation.reference.orders[-1], cuts)
    lengths = np.unique([-(-count // (parts * step)) * step for parts in range(2, _MOST_PARTS + 1) for step in _STEPS])
    lengths = lengths[lengths < count] // _STEPS[0]
    if (totals := _best_replay(expectation, sample, running, lengths)) is None:
        return None
    sums = sample.sums(expectation)
    noise = np.nan_to_num(np.abs(totals - sums.total) / expectation.magnitude(sample.index, sums), posinf=0)
    gain = max(10 * float(np.sqrt(np.mean(noise**2))), 8 * data.unit)  # Noise has tails beyond any sample's.
    message = f"The output matches a split sum whose parts are kept in {data.name}; float32 is due."
    finding = imprecise("half_accumulate", message, accumulator=data.name)
    return Cause(finding, replace(expectation.arithmetic, half_accumulate=gain))


def _best_replay(expectation: SumExpectation, sample: Sample, running: Array, lengths: Array) -> Array | None:
    """Returns the totals of the replay that reproduces the sample, if chance is no likely reason for that."""

    def replayed(some: Sample, lengths: Array) -> tuple[Array, Array]:
        totals = np.array(list(_replays(expectation, some, running[:, : len(some.actual)], lengths)))
        return totals, some.output.round(expectation.values_of(some.index, totals)) == some.actual

    # A few elements rule out most lengths, and are far quicker to replay.
    _, first_fits = replayed(sample.take(np.arange(_FEWEST_ELEMENTS)), lengths)
    if not (likely := (first_fits.mean(axis=-1) >= 0.5).any(axis=0)).any():
        return None
    totals, fits = (each.reshape(-1, len(sample.actual)) for each in replayed(sample, lengths[likely]))
    # Rounding once fits most elements that pass, so half of the mismatches must fit too.
    shares = fits.mean(axis=1) * (fits[:, sample.bad].mean(axis=1) >= 0.5)
    best, error = shares.argmax(), np.abs(sample.error)
    bits = np.log2(np.fmax(error / sample.output.ulp(sample.expected, 0.5), 1))[fits[best]].sum()
    # Slight errors cannot give that much evidence, but nothing else is as likely to have caused them.
    slight = (error <= 2 * np.maximum(sample.width, _one_rounding(expectation, sample))).all()
    convincing = slight or bits >= np.log2(first_fits[..., 0].size) + _SPARE_BITS
    return totals[best] if shares[best] >= _FITTING_SHARE and convincing else None


def _one_rounding(expectation: SumExpectation, sample: Sample) -> Array:
    """Returns what rounding a typical partial sum to 16 bits can do to each result."""
    sums = sample.sums(expectation)
    magnitude, slope = expectation.magnitude(sample.index, sums), expectation.slope(sample.index, sums)
    return np.asarray(expectation.data.unit * magnitude * np.abs(slope))


def _worth_replaying(sample: Sample, count: int) -> Sample:
    """Returns mismatches first, and then at least as many elements that were taken blindly."""
    bad = np.flatnonzero(sample.bad)
    bad = bad[spread(len(bad), max(count // 2, 1))]
    others = np.setdiff1d(np.flatnonzero(sample.typical), bad)
    return sample.take(np.concatenate([bad, others[spread(len(others), max(count - len(bad), 1))]]))


def _replays(expectation: SumExpectation, sample: Sample, running: Array, lengths: Array) -> Iterator[Array]:
    """Yields the totals, as (length, element), for each way of putting the parts together.

    `running` holds the totals so far at every step, and `lengths` counts steps in rising order.
    """
    narrow, last = expectation.data.round, len(running) - 1
    bias = expectation.reference.bias_at(sample.index)
    start = 0 if bias is None else bias
    stored, added, fused, from_bias = np.zeros((4, len(lengths), len(sample.actual)))
    from_bias += start
    for number in range(-(-last // lengths[0])):
        unfinished = slice(np.count_nonzero(number * lengths < last))
        part = running[np.minimum((number + 1) * lengths[unfinished], last)] - running[number * lengths[unfinished]]
        rounded = narrow(part)
        stored[unfinished] += rounded
        added[unfinished] = narrow(added[unfinished] + rounded)
        fused[unfinished] = narrow(fused[unfinished] + part)
        from_bias[unfinished] = narrow(from_bias[unfinished] + part)
    yield from (stored, narrow(stored), added, fused, from_bias - start)
