"""Finds which terms of a window were never used."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Finding

from ...reference.pool import PoolReference
from ...reference.terms import Order
from ...reference.tiling import Box, positions
from .. import causes
from ..findings import counted, spatial_names
from ..sample import Sample
from ..subject import PoolSelection
from ..sums import SumSubject
from .failure import Failure, Hypothesis
from .windows import WindowMistakes

_MOST_CUTS = 1024  # at either end of a sum, and again spread over it


def dropped_from_sum(failure: Failure, subject: SumSubject) -> Iterator[Hypothesis]:
    """In each way of counting terms, the best-fitting run at either end, and the best-fitting single unit."""
    reference, count = subject.reference, subject.term_count
    probe = failure.probe if reference.is_long else failure.sample.mismatches(8 if count < 1 << 12 else 4)
    for order, group in itertools.groupby(sorted(_units(reference.term_shape), key=_by_order), lambda unit: unit[1]):
        if not failure.budget.spend(len(probe.actual) * count):
            break
        units = [(noun, size, _cuts(size)) for noun, _, size in group]
        every = np.unique(np.concatenate([cuts * (count // size) for _, size, cuts in units]))
        running = reference.running_totals(probe.index, order, every)
        for noun, size, cuts in units:
            before = running[every.searchsorted(cuts * (count // size))]
            for start, stop, rivals in _likely_runs(subject, probe, cuts, before):
                finding = causes.dropped_terms(_name_run(noun, start, stop, size), unit=noun, start=start, stop=stop)
                run = range(start * (count // size), stop * (count // size))
                yield _without(failure, subject, finding, partial(_in_run, reference.term_shape, order, run), rivals)
    if isinstance(subject.reference, PoolReference) and subject.reference.kind == "avg" and failure.displaced:
        for finding, axes in _shorter_windows(subject):
            yield WindowMistakes(failure, subject).with_reference(finding, geometry=axes)


def dropped_from_selection(failure: Failure, subject: PoolSelection) -> Iterator[Hypothesis]:
    if not failure.displaced and not failure.sample.one_way:
        return
    for finding, geometry in _shorter_windows(subject):
        yield WindowMistakes(failure, subject).with_reference(finding, geometry=geometry)
    if subject.reference.is_long:
        return
    probe = failure.sample.mismatches(64)
    terms = subject.reference.terms(probe.index)
    actual = probe.actual.reshape(-1, *[1] * (terms.ndim - 1))
    beats = terms < actual if subject.reference.kind == "min" else terms > actual
    dropped = np.asarray(beats.any(axis=0))
    taps = np.argwhere(dropped[0])
    if 0 < len(taps) <= dropped.size // 2:
        listed = ", ".join(str(tuple(tap)) for tap in taps[:4].tolist()) + (", ..." if len(taps) > 4 else "")
        finding = causes.dropped_terms(f"{counted(len(taps), 'tap')} of each window: {listed}", taps=taps[:64])
        # Any smaller value of a window is its largest but for some taps.
        rivals = 2.0**32 if len(taps) > 1 else 1 if failure.scan.stats.mismatches > 1 else dropped.size
        yield _without(failure, subject, finding, dropped.__getitem__, rivals)


def _units(shape: tuple[int, ...]) -> Iterator[tuple[str, tuple[int, ...], int]]:
    """Ways to count the terms (channel, *taps): a unit's name, the order of axes that lines units up, and how many."""
    spatial, taps = tuple(range(1, len(shape))), int(np.prod(shape[1:]))
    units = [("input channel", (0, *spatial), shape[0]), ("tap", (*spatial, 0), taps)]
    if shape[0] > 1 and taps > 1:
        units.append(("term (in channel-major order)", (0, *spatial), shape[0] * taps))
        units.append(("term (in tap-major order)", (*spatial, 0), shape[0] * taps))
    for axis, name in zip(spatial, spatial_names(len(spatial)), strict=True):
        if shape[axis] < taps:
            units.append(
                (f"window {name}", (axis, *(other for other in range(len(shape)) if other != axis)), shape[axis])
            )
    return (unit for unit in units if unit[2] > 1)


