"""Lists a Pool kernel's own mistakes: the wrong divisor, a shorter window, or another kind of pooling."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from kernelproof._dtypes import INTEGERS, Array
from kernelproof._ops.sliding import spatial_names
from kernelproof._ops.window import Geometry

from ...arrays.quantiles import median
from ...arrays.tiling import Box, Index
from ...compare import causes
from ...compare.findings import counted, wrong
from ...compare.sample import Sample
from ...explain.dropped import dropped_from_sum, may_lack_terms
from ...explain.failure import Failure, Hypothesis
from ...explain.rearranged import with_scale
from ...explain.terms import OfTerms, with_divisor, with_reference, with_terms
from ...families.selection import TermSelection
from ...families.sum import SumExpectation
from ...numerics.interval import Interval
from ..windows.mistakes import WindowMistakes
from .reference import PoolReference


def pool_mistakes(failure: Failure, windows: WindowMistakes) -> Iterator[Hypothesis]:
    expectation, reference = windows.expectation, windows.reference
    assert isinstance(reference, PoolReference)
    if isinstance(expectation, SumExpectation):
        yield from _divisors(failure, expectation, reference)
    yield from with_scale(failure, _cells_read(failure, windows, reference))
    if not failure.lone and (failure.displaced or failure.sample.one_way):
        yield from _other_kinds(expectation, reference)


def _cells_read(failure: Failure, windows: WindowMistakes, reference: PoolReference) -> Iterator[Hypothesis]:
    dropped = _dropped(failure, windows.expectation, reference) if may_lack_terms(failure) else iter(())
    if reference.is_long:  # Its budget lasts for few hypotheses, so the likeliest go first.
        yield from dropped
    yield from windows
    yield from dropped


def _dropped(failure: Failure, expectation: OfTerms, reference: PoolReference) -> Iterator[Hypothesis]:
    if isinstance(expectation, SumExpectation):
        yield from dropped_from_sum(failure, expectation)
        if reference.has_divisor and failure.displaced:
            yield from _shorter_windows(expectation, reference.geometry)
    elif failure.displaced or failure.sample.one_way:
        yield from _shorter_windows(expectation, reference.geometry)
        if not reference.is_long:
            yield from _unread_taps(failure, expectation, reference)


def _shorter_windows(expectation: OfTerms, geometry: Geometry) -> Iterator[Hypothesis]:
    named = dict(zip(spatial_names(len(geometry.axes)), geometry.axes, strict=True))
    wide = tuple(name for name, axis in named.items() if axis.taps > 1)
    for chosen in filter(None, dict.fromkeys([*((name,) for name in wide), wide])):
        axes = tuple(axis._replace(taps=axis.taps - (name in chosen)) for name, axis in named.items())
        finding = causes.dropped_terms(f"the last {' and '.join(chosen)} of each window")
        yield with_reference(expectation, finding, geometry=geometry._replace(axes=axes))


def _unread_taps(failure: Failure, expectation: TermSelection, reference: PoolReference) -> Iterator[Hypothesis]:
    """Supposes that the kernel skipped every tap that, in some window, holds a better value than its result."""
    probe = failure.sample.mismatches(64)
    terms = reference.terms(probe.index)
    actual = probe.actual.reshape(-1, *[1] * (terms.ndim - 1))
    unread = np.asarray((terms < actual if reference.kind == "min" else terms > actual).any(axis=0))
    taps = np.argwhere(unread[0])

    def read(index: Index, part: Box) -> Array:
        return np.where(unread[part], reference.padding_value, reference.terms(index, part))

    if 0 < len(taps) <= unread.size // 2:
        listed = ", ".join(str(tuple(tap)) for tap in taps[:4].tolist()) + (", ..." if len(taps) > 4 else "")
        finding = causes.dropped_terms(f"{counted(len(taps), 'tap')} of each window: {listed}", taps=taps[:64])
        # Any smaller value in a window is its largest once some taps are skipped, so this needs much evidence.
        rivals = 2.0**32 if len(taps) > 1 else 1 if failure.scan.stats.mismatches > 1 else unread.size
        yield with_terms(expectation, finding, read, rivals)


def _divisors(failure: Failure, expectation: SumExpectation, reference: PoolReference) -> Iterator[Hypothesis]:
    probe = failure.probe
    totals = probe.sums(expectation).total
    if not probe.fits(totals / np.fmax(np.rint(totals / probe.actual), 1)):
        return  # no whole number divides them so
    yield from (with_divisor(expectation, *divisor) for divisor in other_divisors(reference))
    fitted = np.rint(median(totals / probe.actual))
    if reference.kind == "avg" and 1 < fitted < 4 * math.prod(axis.span for axis in reference.geometry.axes):
        yield with_divisor(expectation, f"{fitted:.0f} everywhere", lambda _: fitted, 64 * fitted)


def other_divisors(reference: PoolReference) -> Iterator[tuple[str, Callable[[Index], Any], float]]:
    """Yields what else a window may be divided by: in words, for chosen windows, and its number of rivals."""
    count, average = math.prod(axis.taps for axis in reference.geometry.axes), replace(reference, kind="avg")
    real, padded = (replace(average, count_include_pad=include).divisor_at for include in (False, True))
    yield f"the whole window, {counted(count, 'cell')}, even where it reaches past x", lambda _: float(count), 1
    yield "the cells of x alone, as with count_include_pad=False", real, 1
    yield "the cells of x and of the padding, as with count_include_pad=True", padded, 1
    if reference.kind == "avg":
        yield "1: they are never divided", lambda _: 1, 1
        spans = math.prod(axis.span for axis in reference.geometry.axes)
        yield f"the window's whole span, {counted(spans, 'cell')}, gaps included", lambda _: float(spans), 1
        for step in (-1, 1):
            yield f"one cell {'more' if step > 0 else 'fewer'} than is due", _offset(reference, step), 4


def _other_kinds(expectation: OfTerms, reference: PoolReference) -> Iterator[Hypothesis]:
    selections = TermSelection(expectation.shape, expectation.arithmetic, reference)
    for kind in ("max", "min", "absmax", "avg", "sum"):
        finding = wrong(
            "parameter", f"The output matches kind={kind!r}, not {reference.kind!r}.", parameter="kind", value=kind
        )
        if kind in ("max", "min", "absmax") and kind != reference.kind:
            yield with_reference(selections, finding, kind=kind)
        elif kind != reference.kind and reference.x.dtype not in INTEGERS:
            sums = SumExpectation(expectation.shape, expectation.arithmetic, reference, expectation.arithmetic.storage)
            yield with_reference(sums, finding, kind=kind)
    if reference.kind == "absmax" and not reference.is_long:
        message = "The output matches the signed value of the largest magnitude; absmax gives the magnitude."
        yield Hypothesis(wrong("other_function", message), lambda sample: _signed_absmax(reference, sample))
    elif reference.kind in ("max", "min"):
        pick = np.maximum if reference.kind == "max" else np.minimum
        message = f"The output matches a running {reference.kind} that starts at 0, not at the first cell."
        yield Hypothesis(wrong("other_function", message), lambda sample: Interval.exactly(pick(sample.expected, 0)))


def _signed_absmax(reference: PoolReference, sample: Sample) -> Interval:
    cells = replace(reference, kind="sum").terms(sample.index).reshape(len(sample.actual), -1)
    negative = (cells == -sample.expected[:, None]).any(axis=1) & (sample.actual < 0)
    return Interval.exactly(np.where(negative, -sample.expected, sample.expected))


def _offset(reference: PoolReference, step: int) -> Callable[[Index], Array]:
    return lambda index: np.add(np.asarray(reference.divisor_at(index)), step)
