"""Finds results that hold something more than their own terms: an earlier result, or what the output held."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Finding

from ..arrays.quantiles import median
from ..arrays.tiling import Index, widen
from ..compare.findings import counted, wrong
from ..compare.sample import Sample
from ..families.selection import Selection
from ..numerics.interval import Interval
from .failure import Failure, Hypothesis

_DISTANCES = (1, 2, 4, 8, 16, 32, 64, 128, 256)  # from one result to the next that the same accumulator gives


def accumulators(failure: Failure) -> Iterator[Hypothesis]:
    if not failure.widespread or isinstance(failure.expectation, Selection):
        return
    shape, names = failure.actual.shape, failure.signature.axis_names
    places: list[tuple[int | None, int]] = [(None, 1)] if len(shape) > 1 else []
    places[:0] = [(axis, step) for axis, size in enumerate(shape) for step in _DISTANCES if step < size]
    for axis, step in places:
        where = "in memory" if axis is None else f"along {names[axis]}"
        message = (
            f"An accumulator is never reset: each result includes the one {counted(step, 'place')} earlier {where}."
        )
        finding = wrong("accumulator", message, axis=axis, distance=step)
        yield _adding(finding, partial(_earlier, failure.actual, axis, step), len(places))
    probe = failure.sample.mismatches(16)
    if len(probe.actual) >= 4 and math.isfinite(offset := median(probe.error)):
        shown = f"{offset:.3g}"
        message = f"Every result is off by {shown}, as if added to an output or an accumulator that held that value."
        yield _adding(wrong("accumulator", message, offset=offset), lambda _: offset, 2.0**16)._replace(
            closely_only=True
        )


def _earlier(actual: Array, axis: int | None, step: int, index: Index) -> Array:
    offsets = np.ravel_multi_index(index, actual.shape)
    at, stride = (offsets, 1) if axis is None else (index[axis], math.prod(actual.shape[axis + 1 :]))
    return np.where(at >= step, widen(actual.flat[np.maximum(offsets - step * stride, 0)]), 0)


def _adding(finding: Finding, added: Callable[[Index], Array | float], rivals: float) -> Hypothesis:
    def predict(sample: Sample) -> Interval:
        more = added(sample.index)
        # Each of the kernel's own roundings may now be of the larger sum.
        rounding = 4 * sample.output.ulp(np.abs(sample.expected) + np.abs(more))
        return Interval.around(sample.expected + more, 2 * sample.width + rounding)

    return Hypothesis(finding, predict, rivals, lambda sample: sample.expected + added(sample.index))
