"""Holds the evidence about a failing output, and tests each supposed mistake against it."""

import math
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Finding
from kernelproof._signature import Signature

from ..arrays.picking import spread
from ..arrays.quantiles import median, quantile
from ..arrays.tiling import widen
from ..backend import Inputs
from ..cancellation import checkpoint
from ..compare.ratio_codes import AT_BOUND
from ..compare.sample import COSTLY_SUM, Sample
from ..compare.scan import Scan
from ..families.expectation import Expectation
from ..families.sum import SumExpectation
from ..numerics.formats import is_float
from ..numerics.interval import Interval
from ..numerics.sums import LONG_SUM

if TYPE_CHECKING:
    from .precisions.precision import Precision
    from .rules import Rules

_MOST_TERMS = 1 << 22  # that one hypothesis reads, unless a single element has more
_LARGER_SAMPLE = 4096
_LEAST_BITS, _PARTIAL_BITS, _CONCLUSIVE_BITS = 2, 24, 200  # of evidence: for a fit, for one in part, to stop searching


class Hypothesis(NamedTuple):
    """Supposes one mistake, and predicts the sample that a kernel with it would give."""

    finding: Finding
    predict: Callable[[Sample], Interval]
    rivals: float = 1  # it was picked from this many to fit the output, and needs that much more evidence
    quick: Callable[[Sample], Array] | None = None  # the predicted values alone, where that is cheaper
    terms: int = 0  # that it reads for each element
    closely_only: bool = False  # It was fitted, so it could roughly match many other causes.


class Budget:
    """Counts the terms that a diagnosis may still read: a tenth of a second's worth, plus the inputs' size.

    Only long sums can use it up. It counts terms and not time, so that a report does not depend on the machine.
    """

    def __init__(self, inputs: Inputs) -> None:
        self._left = (1 << 24) + sum(tensor.size for tensor in inputs if tensor is not None)

    def spend(self, terms: int) -> bool:
        affordable = terms <= self._left
        self._left -= affordable * terms
        return affordable


