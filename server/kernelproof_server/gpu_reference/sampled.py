"""Gives a pass under a sampled bound from the GPU, by way of estimates.py. The CPU gives every other verdict."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Element

from ..arrays.picking import same
from ..arrays.tiling import extent, widen
from ..explain.explanation import Explanation
from ..explain.sampled.comparison import SampledComparison
from ..explain.sampled.rules import SampledRules
from ..families.sampled import Sampled, sigmas_for
from ..numerics.arithmetic import Arithmetic
from ..numerics.formats import FLOAT32, format_of
from ..verdict import Judge, Judgement
from .cross_check import disagreement
from .estimates import Estimated, Estimator, Floor
from .formulas import formula_for
from .launches import NeedsCpu
from .readings import Readings, Reported, blind_offsets
from .reference import GpuReference
from .scan import scan

_SAME = 1 / 64  # Two float64 references differ by far less than this share of the bound on float32 arithmetic.


class SampledReference(GpuReference):
    @abstractmethod
    def estimator(self) -> Estimator: ...

    def confirms(self, expectation: Estimated, values: Array, worst: Element) -> bool:
        """Returns whether the CPU agrees with a pass, for an op whose estimate needs more than its values checked."""
        return True

    def expect(self, arithmetic: Arithmetic) -> Estimated:
        rules = cast(SampledRules, self.rules)
        floor = Floor(self.estimator(), rules.roundings, sigmas_for(rules.signature.outputs[0].size))
        return Estimated(rules.shape, arithmetic, floor, rules.formula())


def sampled_pass(reference: SampledReference, values: Any, judge: Judge) -> Judgement:
    """Raises NeedsCpu unless the output clearly passes."""
    expectation, due = reference.expect(judge.arithmetic(values)), judge.rules.signature.outputs[0].dtype
    if not expectation.arithmetic.output.holds(format_of(due)):
        raise NeedsCpu
    checks = _Checks(expectation, values, judge)
    readings = scan(reference, formula_for(expectation, judge.tolerance, due), values, meanwhile=checks.make)
    tally, worst = readings.tally, readings.worst_elements()
    if tally.mismatches or tally.undecided or tally.excess > 0 or not (tally.zeros_fail or judge.tolerance):
        raise NeedsCpu
    if not checks.pass_with(readings) or not (judge.tolerance or reference.confirms(expectation, values, worst[0])):
        raise NeedsCpu
    found = readings.scan(worst, judge.rules.signature.axis_names, signed_zeros=False)
    return replace(judge.conclude(Explanation([], [], [], found, expectation)), reference="gpu")


def compare_in_full(sampled: Sampled, expected: Array) -> None:
    """Raises unless the GPU's values are the CPU's, to within a sigma of the arithmetic or a float32 that holds one."""
    value, sigma = widen(sampled.value), widen(sampled.sigma)
    room = sigma * (1 if sampled.roundings.compute == FLOAT32 else sampled.sigmas) + FLOAT32.ulp(value)
    if (differing := np.argwhere(~_alike(expected, value, room) & np.isfinite(sigma))).size:
        at = tuple(differing[0].tolist())
        raise disagreement(f"at {list(at)} the GPU's gives {float(expected[at])!r}, and the CPU's {float(value[at])!r}")


@dataclass(eq=False)
class _Checks:
    """Holds the CPU's part in a pass, which it works out while the GPU scans."""

    expectation: Estimated
    values: Array
    judge: Judge
    _exact: Array = field(init=False)
    _is_cast: bool = field(init=False)

    def make(self) -> None:
        expectation = self.expectation
        index = np.unravel_index(blind_offsets(self.values.size)[-1], expectation.shape)
        formula = expectation.formula.within(tuple(slice(at, at + 1) for at in map(int, index)))
        self._exact = formula.exact(expectation.floor.roundings)
        self._is_cast = not self.judge.tolerance and _follows_a_cast(expectation, self.values, self.judge)

    def pass_with(self, readings: Readings) -> bool:
        element = Reported(*readings.blind[-1])
        is_loose = self.judge.tolerance is None and self.expectation.floor.roundings.compute == FLOAT32
        room = element.bound * (_SAME if is_loose else 1)
        return bool(_alike(element.expected, self._exact, room).all()) and not self._is_cast


def _follows_a_cast(expectation: Estimated, values: Array, judge: Judge) -> bool:
    """Makes the one test of a sampled bound that an output within it can fail, on the box where the CPU makes it."""
    roundings = expectation.floor.roundings
    if roundings.operands is not None:
        return False
    box = expectation.formula.near((0,) * len(expectation.shape))
    formula, shape = expectation.formula.within(box), extent(box)
    part = Sampled(shape, expectation.arithmetic, formula, roundings, formula.exact(roundings), np.zeros(shape), 1.0)
    comparison = SampledComparison(cast(SampledRules, judge.rules), (), None, values[box])
    return comparison.replayed_cast(part, tuple(slice(0, size) for size in shape)) is not None


def _alike(one: Any, other: Array, room: Any) -> Array:
    return np.asarray(same(one, other) | (np.abs(one - other) <= room))
