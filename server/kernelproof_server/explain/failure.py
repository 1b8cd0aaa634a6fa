"""What the diagnosis has to go on, and the test that every named mistake must pass."""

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


class Hypothesis(NamedTuple):
    finding: Finding
    predict: Callable[[Sample], Interval]
    rivals: float = 1  # it was picked from this many to fit the output, and needs that much more evidence
    quick: Callable[[Sample], Array] | None = None  # the predicted values alone, where that is cheaper
    terms: int = 0  # that it reads for each element


class Budget:
    """The terms that a diagnosis may still read: a tenth of a second's worth, and as many as the inputs hold.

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
        """The search for each kind of cheaper arithmetic. Integers have none."""
        kinds = self.rules.precisions if is_float(self.signature.data_dtype) else ()
        return {
            precision.kind: precision(weakref.proxy(self)) for precision in kinds
        }  # A cycle would hold the tensors.

    def mismatched(self, where: Any = ...) -> Array:
        return np.asarray(self.scan.codes[where] > AT_BOUND)

    @property
    def probe(self) -> Sample:
        """The few mismatches that each hypothesis meets first. Nearly all hypotheses end there."""
        return self.sample.mismatches(min(self._readable, 3))

    @property
    def for_reading_terms(self) -> "Failure":
        """Has no more elements in its sample than are worth reading the terms of again."""
        if self.expectation.term_count <= LONG_SUM or len(self.sample.bad) <= self._readable:
            return self
        good = np.flatnonzero(~self.sample.bad)[: self._readable // 2]
        bad = np.flatnonzero(self.sample.bad)
        return replace(
            self, sample=self.sample.take(np.union1d(good, bad[spread(len(bad), self._readable - len(good))]))
        )

    @property
    def _readable(self) -> int:
        return max(_MOST_TERMS // max(self.expectation.term_count, 1), 1)

    @cached_property
    def widespread(self) -> bool:
        """Whether enough mismatches for a mistake that touches every element, or a whole part of the output."""
        count, zeros = self.scan.stats.mismatches, not self.sample.actual[self.sample.bad].any()
        return count > min(self.actual.size / 1000, 16) and not (self.lone or self.blank or (zeros and count > 8))

    @cached_property
    def displaced(self) -> bool:
        """Whether errors are as large as the steps between neighbours, as reading or writing elsewhere makes them."""
        sample, shape = self.sample, self.actual.shape
        if isinstance(self.expectation, SumExpectation) and self.expectation.extras:
            return True  # they make steps of their own
        error = quantile(np.abs(sample.error[sample.bad]), 0.9)
        for axis in (axis for axis, size in enumerate(shape) if size > 1):
            beside = (*sample.index[:axis], sample.index[axis] - 1, *sample.index[axis + 1 :])
            if not error < median(np.abs(widen(self.actual[beside]) - sample.actual)) / 4 / self.rules.strides[axis]:
                return True
        return self.actual.size < 16

    @property
    def lone(self) -> bool:
        """Whether so few of so many elements are wrong that only a mistake at a corner or on one input can be why."""
        return self.scan.stats.mismatches <= min(self.actual.size // 64, 3)

    @cached_property
    def blank(self) -> bool:
        """Whether the mismatches are all zero or all NaN, where many different values are due."""
        values = self.sample.actual[self.sample.bad]
        return not self.sample.few_distinct and bool(np.isnan(values).all() or not values.any())

    def first_fit(self, hypotheses: Iterable[Hypothesis]) -> list[Finding]:
        """For each kind, the first hypothesis that reproduces the output; failing all, one that does so in part."""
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
            if hits[bad].mean() < 0.97 or bits < 2:
                continue
            if hits.mean() >= 0.99 and sample.no_worse(interval.value):
                closely = sample.hits(interval, strictly=True).mean() > 0.8
                whole[finding.kind] = (
                    finding if closely else replace(finding, details=finding.details | {"roughly": True})
                )
                if closely and bits > 200 and finding.kind != "divisor":
                    break  # nothing else will fit as well; a divisor may also be a common factor
            elif bits >= 24 and median(evidence) >= 3 and len(np.unique(sample.actual[bad])) >= 4:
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
        others = self.sample.mismatches(7)  # it may have been fitted to the probe, and the whole sample is costly
        return bool(others.near(hypothesis.quick(others)).mean() > 0.7)
