"""A Reduce kernel's own mistakes: another divisor, a tail left out, another axis or another kind."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from kernelproof._dtypes import Array

from ...arrays.quantiles import median
from ...arrays.tiling import Box, Index, positions
from ...compare import causes
from ...compare.findings import wrong
from ...explain.dropped import dropped_from_sum, may_lack_terms
from ...explain.failure import Failure, Hypothesis
from ...explain.rearranged import with_scale
from ...explain.terms import OfTerms, with_divisor, with_reference, with_terms
from ...families.selection import TermSelection
from ...families.sum import SumExpectation
from ...numerics.interval import Interval
from ..rows.blocks import padded_lengths, whole_blocks
from .reference import ReduceReference


def sum_mistakes(failure: Failure, expectation: SumExpectation, reference: ReduceReference) -> Iterator[Hypothesis]:
    def of_terms() -> Iterator[Hypothesis]:
        if may_lack_terms(failure):
            yield from dropped_from_sum(failure, expectation)
        yield from _other_axes(expectation, reference)

    if reference.term_count:
        yield from _divisors(failure, expectation, reference)
        yield from with_scale(failure, of_terms())


def extreme_mistakes(failure: Failure, expectation: TermSelection, reference: ReduceReference) -> Iterator[Hypothesis]:
    pick, other = (np.maximum, "min") if reference.largest else (np.minimum, "max")
    message = f"The output matches a running {reference.kind} that starts at 0, or that reads zeros past the end."
    yield Hypothesis(wrong("other_function", message), lambda sample: Interval.exactly(pick(sample.expected, 0)))
    yield with_reference(expectation, causes.parameter("kind", other, reference.kind), kind=other)
    yield from with_scale(failure, _other_axes(expectation, reference))
    count = reference.term_count
    kept = whole_blocks(count)
    for length in kept:
        finding = causes.dropped_terms(f"the last {count - length} of {count} values", start=length, stop=count)
        yield with_terms(expectation, finding, partial(_first_terms, reference, length), len(kept))


def _divisors(failure: Failure, expectation: SumExpectation, reference: ReduceReference) -> Iterator[Hypothesis]:
    count, dividing = reference.term_count, partial(with_divisor, expectation)
    if not reference.has_divisor:
        yield dividing(f"{count}, as for a mean", lambda _: float(count))
        return
    yield dividing("1: they are never divided", lambda _: 1.0)
    for length in padded_lengths(count):
        yield dividing(f"the padded length {length}, not {count}", partial(_constant, length), 4)
    fitted = np.rint(median(failure.probe.sums(expectation).total / failure.probe.actual))
    if 1 < fitted <= reference.x.size:
        likely = fitted == count - 1 or fitted in reference.x.shape
        yield dividing(f"{fitted:.0f}, not {count}", partial(_constant, fitted), 4 if likely else 64 * fitted)


def _other_axes(expectation: OfTerms, reference: ReduceReference) -> Iterator[Hypothesis]:
    """Yields the other single axes that give an output of the same shape."""
    shape = reference.x.shape
    for axis in range(len(shape)) if len(reference.axes) == 1 else ():
        [due] = reference.axes
        if axis != due and shape[:axis] + shape[axis + 1 :] == shape[:due] + shape[due + 1 :]:
            yield with_reference(expectation, causes.parameter("axis", axis, due), axes=(axis,))


def _constant(value: float, _: Index) -> float:
    return float(value)


def _first_terms(reference: ReduceReference, length: int, index: Index, part: Box) -> Array:
    """Reads the terms, with the first in place of those from `length` on."""
    numbers = np.ravel_multi_index([positions(part, axis) for axis in range(len(part))], reference.term_shape)
    first = reference.terms(index, (slice(0, 1),) * len(part))
    return np.where(numbers < length, reference.terms(index, part), first)
