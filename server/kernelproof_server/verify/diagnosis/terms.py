"""Mistakes in what is done with a window's terms: the wrong bias, divisor or kind of pooling."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from kernelproof._dtypes import INTEGERS, Array
from kernelproof._report import Finding

from ...reference.conv import ConvReference
from ...reference.pool import PoolReference
from ...reference.tiling import Index, widen
from ...reference.windows import channels_first
from .. import causes
from ..band import Band
from ..findings import counted, wrong
from ..quantiles import median
from ..sample import Sample
from ..subject import PoolSelection
from ..sums import SumSubject
from .failure import Failure, Hypothesis
from .windows import WindowMistakes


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
            sums, more = sample.sums(subject), extra(sample.index)
            return subject.finish(sample.index, sums.total + more, subject.slack(sample.index, sums))

        def quick(sample: Sample) -> Array:
            return subject.values_of(sample.index, sample.sums(subject).total + extra(sample.index))

        return Hypothesis(finding, predict, rivals, quick)

    def times(count: float) -> Callable[[Index, Array], Array]:
        return lambda _, channel: count * bias[channel]

    for count, mistake in ((0, "left out"), (2, "added twice"), (-1, "subtracted")):
        yield adding(causes.bias(mistake, times=count), times(count))
    fitted = np.rint(median(1 + probe.error / bias[channels_first(geometry, probe.index)[1]]))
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

    totals = probe.sums(subject).total
    if not probe.fits(totals / np.fmax(np.rint(totals / probe.actual), 1)):
        return  # no whole number divides them so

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
        fitted = np.rint(median(totals / probe.actual))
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
    if reference.kind == "absmax" and not reference.is_long:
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
