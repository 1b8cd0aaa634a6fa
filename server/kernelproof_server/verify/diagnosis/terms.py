"""Mistakes in what is done with a window's terms: some dropped, the wrong bias, divisor or kind of pooling."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from kernelproof._dtypes import INTEGERS, Array
from kernelproof._report import Finding

from ...reference.conv import ConvReference
from ...reference.pool import PoolReference
from ...reference.sums import sums_of
from ...reference.tiling import Index, widen
from ...reference.windows import channels_first
from .. import causes
from ..band import Band
from ..findings import counted, spatial_names, wrong
from ..sample import Sample
from ..subject import PoolSelection
from ..sums import SumSubject
from .failure import Failure, Hypothesis
from .windows import WindowMistakes


def dropped_from_sum(failure: Failure, subject: SumSubject) -> Iterator[Hypothesis]:
    """In each way of counting terms, the best-fitting run at either end, and the best-fitting single unit."""
    probe = failure.sample.mismatches(8 if subject.term_count < 1 << 14 else 3)
    terms = subject.reference.terms(probe.index)
    shape, total = terms.shape[1:], sums_of(terms).total
    for noun, order, size in _units(shape):
        per_unit = terms.transpose(0, *(axis + 1 for axis in order)).reshape(len(terms), size, -1).sum(axis=2).T
        runs = np.concatenate([per_unit[::-1].cumsum(axis=0)[:-1], per_unit.cumsum(axis=0)[:-1], per_unit])
        misfit = np.abs((subject.values_of(probe.index, total - runs) - probe.actual) / probe.error)
        misfit = np.fmin(misfit, 1).mean(axis=1)
        likeliest = [0, size - 1] if misfit[[0, size - 1]].min() < 0.5 else []
        for best in dict.fromkeys([*likeliest, int(misfit.argmin())]):
            if misfit[best] < 0.5:
                start, stop = _run(best, size)
                tail = stop == size and size - start < (start & -start)  # what whole vectors leave over
                keep = np.ones(size, bool)
                keep[start:stop] = False
                ordered = tuple(shape[axis] for axis in order)
                mask = np.repeat(keep, terms[0].size // size).reshape(ordered).transpose(np.argsort(order))
                finding = causes.dropped_terms(_name_run(noun, start, stop, size), unit=noun, start=start, stop=stop)
                yield _without(
                    failure, subject, finding, mask, 1 if best in likeliest else 8 if tail else 8 * len(runs)
                )
    if subject.reference.divisor_at(probe.index) is not None:
        for finding, axes in _shorter_windows(subject):
            yield WindowMistakes(failure, subject).with_reference(finding, geometry=axes)


def dropped_from_selection(failure: Failure, subject: PoolSelection) -> Iterator[Hypothesis]:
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
        yield _without(failure, subject, finding, ~dropped, 1 if taps.size == dropped.ndim - 1 else 2.0**32)


def bias_mistakes(failure: Failure, subject: SumSubject) -> Iterator[Hypothesis]:
    reference = subject.reference
    if not isinstance(reference, ConvReference) or reference.bias is None:
        return
    bias, geometry, probe = widen(reference.bias), reference.geometry, failure.probe

    def adding(finding: Finding, used: Callable[[Index, Array], Array], rivals: float = 1) -> Hypothesis:
        def extra(index: Index) -> Array:
            channel = channels_first(geometry, index)[1]
            return np.asarray(used(index, channel) - bias[channel])

        def predict(sample: Sample) -> Band:
            sums, more = sums_of(reference.terms(sample.index)), extra(sample.index)
            return subject.finish(sample.index, sums.total + more, subject.slack(sample.index, sums))

        return Hypothesis(finding, predict, rivals, lambda index: subject.values_of(index, total + extra(index)))

    def times(count: float) -> Callable[[Index, Array], Array]:
        return lambda _, channel: count * bias[channel]

    total = sums_of(reference.terms(probe.index)).total
    for count, mistake in ((0, "left out"), (2, "added twice"), (-1, "subtracted")):
        yield adding(causes.bias(mistake, times=count), times(count))
    fitted = np.rint(np.median(1 + probe.error / bias[channels_first(geometry, probe.index)[1]]))
    if 2 < fitted <= subject.term_count + 1:
        yield adding(causes.bias(f"added {fitted:.0f} times", times=int(fitted)), times(fitted), 16 * fitted)
    per_group, size = geometry.out_channels // geometry.groups, len(bias)
    misread: dict[str, Callable[[Index, Array], Array]] = {
        "the first channel's everywhere": lambda _, channel: bias[0 * channel],
        "indexed within the group": lambda _, channel: bias[channel % per_group],
        "the next channel's": lambda _, channel: bias[(channel + 1) % size],
        "the previous channel's": lambda _, channel: bias[channel - 1],
        "indexed by flat offset": lambda index, _: bias[np.ravel_multi_index(index, subject.shape) % size],
    }
    for mistake, used in misread.items():
        yield adding(causes.bias(mistake), used, len(misread))


def divisor_mistakes(failure: Failure, subject: SumSubject) -> Iterator[Hypothesis]:
    reference = subject.reference
    if not isinstance(reference, PoolReference):
        return
    count, probe = math.prod(axis.taps for axis in reference.geometry.axes), failure.probe

    def dividing(counting: str, divisor: Callable[[Index], Any], rivals: float = 1) -> Hypothesis:
        def predict(sample: Sample) -> Band:
            due = reference.divisor_at(sample.index)
            factor = (1 if due is None else due) / divisor(sample.index)
            return sample.band.scaled(factor)

        return Hypothesis(
            wrong("divisor", f"The output matches sums divided by {counting}.", counted=counting), predict, rivals
        )

    average = replace(reference, kind="avg")
    real, padded = (replace(average, count_include_pad=include).divisor_at for include in (False, True))
    yield dividing(f"the whole window, {counted(count, 'cell')}, even where it reaches past x", lambda _: float(count))
    yield dividing("the cells of x alone, as with count_include_pad=False", real)
    yield dividing("the cells of x and of the padding, as with count_include_pad=True", padded)
    if reference.kind == "avg":
        yield dividing("1: they are never divided", lambda _: 1)
        spans = math.prod(axis.span for axis in reference.geometry.axes)
        yield dividing(f"the window's whole span, {counted(spans, 'cell')}, gaps included", lambda _: float(spans))
        for step in (-1, 1):
            yield dividing(f"one cell {'more' if step > 0 else 'fewer'} than is due", _offset(reference, step), 4)
        fitted = np.rint(np.median(sums_of(reference.terms(probe.index)).total / probe.actual))
        if 1 < fitted < 4 * spans:
            yield dividing(f"{fitted:.0f} everywhere", lambda _: fitted, 64 * fitted)


def other_pooling(failure: Failure, subject: SumSubject | PoolSelection) -> Iterator[Hypothesis]:
    reference = subject.reference
    if not isinstance(reference, PoolReference):
        return
    selections = PoolSelection(subject.shape, subject.arithmetic, reference)
    for kind in ("max", "min", "absmax", "avg", "sum"):
        finding = wrong(
            "parameter", f"The output matches kind={kind!r}, not {reference.kind!r}.", parameter="kind", value=kind
        )
        if kind in ("max", "min", "absmax") and kind != reference.kind:
            yield WindowMistakes(failure, selections).with_reference(finding, kind=kind)
        elif kind != reference.kind and reference.x.dtype not in INTEGERS:
            sums = SumSubject(subject.shape, subject.arithmetic, reference, subject.arithmetic.storage)
            yield WindowMistakes(failure, sums).with_reference(finding, kind=kind)
    if reference.kind == "absmax":
        message = "The output matches the signed value of the largest magnitude; absmax gives the magnitude."
        yield Hypothesis(wrong("other_function", message), lambda sample: _signed_absmax(reference, sample))
    elif reference.kind in ("max", "min"):
        pick = np.maximum if reference.kind == "max" else np.minimum
        message = f"The output matches a running {reference.kind} that starts at 0, not at the first cell."
        yield Hypothesis(wrong("other_function", message), lambda sample: Band.exactly(pick(sample.expected, 0)))


def _signed_absmax(reference: PoolReference, sample: Sample) -> Band:
    cells = replace(reference, kind="sum").terms(sample.index).reshape(len(sample.actual), -1)
    negative = (cells == -sample.expected[:, None]).any(axis=1) & (sample.actual < 0)
    return Band.exactly(np.where(negative, -sample.expected, sample.expected))


def _offset(reference: PoolReference, step: int) -> Callable[[Index], Array]:
    return lambda index: np.add(np.asarray(reference.divisor_at(index)), step)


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