@dataclass(frozen=True, eq=False)
class Failure:
    rules: "Rules"
    allow: tuple[str, ...]
    actual: Array
    expectation: Expectation
    scan: Scan
    sample: Sample
    budget: Budget

    @property
    def signature(self) -> Signature[Any]:
        return self.rules.signature

    @cached_property
    def precisions(self) -> dict[str, "Precision"]:
        """Returns the search for each kind of cheaper arithmetic. Integers have none."""
        kinds = self.rules.precisions if is_float(self.signature.data_dtype) else ()
        failure = weakref.proxy(self)  # A reference cycle would keep the tensors alive.
        return {precision.kind: precision(failure) for precision in kinds}

    def mismatched(self, where: Any = ...) -> Array:
        return np.asarray(self.scan.codes[where] > AT_BOUND)

    @property
    def probe(self) -> Sample:
        """Returns the few mismatches on which each hypothesis is tried first. Nearly all hypotheses end there."""
        return self.sample.mismatches(min(self._affordable_elements, 3))

    @cached_property
    def larger_sample(self) -> Sample:
        """Returns enough elements to show how errors depend on the inputs, where their terms are few."""
        if self.expectation.term_count > LONG_SUM:
            return self.sample
        return Sample.of_failure(self.expectation, self.actual, self.scan, _LARGER_SAMPLE)

    @cached_property
    def probe_inputs(self) -> list[Array]:
        """Returns the inputs of the expression, or of the epilogue, at the probe."""
        return self.expectation.expression_inputs(self.probe.index)

    @property
    def for_reading_terms(self) -> "Failure":
        """Returns the failure with its sample cut down to the elements whose terms are affordable to read again."""
        if self.expectation.term_count <= LONG_SUM or len(self.sample.bad) <= self._affordable_elements:
            return self
        good = np.flatnonzero(~self.sample.bad)[: self._affordable_elements // 2]
        bad = np.flatnonzero(self.sample.bad)
        return replace(
            self,
            sample=self.sample.take(np.union1d(good, bad[spread(len(bad), self._affordable_elements - len(good))])),
        )

    @property
    def _affordable_elements(self) -> int:
        return max(_MOST_TERMS // max(self.expectation.term_count, 1), 1)

    @cached_property
    def widespread(self) -> bool:
        """Returns whether there are enough mismatches for a mistake that touches all the output, or a whole part."""
        count, zeros = self.scan.stats.mismatches, not self.sample.actual[self.sample.bad].any()
        return count > min(self.actual.size / 1000, 16) and not (self.lone or self.blank or (zeros and count > 8))

    @cached_property
    def displaced(self) -> bool:
        """Returns whether errors are as large as the steps between neighbours, as a wrong address makes them."""
        sample, shape = self.sample, self.actual.shape
        if isinstance(self.expectation, SumExpectation) and self.expectation.extras:
            return True  # An epilogue's extra inputs make steps of their own.
        error = quantile(np.abs(sample.error[sample.bad]), 0.9)
        for axis in (axis for axis, size in enumerate(shape) if size > 1):
            beside = (*sample.index[:axis], sample.index[axis] - 1, *sample.index[axis + 1 :])
            if not error < median(np.abs(widen(self.actual[beside]) - sample.actual)) / 4 / self.rules.strides[axis]:
                return True
        return self.actual.size < 16

    @property
    def lone(self) -> bool:
        """Returns whether so few elements are wrong that only a mistake at a corner or on one input can be why."""
        return self.scan.stats.mismatches <= min(self.actual.size // 64, 3)

    @cached_property
    def blank(self) -> bool:
        """Returns whether the mismatches are all zero or all NaN, where many different values are due."""
        values = self.sample.actual[self.sample.bad]
        return not self.sample.few_distinct and bool(np.isnan(values).all() or not values.any())

    def first_fit(self, hypotheses: Iterable[Hypothesis]) -> list[Finding]:
        """Returns each kind's first hypothesis that reproduces the sample, or else one that reproduces a part."""
        whole: dict[str, Finding] = {}
        partial: list[Finding] = []
        for hypothesis in hypotheses:
            finding = hypothesis.finding
            if finding.kind in whole or not self._survives_probe(hypothesis):
                continue
            sample = (self.for_reading_terms if hypothesis.terms else self).sample
            interval = hypothesis.predict(sample)
            hits, bad = sample.hits(interval), sample.bad
            evidence = sample.evidence(hits, interval)
            bits = evidence.sum() - math.log2(hypothesis.rivals)
            if hits[bad].mean() < 0.97 or bits < _LEAST_BITS:
                continue
            strict = sample.hits(interval, strictly=True)
            if hypothesis.closely_only and not strict.all():
                continue
            if hits.mean() >= 0.99 and sample.no_worse(interval.value):
                closely = strict.mean() > 0.8
                whole[finding.kind] = (
                    finding if closely else replace(finding, details=finding.details | {"roughly": True})
                )
                if closely and bits > _CONCLUSIVE_BITS and finding.kind != "divisor":
                    break  # Nothing else will fit as well, though a divisor may also be a common factor.
            elif bits >= _PARTIAL_BITS and median(evidence) >= 3 and len(np.unique(sample.actual[bad])) >= 4:
                message = f"In part of the output only: {finding.message[0].lower()}{finding.message[1:]}"
                partial.append(replace(finding, message=message, details=finding.details | {"partial": True}))
        return list(whole.values()) or partial[:1]

    def _survives_probe(self, hypothesis: Hypothesis) -> bool:
        checkpoint()
        probe = self.probe
        if not self.budget.spend(len(probe.actual) * hypothesis.terms):
            return False
        values = hypothesis.predict(probe).value if hypothesis.quick is None else hypothesis.quick(probe)
        if not probe.fits(values):
            return False
        if hypothesis.quick is None or not COSTLY_SUM <= self.expectation.term_count <= LONG_SUM:
            return True
        others = self.sample.mismatches(7)  # It may have been fitted to the probe, and the whole sample is costly.
        return bool(others.near(hypothesis.quick(others)).mean() > 0.7)