def _by_order(unit: tuple[str, Order, int]) -> tuple[bool, bool]:
    """Keeps the units of one order together, and the likeliest first."""
    return unit[1][0] != 0, unit[1][-1] != 0


def _cuts(size: int) -> Array:
    """Where a run of units may start or stop. In the middle of a long sum, only the edges of blocks are tried."""
    if size <= 8 * _MOST_CUTS:
        return np.arange(size + 1)
    near, block = np.arange(_MOST_CUTS + 1), 1 << (size // _MOST_CUTS).bit_length() - 1
    shares = near * size // _MOST_CUTS
    return np.unique(np.concatenate([near, size - near, shares, size - shares, np.arange(0, size, block)]))


def _likely_runs(subject: SumSubject, probe: Sample, cuts: Array, before: Array) -> Iterator[tuple[int, int, float]]:
    """Yields each run's start, its stop and its number of rivals. `before` holds the sums up to each cut."""
    last, size = len(cuts) - 1, int(cuts[-1])
    tails, heads, singles = np.arange(last - 1, 0, -1), np.arange(1, last), np.arange(last)
    starts = np.concatenate([tails, 0 * heads, singles])
    stops = np.concatenate([0 * tails + last, heads, singles + 1])
    values = subject.values_of(probe.index, before[-1] - (before[stops] - before[starts]))
    misfit = np.fmin(np.abs((values - probe.actual) / probe.error), 1) @ np.full(before.shape[1], 1 / before.shape[1])
    likeliest = [0, last - 1] if misfit[[0, last - 1]].min() < 0.5 else []
    starts, stops = cuts[starts], cuts[stops]
    # Whole vectors or blocks leave a tail over, and a split sum may lose its last part.
    usual = (stops == size) & ((size - starts < (starts & -starts)) | (size % (size - starts) == 0))
    for best in dict.fromkeys([*likeliest, int(misfit.argmin()), int(np.where(usual, misfit, 2).argmin())]):
        if misfit[best] < (0.5 if best in likeliest else 0.3):
            yield int(starts[best]), int(stops[best]), 1 if best in likeliest else 8 if usual[best] else 8 * len(misfit)


def _in_run(shape: tuple[int, ...], order: Order, run: range, part: Box) -> Array:
    """Marks those of the terms in `part` whose number in that order lies in the run."""
    numbers = np.zeros((), np.int64)
    for axis in order:
        numbers = numbers * shape[axis] + positions(part, axis)
    return np.asarray((numbers >= run.start) & (numbers < run.stop))


def _name_run(noun: str, start: int, stop: int, size: int) -> str:
    if start > 0 and stop < size:
        return f"{noun} {start} of {size}" if stop == start + 1 else f"{noun} {start} to {stop - 1} of {size}"
    many = noun.replace(" (", "s (") if "(" in noun else noun + "s"
    return f"the {'last' if start else 'first'} {noun if stop - start == 1 else f'{stop - start} {many}'} of {size}"


def _without(
    failure: Failure,
    subject: SumSubject | PoolSelection,
    finding: Finding,
    dropped: Callable[[Box], Array],
    rivals: float,
) -> Hypothesis:
    reference = subject.reference
    nothing = reference.padding_value if isinstance(reference, PoolReference) else 0.0
    return WindowMistakes(failure, subject).with_terms(
        finding, lambda index, part: np.where(dropped(part), nothing, reference.terms(index, part)), rivals
    )


def _shorter_windows(subject: SumSubject | PoolSelection) -> Iterator[tuple[Finding, Any]]:
    geometry = subject.reference.geometry
    names = spatial_names(len(geometry.axes))
    wide = [name for name, axis in zip(names, geometry.axes, strict=True) if axis.taps > 1]
    for chosen in dict.fromkeys([*((name,) for name in wide), tuple(wide)]):
        axes = (
            axis._replace(taps=axis.taps - (name in chosen)) for name, axis in zip(names, geometry.axes, strict=True)
        )
        if chosen:
            finding = causes.dropped_terms(f"the last {' and '.join(chosen)} of each window")
            yield finding, geometry._replace(axes=tuple(axes))
