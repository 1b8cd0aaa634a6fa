"""Recognises a gradient whose parts are added to the output in its own 16-bit type, perhaps by atomics.

Libraries do that with each window's part of a data gradient, and each image's part of a weight gradient. Atomics come
in any order, so the errors are judged by their size, and replayed only where they are too few for that.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Finding

from ...arrays.picking import spread
from ...compare.causes import Cause
from ...compare.findings import imprecise
from ...compare.sample import Sample
from ...explain.precisions.half_accumulate import HalfAccumulate
from ...families.sum import SumExpectation
from ...numerics.formats import Format
from .mistakes import sum_of
from .weights import OverPlaces

_MOST_TERMS = 1 << 23  # The sample is cut down to this many terms.
_NOISY_SHARE = 0.1  # A correct float32 sum leaves far fewer results misrounded.
_TREE_DEPTH = 8  # A block of threads may also add up its shares of an image pairwise, in this many steps.
_CEILING = 1.5  # In units, this is five times the deviation of one rounding.
_ROOM = 4  # The bound is this many times the typical noise's ceiling, so that no honest error stands out beneath it.


class HalfParts(HalfAccumulate):
    def resembled(self) -> Cause | None:
        parts, transform = self._added_in_16_bits, self.failure.precisions.get("transform")
        # A transform's noise may be of the same size, but has a pattern, which equal sums cannot show.
        if parts and transform and not self.failure.sample.repeating and transform.resembled():
            return None
        return parts or super().resembled()

    def outweighs(self, mistakes: list[Finding]) -> bool:
        """Equal sums all err alike, and so fit a common factor."""
        by_chance = self.failure.sample.few_distinct and all(each.kind == "scale" for each in mistakes)
        return (by_chance and self._added_in_16_bits is not None) or super().outweighs(mistakes)

    def without_pattern(self) -> Cause | None:
        """Two or three roundings can pass for truncation, or for stochastic rounding."""
        return self._added_in_16_bits

    @cached_property
    def _added_in_16_bits(self) -> Cause | None:
        failure, expectation = self.failure, sum_of(self.failure)
        data, sample = expectation.data, failure.sample
        if data.bits >= 24 or failure.blank or not expectation.term_count:
            return None
        bad = np.flatnonzero(sample.bad)
        sample = sample.take(bad[spread(len(bad), max(_MOST_TERMS // expectation.term_count, 1))])
        noun, parts = _parts(expectation, sample)
        bias, sums = expectation.reference.bias_at(sample.index), sample.sums(expectation)
        roundings = np.maximum(np.count_nonzero(parts, axis=1), _TREE_DEPTH * (noun == "image"))
        size = np.maximum(expectation.magnitude(sample.index, sums), np.linalg.norm(parts, axis=1))
        # Each part is rounded, and so is each partial sum. In any order, that is a random walk.
        ceiling = _CEILING * np.sqrt(roundings) * data.unit * size * (roundings > 1)
        if not (np.abs(sample.error) - sample.width <= np.abs(expectation.slope(sample.index, sums)) * ceiling).all():
            return None
        replays = (expectation.values_of(sample.index, total) for total in _replays(parts, bias, data))
        unexplained = failure.lone and not _is_noisy(failure.sample, data)
        if unexplained and not any((sample.output.round(each) == sample.actual).all() for each in replays):
            return None
        count = max(roundings.max(), min(2 * roundings.max(), parts.shape[1]))  # Others may have more parts.
        message = f"The errors are those of partial sums added in {data.name}, as {noun} by {noun}; float32 is due."
        finding = imprecise("half_accumulate", message, accumulator=data.name)
        return Cause(finding, replace(self.arithmetic, half_accumulate=_ROOM * math.sqrt(count) * data.unit))


def _is_noisy(sample: Sample, data: Format) -> bool:
    """Returns whether many elements err by more than one rounding, as they may within the bound of a long sum."""
    return bool(np.mean((np.abs(sample.error) > data.ulp(sample.expected, 0.55))[sample.typical]) > _NOISY_SHARE)


def _parts(expectation: SumExpectation, sample: Sample) -> tuple[str, Array]:
    """Returns what the parts are, and their exact values as (element, part)."""
    reference, count = expectation.reference, expectation.term_count
    natural = tuple(range(len(reference.term_shape)))
    if isinstance(reference, OverPlaces):
        noun, order, length = "image", natural, count // reference.term_shape[0]
    else:
        noun, order, length = "window", (*natural[1:], 0), reference.term_shape[0]
    running = reference.running_totals(sample.index, order, np.arange(0, count + 1, length))
    return noun, np.diff(running, axis=0).T


def _replays(parts: Array, bias: Array | None, data: Format) -> Iterator[Array]:
    """Yields the totals from either end, with each part rounded or not, and from zero or from the bias."""
    starts = [np.zeros(len(parts)), *([] if bias is None else [bias])]
    for ordered in (parts.T, parts.T[::-1], data.round(parts.T), data.round(parts.T[::-1])):
        for start in starts:
            total = start
            for part in ordered[ordered.any(axis=1)]:
                total = data.round(total + part)
            yield total - start
