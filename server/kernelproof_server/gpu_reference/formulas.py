"""Traces a family's rules into the formula that scan.cu applies to each element.

Its operands are the output; then the reference's value, or a sum's total, norm and divisor; then the bias; then the
inputs of the expression. Those that the problem does not have are left out.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernelproof._dtypes import DType
from kernelproof._expression import Node

from ..compare.scan import Tolerance, classic_ratio, limits
from ..families.expectation import Expectation
from ..families.map import MapExpectation
from ..families.selection import Selection
from ..families.sum import SumExpectation
from ..numerics.arithmetic import Arithmetic
from ..numerics.everywhere import Test
from ..numerics.formats import Format
from ..numerics.interval import Interval, bound_ratio, unlimited
from ..numerics.sums import Sums
from .estimates import Estimated, Floor
from .launches import NeedsCpu
from .symbols import Symbol, Tracer
from .tape import Formula

_ONE_ELEMENT = (np.zeros(1, np.intp),)


@dataclass(frozen=True, eq=False)
class _Input:
    dtype: DType
    value: Symbol

    def __getitem__(self, where: object) -> Symbol:
        return self.value.copy()


@dataclass(frozen=True, eq=False)
class _SumReference:
    term_count: int
    products: bool
    divisor: Symbol | None
    bias: Symbol | None

    def divisor_at(self, where: object) -> Symbol | None:
        return None if self.divisor is None else self.divisor.copy()

    def bias_at(self, where: object) -> Symbol | None:
        return None if self.bias is None else self.bias.copy()


class _Map(NamedTuple):
    """Holds all that a map's formula depends on, so that it is traced once for many calls."""

    tree: Node
    dtypes: tuple[DType, ...]
    data: Format

    def interval(self, tracer: Any, arithmetic: Arithmetic) -> Interval:
        inputs = _inputs(tracer, self.dtypes)
        return MapExpectation((1,), arithmetic, self.tree, inputs, self.data).interval(_ONE_ELEMENT)


class _Sum(NamedTuple):
    term_count: int
    products: bool
    has_divisor: bool
    has_bias: bool
    data: Format
    epilogue: Node | None
    extras: tuple[DType, ...]
    integers: bool
    exact_in_tf32: bool
    stored_terms: bool

    def interval(self, tracer: Any, arithmetic: Arithmetic) -> Interval:
        sums = Sums(tracer.operand(), tracer.operand())
        divisor, bias = (tracer.operand() if present else None for present in (self.has_divisor, self.has_bias))
        reference: Any = _SumReference(self.term_count, self.products, divisor, bias)
        extras = _inputs(tracer, self.extras)
        one = SumExpectation(
            (1,),
            arithmetic,
            reference,
            self.data,
            self.epilogue,
            extras,
            self.integers,
            self.exact_in_tf32,
            self.stored_terms,
        )
        return arithmetic.as_output(one.finish(_ONE_ELEMENT, sums.total, one.slack(_ONE_ELEMENT, sums)))


class _Selection(NamedTuple):
    def interval(self, tracer: Any, arithmetic: Arithmetic) -> Interval:
        return arithmetic.as_output(Interval.exactly(tracer.operand()))


def formula_for(expectation: Expectation, tolerance: Tolerance | None, dtype: DType) -> Formula:
    """Returns the traced formula of an expectation. `dtype` is the output dtype that is due."""
    family: Any = _family(expectation)
    return _traced(family, expectation.arithmetic, tolerance, dtype)


def _family(given: Expectation) -> _Map | _Sum | _Selection | Floor:
    if isinstance(given, MapExpectation):
        return _Map(given.tree, tuple(tensor.dtype for tensor in given.inputs), given.data)
    if isinstance(given, SumExpectation):
        terms, extras = given.reference, tuple(extra.dtype for extra in given.extras)
        of_terms = terms.term_count, terms.products, terms.has_divisor, terms.has_bias
        return _Sum(
            *of_terms, given.data, given.epilogue, extras, given.integers, given.exact_in_tf32, given.stored_terms
        )
    if isinstance(given, Selection):
        return _Selection()
    if isinstance(given, Estimated):
        return given.floor
    raise NeedsCpu


def formula_of_test(holds: Test) -> Formula:
    tracer = Tracer()
    value: Any = tracer.operand()
    return tracer.formula({"holds": holds(value)})


@functools.lru_cache(maxsize=256)
def _traced(
    family: _Map | _Sum | _Selection | Floor, arithmetic: Arithmetic, tolerance: Tolerance | None, dtype: DType
) -> Formula:
    tracer: Any = Tracer()
    actual, output = tracer.operand(), arithmetic.output
    if isinstance(family, Floor):
        interval, margin = family.judged(tracer, actual, arithmetic)
    else:
        interval, margin = family.interval(tracer, arithmetic), None
    forked = interval.forks.offsets >= 0 if interval.forks and tolerance is None else np.False_
    interval = interval._replace(forks=None).map(tracer.lift)  # The other paths are left to the CPU.
    zero_passes: Any = np.False_
    if tolerance is None:
        ratio = bound_ratio(interval, actual, output)
    else:
        ratio = classic_ratio(interval, actual, actual - interval.value, tolerance, output)
        zero_passes = tolerance.admits_zero(interval.value)
    results = {
        "expected": interval.value,
        "ratio": ratio,
        "ulp": output.ulp(interval.value),
        "zero_passes": zero_passes,
        "bound": limits(interval, actual, actual - interval.value, output, tolerance, dtype),
        "unlimited": unlimited(interval, output) if tolerance is None and not interval.exact else np.False_,
        "undecided": forked & (ratio > 1),
        "excess": np.False_,
    }
    if margin and tolerance is None:
        doubtful = np.abs(actual - interval.value) > results["bound"] - margin.untrusted
        undecided = doubtful | ~np.isfinite(margin.untrusted)
        results |= {"undecided": undecided, "excess": margin.excess, "zero_passes": margin.zero_passes}
    formula: Formula = tracer.formula(results)
    return formula


def _inputs(tracer: Tracer, dtypes: tuple[DType, ...]) -> tuple[Any, ...]:
    return tuple(_Input(dtype, tracer.operand()) for dtype in dtypes)
