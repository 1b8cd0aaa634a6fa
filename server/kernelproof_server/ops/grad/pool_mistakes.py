"""Lists the mistakes in Pool's gradient: the wrong divisor, the wrong winner, or windows that overwrite."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._ops import Pool
from kernelproof._report import Finding

from ...arrays.tiling import Box, Index
from ...compare import causes
from ...compare.findings import wrong
from ...explain.dropped import dropped_from_sum, may_lack_terms
from ...explain.failure import Failure, Hypothesis
from ...explain.rearranged import with_scale
from ...explain.terms import with_reference, with_terms
from ...families.sum import SumExpectation
from ..pool.mistakes import other_divisors
from ..pool.reference import PoolReference
from ..windows.cells import channels_first, in_layout, taps_between
from .mistakes import other_windows, overwritten, sum_of
from .pool import PoolGradient
from .winners import Winners, flat_offsets

_MOST_SEARCHED = 1 << 12  # A mistake in finding winners is tried only if the windows over a cell hold this few cells.
_MOST_TAPS = 64  # Other windows are tried only for this few taps, so that a larger one can still be searched alone.


def pool_gradient_mistakes(failure: Failure) -> Iterator[Hypothesis]:
    expectation, op = sum_of(failure), failure.signature.op.op
    reference = expectation.reference
    assert isinstance(reference, PoolGradient)
    if reference.winners is None:
        yield from _divisors(expectation, reference, op)
    yield from with_scale(failure, _other_terms(failure, expectation, reference))


def _other_terms(failure: Failure, expectation: SumExpectation, reference: PoolGradient) -> Iterator[Hypothesis]:
    taps = math.prod(axis.taps for axis in reference.geometry.axes)
    yield from overwritten(expectation)
    if isinstance(reference.winners, Winners) and taps * reference.term_count <= _MOST_SEARCHED:
        yield from _other_winners(expectation, reference, reference.winners)
    if reference.signed is not None:
        message = "The output matches the gradient of the largest magnitude without the sign of x."
        yield with_reference(expectation, wrong("other_function", message), signed=None)
    if reference.winners is None or (isinstance(reference.winners, Winners) and taps <= _MOST_TAPS):
        yield from other_windows(failure)
    if may_lack_terms(failure):
        yield from dropped_from_sum(failure, expectation)


def _divisors(expectation: SumExpectation, reference: PoolGradient, op: Pool) -> Iterator[Hypothesis]:
    forward = PoolReference(reference.geometry, reference.x, op.kind, op.count_include_pad)
    for counted, used, rivals in other_divisors(forward):
        finding = wrong("divisor", f"The output matches gradients divided by {counted}.", counted=counted)
        yield with_reference(expectation, finding, divisor=used)._replace(rivals=rivals)


def _other_winners(expectation: SumExpectation, reference: PoolGradient, winners: Winners) -> Iterator[Hypothesis]:
    geometry = reference.geometry

    def terms(weigh: str, index: Index, part: Box) -> Array:
        """Passes each window's gradient to its best cells, weighed in another way."""
        windows, present = reference.windows_over(index, part)
        keys, offsets = winners.candidates(windows)
        best = keys == keys.max(axis=-1, keepdims=True)
        cells = [each.reshape(-1, *[1] * keys[0].ndim) for each in channels_first(geometry, index)[2:]]
        share = present * (best & (offsets == flat_offsets(geometry.axes, cells))).any(axis=-1)
        if weigh == "shared":
            tied = np.sort(np.where(best, offsets, -1))
            share = share / np.count_nonzero(np.diff(tied, prepend=-1), axis=-1)
        elif weigh == "padded":
            pairs = zip(geometry.axes, windows[2:], strict=True)
            padded = sum(taps_between(axis, outputs, 0, axis.size) < axis.taps for axis, outputs in pairs)
            return np.where((padded > 0) & (keys.max(axis=-1) < 0), 0, reference.terms(index, part))
        signs = (
            1
            if reference.signed is None
            else np.sign(reference.load(reference.signed[index])).reshape(cells[0].shape[:-1])
        )
        return np.asarray(np.where(share, share * reference.load(reference.x[in_layout(geometry, windows)]), 0) * signs)

    def among_ties(given: str) -> Finding:
        message = f"Among tied cells, the output gives a window's gradient {given}; the first is due."
        return wrong("selection", message, ties=given)

    yield with_reference(expectation, among_ties("to the last"), winners=replace(winners, last=True))
    yield with_terms(expectation, among_ties("to each"), partial(terms, "each"))
    yield with_terms(expectation, among_ties("in equal shares"), partial(terms, "shared"))
    message = "The output matches padding with zeros, which then win a window and take its gradient."
    yield with_terms(expectation, wrong("padding", message, mode="zeros"), partial(terms, "padded"))
    for kind in ("max", "min", "absmax"):
        if kind != winners.kind:
            signed = winners.x if kind == "absmax" else None
            finding = causes.parameter("kind", kind, winners.kind)
            yield with_reference(expectation, finding, winners=replace(winners, kind=kind), signed=signed)
