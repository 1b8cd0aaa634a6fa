"""Finds what the mismatches have in common: a value or a range of an input, of an argument, or of the result."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._expression import Apply, Input, Node, to_text, walk
from kernelproof._report import Finding

from ..arrays.quantiles import distinct, median, quantile
from ..arrays.tiling import split, widen
from ..compare.findings import wrong
from ..compare.sample import Sample
from ..families.map import MapExpectation
from ..numerics.formats import format_of
from ..numerics.functions import evaluate
from .failure import Failure

_MOST_CALLS = 8
_LARGEST_SHARE = 0.9  # of the output: a range that holds more says little
# Evidence is counted in bits. An edge that is fitted to the mismatches costs as much as a finding needs.
_LEAST_BITS, _BITS_PER_EDGE = 7, 8
_LARGE = 4.0  # No sensible formula overflows on smaller inputs.

_SPECIAL: dict[str, Callable[[Array], Array]] = {
    "0": lambda values: values == 0,
    "NaN": np.isnan,
    "infinite": np.isinf,
    "negative": lambda values: values < 0,
    "positive": lambda values: values > 0,
}


class Quantity(NamedTuple):
    name: str
    values: Array  # at the sampled elements
    node: Node | None = None  # It gives the values of all elements, where that is cheap.
    is_result: bool = False


class Shared(NamedTuple):
    """Describes a set of one quantity's values that holds every mismatch."""

    quantity: Quantity
    words: str
    details: dict[str, Any]
    inside: Array  # marks the sampled elements
    bits: float

    @property
    def where(self) -> str:
        return f"where {self.words}"


