"""Lists a quantised kernel's own mistakes: in reading an operand, in applying its scales, and in storing the result."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from kernelproof._dtypes import BYTES, Array
from kernelproof._report import Finding

from ...arrays.tiling import Box, Index
from ...compare import causes
from ...compare.findings import wrong
from ...compare.sample import Sample
from ...explain.failure import Failure, Hypothesis
from ...explain.terms import with_bias, with_terms
from ...families.terms import ReadTerms
from ...numerics.interval import Interval
from .expectation import QuantizedSum
from .misreadings import Misreading, likely_misreadings, other_misreadings
from .operand import Entries, Operand, Reader, decoded

_INT16 = -(2**15), 2**15 - 1


class QuantizationMistakes:
    def __init__(self, failure: Failure) -> None:
        assert isinstance(failure.expectation, QuantizedSum)
        self._failure, self._expectation = failure, failure.expectation
        self._operands, self._cells = failure.expectation.operands, failure.expectation.cells

    def likely(self) -> Iterator[Hypothesis]:
        if self._failure.blank:
            return
        yield from self._of_the_output()
        yield from self._saturating_pairs()
        if self._failure.widespread:
            yield from self._misread(likely_misreadings)
            yield from self._along_the_output()
            yield from self._of_zero_points()

    def others(self) -> Iterator[Hypothesis]:
        """Yields those that go after the op's own. A scaled bias is often so small that it is just left out."""
        if self._failure.widespread:
            yield from self._scaled_bias()
            yield from self._misread(other_misreadings)

    def _misread(self, misreadings: Callable[[Operand], Iterator[Misreading]]) -> Iterator[Hypothesis]:
        """Yields each misreading alone, and then in all the tensors that a kernel is likely to index alike."""
        alike: dict[str, list[Misreading]] = defaultdict(list)
        for misreading in itertools.chain.from_iterable(map(misreadings, self._operands)):
            alike[misreading.words].append(misreading)
            yield self._supposing([misreading])
        scales = {scale.name for operand in self._operands for scale in operand.scales}
        own = [{entries.name for entries in (*operand.scales, *operand.zero_points)} for operand in self._operands]
        for same, names in itertools.product(alike.values(), (scales, *own, {"x", "w"})):
            if len(together := [each for each in same if each.tensor in names]) > 1:
                yield self._supposing(together)

    def _supposing(self, misreadings: list[Misreading]) -> Hypothesis:
        first, names = misreadings[0], " and ".join(each.tensor for each in misreadings)
        finding = wrong(first.kind, f"The output matches {names} {first.words}.", tensor=names)
        read = partial(self._terms, {each.tensor: each.read for each in misreadings})
        return with_terms(self._expectation, finding, read, first.rivals)

    def _terms(self, misread: Mapping[str, Reader], index: Index, part: Box) -> Array:
        (x, w), (x_cells, w_cells, present) = self._operands, self._cells.at(index, part)
        return np.asarray(np.where(present, x.at(x_cells, misread), 0) * w.at(w_cells, misread))

    def _with_terms(self, mistake: str, read: ReadTerms, rivals: float = 1, **details: object) -> Hypothesis:
        return with_terms(self._expectation, _finding(mistake, **details), read, rivals)

    def _along_the_output(self) -> Iterator[Hypothesis]:
        """A scale for each row or filter is applied to the result, where it may be indexed by the wrong axis."""

        def terms(entries: Entries, axis: int, index: Index, part: Box) -> Array:
            used = decoded(entries.grid.flat[index[axis] % entries.grid.size]).reshape(-1, *[1] * len(part))
            return self._terms({entries.name: lambda _: used}, index, part)

        for operand in self._operands:
            for entries in (*operand.scales, *operand.zero_points):
                per_channel = entries.grid.size > 1 and operand.entries_in_a_sum(entries) == 1
                for axis, name in enumerate(self._failure.signature.axis_names) if per_channel else ():
                    mistake = f"{entries.name} applied along the wrong axis, by the output's {name}"
                    yield self._with_terms(mistake, partial(terms, entries, axis), 4, tensor=entries.name)

    def _of_zero_points(self) -> Iterator[Hypothesis]:
        x, w = self._operands

        def padded_with_0(index: Index, part: Box) -> Array:
            x_cells, w_cells, present = self._cells.at(index, part)
            return np.asarray(np.where(present, x.at(x_cells, {}), _offset(x, x_cells)) * w.at(w_cells, {}))

        def with_product(times: float, index: Index, part: Box) -> Array:
            x_cells, w_cells, _ = self._cells.at(index, part)
            product = _offset(x, x_cells) * _offset(w, w_cells)
            return np.asarray(self._terms({}, index, part) + (times - 1) * product)

        if x.zero_points and len(self._expectation.reference.term_shape) > 1:  # Only a window has padding.
            yield self._with_terms("x padded with 0, not with its zero point", padded_with_0, tensor="x")
        for times, words in ((0, "left out of"), (-1, "subtracted from")) if x.zero_points and w.zero_points else ():
            yield self._with_terms(
                f"the product of the zero points {words} the expanded sum", partial(with_product, times)
            )

    def _scaled_bias(self) -> Iterator[Hypothesis]:
        expectation = self._expectation

        def used(index: Index) -> Array:
            return np.asarray(expectation.reference.bias_at(index) * self._cells.scales_of_sums(index))

        if (
            expectation.reference.has_bias
            and expectation.scaled_after_the_sum
            and any(each.scales for each in self._operands)
        ):
            yield with_bias(expectation, causes.bias("added before the scales, not after"), used)

    def _saturating_pairs(self) -> Iterator[Hypothesis]:
        """x86's pmaddubsw adds neighbouring products of unsigned and signed bytes, and saturates."""
        x, w = self._operands

        def terms(shift: int, axis: int, index: Index, part: Box) -> Array:
            x_cells, w_cells, present = self._cells.at(index, part)
            products = np.moveaxis((decoded(x.data[x_cells]) * present + shift) * decoded(w.data[w_cells]), axis, -1)
            even = products.shape[-1] // 2 * 2
            pairs, lost = products[..., 0:even:2] + products[..., 1:even:2], np.zeros(products.shape)
            lost[..., 0:even:2] = np.clip(pairs, *_INT16) - pairs
            scales = x.scale_at(x_cells) * w.scale_at(w_cells)
            return np.asarray(self._terms({}, index, part) + np.moveaxis(lost, -1, axis) * scales)

        if x.data.dtype in BYTES and w.data.dtype in BYTES:
            shifts = (0, 128) if x.data.dtype == w.data.dtype == np.int8 else (0,)  # A signed x is first made unsigned.
            for shift in shifts:
                for axis in {1, len(self._expectation.reference.term_shape)}:
                    yield self._with_terms(
                        "pairs of products summed in int16, which saturates", partial(terms, shift, axis), 2
                    )

    def _of_the_output(self) -> Iterator[Hypothesis]:
        expectation, arithmetic = self._expectation, self._expectation.arithmetic
        if arithmetic.limits is None or not arithmetic.output.is_integer:
            return
        least, most = arithmetic.limits

        def under(limits: tuple[float, float] | None, sample: Sample) -> Interval:
            return sample.interval_under(expectation.under(replace(arithmetic, limits=limits)))

        def wrapped(sample: Sample) -> Interval:
            value, low, high, *_ = under(None, sample)
            # The value may be either side of a wrap, so the turns are counted from what the kernel stored.
            turns = (most - least + 1) * np.rint((value - sample.actual) / (most - least + 1))
            return Interval(value - turns, low - turns, high - turns)

        yield Hypothesis(
            _finding(f"results that wrap around in {arithmetic.output.name}, and do not saturate"), wrapped
        )
        if least < 0:  # Its mismatches are all alike, so however many they are, they count as one bit.
            clamped = _finding(f"results clamped at {-most}, not at {least}")
            yield Hypothesis(clamped, partial(under, (-most, most)), rivals=1 / 2)
        yield Hypothesis(_finding("results rounded down, not to the nearest"), _rounded_down)


def _rounded_down(sample: Sample) -> Interval:
    value, low, high, *_ = sample.interval
    return Interval(np.floor(value), np.floor(low), np.floor(high))


def _offset(operand: Operand, cells: Index) -> Array:
    """Returns the values that stored zeros stand for."""
    return operand.at(cells, {operand.name: lambda _: 0.0})


def _finding(mistake: str, **details: object) -> Finding:
    return wrong("quantization", f"The output matches {mistake}.", **details)
