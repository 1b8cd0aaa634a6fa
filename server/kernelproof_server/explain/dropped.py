"""Finds which terms of a sum were never added."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

from kernelproof._dtypes import Array

from ..arrays.tiling import Box, Index, positions
from ..compare import causes
from ..compare.sample import Sample
from ..families.sum import SumExpectation
from ..families.terms import Order, Terms, Unit
from .failure import Failure, Hypothesis
from .terms import with_terms

_MOST_CUTS = 1024  # at either end of a sum, and again spread over it


def dropped_from_sum(failure: Failure, expectation: SumExpectation) -> Iterator[Hypothesis]:
    """Yields, for each way of counting terms, the best-fitting run at either end and the best-fitting single unit."""
    reference, count = expectation.reference, expectation.term_count
    probe = failure.probe if reference.is_long else failure.sample.mismatches(8 if count < 1 << 12 else 4)
    for order, group in itertools.groupby(
        sorted((unit for unit in reference.units if unit.size > 1), key=_by_order), lambda unit: unit.order
    ):
        if not failure.budget.spend(len(probe.actual) * count):
            break
        units = [(noun, size, _cuts(size)) for noun, _, size in group]
        every = np.unique(np.concatenate([cuts * (count // size) for _, size, cuts in units]))
        running = reference.running_totals(probe.index, order, every)
        for noun, size, cuts in units:
            before = running[every.searchsorted(cuts * (count // size))]
            for start, stop, rivals in _likely_runs(expectation, probe, cuts, before):
                finding = causes.dropped_terms(_name_run(noun, start, stop, size), unit=noun, start=start, stop=stop)
                run = range(start * (count // size), stop * (count // size))
                yield with_terms(expectation, finding, partial(_without_run, reference, order, run), rivals)


def _by_order(unit: Unit) -> tuple[bool, bool]:
    """Keeps the units of one order together, and the likeliest first."""
    return unit.order[0] != 0, unit.order[-1] != 0


def _cuts(size: int) -> Array:
    """Returns where a run of units may start or stop. In the middle of a long sum, only blocks' edges are tried."""
    if size <= 8 * _MOST_CUTS:
        return np.arange(size + 1)
    near, block = np.arange(_MOST_CUTS + 1), 1 << (size // _MOST_CUTS).bit_length() - 1
    shares = near * size // _MOST_CUTS
    return np.unique(np.concatenate([near, size - near, shares, size - shares, np.arange(0, size, block)]))


def _likely_runs(
    expectation: SumExpectation, probe: Sample, cuts: Array, before: Array
) -> Iterator[tuple[int, int, float]]:
    """Yields each run's start, its stop and its number of rivals. `before` holds the sums up to each cut."""
    last, size = len(cuts) - 1, int(cuts[-1])
    tails, heads, singles = np.arange(last - 1, 0, -1), np.arange(1, last), np.arange(last)
    starts = np.concatenate([tails, 0 * heads, singles])
    stops = np.concatenate([0 * tails + last, heads, singles + 1])
    values = expectation.values_of(probe.index, before[-1] - (before[stops] - before[starts]))
    misfit = np.fmin(np.abs((values - probe.actual) / probe.error), 1) @ np.full(before.shape[1], 1 / before.shape[1])
    likeliest = [0, last - 1] if misfit[[0, last - 1]].min() < 0.5 else []
    starts, stops = cuts[starts], cuts[stops]
    # Whole vectors or blocks leave a tail over, and a split sum may lose its last part.
    usual = (stops == size) & ((size - starts < (starts & -starts)) | (size % (size - starts) == 0))
    for best in dict.fromkeys([*likeliest, int(misfit.argmin()), int(np.where(usual, misfit, 2).argmin())]):
        if misfit[best] < (0.5 if best in likeliest else 0.3):
            yield int(starts[best]), int(stops[best]), 1 if best in likeliest else 8 if usual[best] else 8 * len(misfit)


def _without_run(reference: Terms, order: Order, run: range, index: Index, part: Box) -> Array:
    """Reads the terms, with zeros for those whose number in that order lies in the run."""
    numbers = np.zeros((), np.int64)
    for axis in order:
        numbers = numbers * reference.term_shape[axis] + positions(part, axis)
    return np.where((numbers >= run.start) & (numbers < run.stop), 0, reference.terms(index, part))


def _name_run(noun: str, start: int, stop: int, size: int) -> str:
    if start > 0 and stop < size:
        return f"{noun} {start} of {size}" if stop == start + 1 else f"{noun} {start} to {stop - 1} of {size}"
    run = noun if stop - start == 1 else f"{stop - start} {plural(noun)}"
    return f"the {'last' if start else 'first'} {run} of {size}"


def plural(noun: str) -> str:
    return noun.replace(" (", "s (") if "(" in noun else noun + "s"


def may_lack_terms(failure: Failure) -> bool:
    """Returns whether missing terms could explain the errors: they are not lone, nor zeros in place of long sums."""
    count = failure.expectation.term_count
    return not failure.lone and count > 0 and (not failure.blank or count < 8)
