"""Finds which terms of a window were never used."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Finding

from ...reference.pool import PoolReference
from .. import causes
from ..findings import counted, spatial_names
from ..subject import PoolSelection
from ..sums import SumSubject
from .failure import Failure, Hypothesis
from .windows import WindowMistakes


def dropped_from_sum(failure: Failure, subject: SumSubject) -> Iterator[Hypothesis]:
    """In each way of counting terms, the best-fitting run at either end, and the best-fitting single unit."""
    probe = failure.sample.mismatches(8 if subject.term_count < 1 << 12 else 4)
    terms = probe.terms(subject)
    shape, total = terms.shape[1:], terms.reshape(len(terms), -1).sum(axis=1)
    units, left_out = list(_units(shape)), [np.empty((0, len(terms)))]
    for _, order, size in units:
        per_unit = terms.transpose(0, *(axis + 1 for axis in order)).reshape(len(terms), size, -1).sum(axis=2).T
        left_out += [per_unit[:0:-1].cumsum(axis=0), per_unit[:-1].cumsum(axis=0), per_unit]
    misfits = np.abs((subject.values_of(probe.index, total - np.concatenate(left_out)) - probe.actual) / probe.error)
    misfits = np.fmin(misfits, 1) @ np.full(len(terms), 1 / len(terms))
    for noun, order, size in units if misfits.min(initial=1) < 0.5 else ():
        misfit, misfits = misfits[: 3 * size - 2], misfits[3 * size - 2 :]
        likeliest = [0, size - 1] if misfit[[0, size - 1]].min() < 0.5 else []
        for best in dict.fromkeys([*likeliest, int(misfit.argmin())]):
            if misfit[best] < (0.5 if best in likeliest else 0.3):
                start, stop = _run(best, size)
                tail = stop == size and size - start < (start & -start)  # what whole vectors leave over
                keep = np.ones(size, bool)
                keep[start:stop] = False
                ordered = tuple(shape[axis] for axis in order)
                mask = np.repeat(keep, terms[0].size // size).reshape(ordered).transpose(np.argsort(order))
                finding = causes.dropped_terms(_name_run(noun, start, stop, size), unit=noun, start=start, stop=stop)
                yield _without(
                    failure, subject, finding, mask, 1 if best in likeliest else 8 if tail else 8 * len(misfit)
                )
    if isinstance(subject.reference, PoolReference) and subject.reference.kind == "avg" and failure.displaced:
        for finding, axes in _shorter_windows(subject):
            yield WindowMistakes(failure, subject).with_reference(finding, geometry=axes)


def dropped_from_selection(failure: Failure, subject: PoolSelection) -> Iterator[Hypothesis]:
    if not failure.displaced and not failure.sample.one_way:
        return
    for finding, geometry in _shorter_windows(subject):
        yield WindowMistakes(failure, subject).with_reference(finding, geometry=geometry)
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
        yield _without(failure, subject, finding, ~dropped, rivals)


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


def _run(candidate: int, size: int) -> tuple[int, int]:
    if candidate < size - 1:
        return size - 1 - candidate, size
    if candidate < 2 * (size - 1):
        return 0, candidate - size + 2
    return candidate - 2 * (size - 1), candidate - 2 * (size - 1) + 1


def _name_run(noun: str, start: int, stop: int, size: int) -> str:
    if start > 0 and stop < size:
        return f"{noun} {start} of {size}"
    many = noun.replace(" (", "s (") if "(" in noun else noun + "s"
    return f"the {'last' if start else 'first'} {noun if stop - start == 1 else f'{stop - start} {many}'} of {size}"


def _without(
    failure: Failure, subject: SumSubject | PoolSelection, finding: Finding, keep: Array, rivals: float
) -> Hypothesis:
    reference = subject.reference
    nothing = reference.padding_value if isinstance(reference, PoolReference) else 0.0
    return WindowMistakes(failure, subject).with_terms(
        finding, lambda index: np.where(keep, reference.terms(index), nothing), rivals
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