@dataclass(frozen=True, eq=False)
class InputRange:
    failure: Failure
    largest_only: bool = False  # Only the largest quarter of the errors count, since errors may grow gradually.

    @cached_property
    def shared(self) -> Shared | None:
        """Returns the set that is least likely to hold all the mismatches by chance, if it is unlikely enough."""
        if not self._sample.bad.any():
            return None
        sets = [each for one in self._quantities for each in self._sets(one) if each.bits >= _LEAST_BITS]
        # The plainer sets come first, and one that is nearly as good is preferred.
        best = max((each.bits for each in sets), default=0)
        return next((each for each in sets if each.bits >= 0.85 * best), None)

    def finding(self) -> Finding | None:
        """Reports the set if its errors stand out. Even noise, too, fails only where the bound is tight."""
        if (shared := self.shared) is None or not self._stand_out(shared):
            most = 2 * self.failure.scan.stats.mismatches > self.failure.actual.size
            again = most and not self.largest_only and isinstance(self.failure.expectation, MapExpectation)
            return replace(self, largest_only=True).finding() if again else None
        if not self.largest_only and (overflow := self.overflow(self._sample.bad & self._gross)):
            return overflow
        sample, count = self._sample, self.failure.scan.stats.mismatches
        worst = self.failure.scan.worst[0]
        subject = "The one mismatch lies" if count == 1 else f"The {count:,} mismatches lie"
        if self.largest_only:
            subject = f"Of {count:,} mismatches, those with the largest errors lie"
        elif np.count_nonzero(sample.bad) < count:
            subject = f"Of {count:,} mismatches, the {np.count_nonzero(sample.bad)} that were examined lie"
        message = f"{subject} {shared.where}. The worst is {worst.actual:.6g}, where {worst.expected:.6g} is due."
        return wrong("input_range", message, input=shared.quantity.name, **shared.details)

    def non_finite(self) -> Finding | None:
        """Finds that the results turn NaN or infinite where a quantity is large."""
        return self.overflow(self._sample.bad & ~np.isfinite(self._sample.actual))

    def overflow(self, lost: Array) -> Finding | None:
        sample = self._sample
        finite_too = bool(np.isfinite(sample.actual[lost]).any())
        for name, values, node, _ in self._quantities if lost.any() else ():
            if node is None or not (np.abs(values[lost]) >= _LARGE).all() or not np.isfinite(values[lost]).any():
                continue
            ends = self._ends(node, finite_too)
            beyond = ((values >= ends.least_positive) | (values <= ends.greatest_negative)) & np.isfinite(values)
            if np.count_nonzero(beyond & ~sample.bad) > 0.1 * np.count_nonzero(beyond & sample.typical):
                continue
            if finite_too and not self._starts_at_an_overflow(values, ends):
                continue
            starts = [edge for edge in (ends.least_positive, ends.greatest_negative) if math.isfinite(edge)]
            edges = " and for ".join(f"{name} {'>=' if edge > 0 else '<='} {edge:.6g}" for edge in starts)
            message = f"An intermediate value overflows for {edges}, giving results like {sample.actual[lost][0]:.6g}."
            return wrong("overflow", message, input=name, starts_at=starts)
        return None

    def special_input(self) -> str | None:
        """Says which input is infinite at every mismatch, if one is."""
        return next((each.name for each in self._inputs if np.isinf(each.values[self._sample.bad]).all()), None)

    @cached_property
    def _sample(self) -> Sample:
        sample = self.failure.larger_sample
        if not self.largest_only:
            return sample
        errors = np.nan_to_num(np.abs(sample.error), nan=np.inf)
        return replace(sample, bad=sample.bad & (errors >= quantile(errors[sample.bad], 0.75)))

    @property
    def _gross(self) -> Array:
        return np.asarray(~(np.abs(self._sample.error) <= np.abs(self._sample.expected) / 4))

    @cached_property
    def _inputs(self) -> list[Quantity]:
        failure, index = self.failure, self._sample.index
        expectation = failure.expectation
        if expectation.expression is None:
            return []
        exhaustive = isinstance(expectation, MapExpectation)
        return [
            Quantity(expectation.input_names[slot], values, Input(slot) if exhaustive else None)
            for slot, values in enumerate(expectation.expression_inputs(index))
        ]

    @cached_property
    def _quantities(self) -> list[Quantity]:
        expectation, inputs = self.failure.expectation, [each.values for each in self._inputs]
        steps = walk(expectation.expression) if expectation.expression else ()
        calls = [node for node in steps if isinstance(node, Apply) and len(node.arguments) == 1][:_MOST_CALLS]
        arguments = [
            Quantity(
                to_text(node, expectation.input_names),
                np.broadcast_to(evaluate(node, inputs), self._sample.bad.shape),
                node if isinstance(expectation, MapExpectation) else None,
            )
            for node in dict.fromkeys(call.arguments[0] for call in calls)
            if isinstance(node, Apply)
        ]
        result = Quantity(self.failure.rules.result_name, self._sample.expected, is_result=True)
        return [*self._inputs, *arguments, result]

    def _sets(self, quantity: Quantity) -> Iterator[Shared]:
        name, values, bad = quantity.name, quantity.values, self._sample.bad
        count, different = int(np.count_nonzero(bad)), distinct(values[bad])

        def offer(words: str, details: dict[str, Any], inside: Array, draws: float, edges: int) -> Iterator[Shared]:
            if inside[bad].all() and (share := self._share(inside)) <= _LARGEST_SHARE:
                bits = -draws * math.log2(share) - _BITS_PER_EDGE * edges
                yield Shared(quantity, words, details, inside, bits)

        for words, test in _SPECIAL.items():
            names = [each.name for each in self._inputs if test(each.values[bad]).all()] if words == "0" else []
            both = " and ".join(f"{each} is {words}" for each in (names if name in names else [name]))
            yield from offer(both, {"value": words}, test(values), count, 0)
        if different == 1:
            value = float(values[bad][0])
            yield from offer(f"{name} is {value:.9g}", {"value": value}, values == value, count - 1, 1)
        if different < 3 or np.isnan(values[bad]).any():
            return
        for size, label in ((np.abs(values), _magnitude(name)), (values, name)):
            low, high = float(size[bad].min()), float(size[bad].max())
            for ends in ((low, math.inf), (-math.inf, high), (low, high)):
                inside = (size >= ends[0]) & (size <= ends[1])
                details = {"range": ends, "magnitude": size is not values}
                edges = 1 + all(map(math.isfinite, ends))
                yield from offer(_in_words(label, *ends), details, inside, different, edges)

    def _share(self, inside: Array) -> float:
        """Returns the share of the output in a set. A sample may have missed a rare one, so one more is counted."""
        sample = self._sample
        partial = np.count_nonzero(sample.typical) < self.failure.actual.size
        typical = sample.typical & (sample.bad | np.isfinite(sample.expected))  # No error shows in a NaN.
        return float((np.count_nonzero(inside & typical) + partial) / (np.count_nonzero(typical) + partial))

    def _stand_out(self, shared: Shared) -> bool:
        """Returns whether errors like the mismatches' would have failed outside the set too, in size and as shares."""
        sample = self._sample
        outside = sample.typical & ~shared.inside & np.isfinite(sample.width)
        if not outside.any():
            return False
        size = np.abs(sample.expected)
        errors = np.nan_to_num(np.abs(sample.error), nan=np.inf)
        usual = np.fmax(sample.width, np.abs(sample.error))
        shares, allowed = (np.nan_to_num(each / size, nan=np.inf) for each in (errors, usual))
        level = 0.9 if self.largest_only else 0.5  # The largest errors are picked to stand above the typical one.
        one_value = distinct(sample.actual[sample.bad]) == 1
        in_size = one_value or median(errors[sample.bad]) > 4 * quantile(usual[outside], level)
        return bool(in_size and median(shares[sample.bad]) > 4 * quantile(allowed[outside], level))

    def _starts_at_an_overflow(self, values: Array, ends: "_Ends") -> bool:
        """Returns whether exp, a square or a cube overflows between the last good value and the first bad one."""
        first_bad = min(ends.least_positive, -ends.greatest_negative)
        sizes = np.abs(values[~self._sample.bad])
        last_good = sizes.max(initial=0, where=sizes < first_bad)
        arithmetic = self.failure.expectation.arithmetic
        for largest in {arithmetic.compute.largest, format_of(self.failure.signature.data_dtype).largest}:
            onsets = math.log(largest), math.log(largest) / 2, largest ** (1 / 2), largest ** (1 / 3)
            if any(0.99 * last_good <= onset <= 1.01 * first_bad for onset in onsets):
                return True
        return False

    def _ends(self, node: Node, finite_too: bool) -> "_Ends":
        failure, expectation = self.failure, self.failure.expectation
        assert isinstance(expectation, MapExpectation)
        above, below = math.inf, -math.inf
        for box in split(expectation.shape):
            chosen = failure.mismatched(box) & (finite_too | ~np.isfinite(failure.actual[box]))
            values = evaluate(node, [widen(tensor[box][chosen]) for tensor in expectation.inputs])
            above = min(above, values.min(initial=np.inf, where=values > 0))
            below = max(below, values.max(initial=-np.inf, where=values < 0))
        return _Ends(float(above), float(below))


class _Ends(NamedTuple):
    """Holds a quantity's values that are nearest to zero, over all mismatches."""

    least_positive: float
    greatest_negative: float


def _magnitude(name: str) -> str:
    return f"the magnitude of {name}" if name.startswith("the ") else f"|{name}|"


def _in_words(name: str, low: float, high: float) -> str:
    if math.isinf(high):
        return f"{name} is above about {low:.3g}"
    return f"{name} is below about {high:.3g}" if math.isinf(low) else f"{name} is from about {low:.3g} to {high:.3g}"
