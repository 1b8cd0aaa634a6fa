"""Builds the hypotheses that suit any op whose elements have terms: other terms, another bias or another divisor."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Finding

from ..arrays.quantiles import median
from ..arrays.tiling import Index
from ..compare import causes
from ..compare.findings import wrong
from ..compare.sample import Sample
from ..families.selection import TermSelection
from ..families.sum import SumExpectation
from ..families.terms import ReadTerms
from ..numerics.interval import Interval
from .failure import Failure, Hypothesis

OfTerms = SumExpectation | TermSelection


def with_terms(expectation: OfTerms, finding: Finding, read: ReadTerms, rivals: float = 1) -> Hypothesis:
    """Supposes that the kernel has read other terms."""
    return Hypothesis(
        finding,
        lambda sample: expectation.interval_of_terms(sample.index, read),
        rivals,
        lambda sample: expectation.values_of_terms(sample.index, read),
        expectation.term_count,
    )


def with_reference(expectation: OfTerms, finding: Finding, **changes: Any) -> Hypothesis:
    """Supposes that the kernel has computed the same op with other parameters or inputs."""
    reference: Any = expectation.reference.changed(**changes)
    return with_terms(replace(expectation, reference=reference), finding, reference.terms)


def with_bias(
    expectation: SumExpectation, finding: Finding, used: Callable[[Index], Array], rivals: float = 1
) -> Hypothesis:
    """Supposes that the kernel has added `used` in place of the bias."""

    def totals(sample: Sample) -> Array:
        due = expectation.reference.bias_at(sample.index)
        return np.asarray(sample.sums(expectation).total + (used(sample.index) - (0 if due is None else due)))

    def predict(sample: Sample) -> Interval:
        return expectation.finish(
            sample.index, totals(sample), expectation.slack(sample.index, sample.sums(expectation))
        )

    return Hypothesis(finding, predict, rivals, lambda sample: expectation.values_of(sample.index, totals(sample)))


def with_divisor(
    expectation: SumExpectation, counted: str, used: Callable[[Index], Any], rivals: float = 1
) -> Hypothesis:
    """Supposes that the kernel has divided each sum by `used`, which `counted` puts into words."""

    def predict(sample: Sample) -> Interval:
        due = expectation.reference.divisor_at(sample.index)
        return sample.interval.scaled((1 if due is None else due) / used(sample.index))

    return Hypothesis(
        wrong("divisor", f"The output matches sums divided by {counted}.", counted=counted), predict, rivals
    )


def bias_multiples(failure: Failure, expectation: SumExpectation) -> Iterator[Hypothesis]:
    """Yields the bias left out, subtracted, or added more than once."""
    if (bias := expectation.reference.bias_at(failure.probe.index)) is None:
        return

    def times(count: float) -> Callable[[Index], Array]:
        return lambda index: count * np.asarray(expectation.reference.bias_at(index))

    for count, mistake in ((0, "left out"), (2, "added twice"), (-1, "subtracted")):
        yield with_bias(expectation, causes.bias(mistake, times=count), times(count))
    fitted = np.rint(median(1 + failure.probe.error / bias))
    if 2 < fitted <= expectation.term_count + 1:
        finding = causes.bias(f"added {fitted:.0f} times", times=int(fitted))
        yield with_bias(expectation, finding, times(fitted), 16 * fitted)
