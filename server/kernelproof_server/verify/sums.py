"""The bound on a sum: Conv, and avg and sum Pool."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._expression import Node

from ..reference.conv import ConvReference
from ..reference.elementwise import evaluate
from ..reference.pool import PoolReference
from ..reference.sums import Sums, sums_of
from ..reference.tiling import Box, Index, Where, is_box, split, widen
from .arithmetic import Arithmetic
from .band import Band, bound_ratio
from .expression import Operand, expression_band
from .formats import TF32, Format
from .neighbourhood import Neighbourhood
from .partial_sums import LANES, exposure
from .subject import Subject, read_operands

TF32_ROUNDINGS = {"rounded": TF32.round, "rounded, ties away": TF32.round_ties_away, "cut": TF32.truncate}


def screen(sums: Sums, result: Array, count: int, arithmetic: Arithmetic) -> Array:
    """4 u (sqrt(n) Q + n |result| / 8) + n tiny, and what cheaper arithmetic adds. For NumPy or CuPy arrays.

    The first part is rounding's random walk. The second is the drift of tensor cores, which truncate.
    """
    unit = arithmetic.compute.unit
    per_norm, per_result = 4 * unit * math.sqrt(count), unit * (count / 2 + 1)
    slack: Array = per_norm * sums.norm + per_result * np.abs(result) + count * arithmetic.compute.smallest_normal
    return slack


@dataclass(frozen=True, eq=False)
class SumSubject(Subject):
    reference: ConvReference | PoolReference
    data: Format
    epilogue: Node | None = None
    extras: tuple[Array, ...] = ()  # broadcast to the output's shape
    integers: bool = False  # every input of the sum is a whole number

    @property
    def term_count(self) -> int:
        return self.reference.term_count

    def under(self, arithmetic: Arithmetic) -> Self:
        if arithmetic.operands == self.arithmetic.operands:
            return replace(self, arithmetic=arithmetic)
        return replace(self, arithmetic=arithmetic, reference=replace(self.reference, load=arithmetic.load))

    def boxes(self) -> list[Box]:
        return self.reference.boxes()

    def _band(self, where: Where) -> Band:
        if not is_box(where):
            return self.band_of_terms(cast(Index, where), self.reference.terms(cast(Index, where)))
        sums = self.reference.sums(where)
        return self.finish(where, sums.total, self.slack(where, sums))

    def band_of_terms(self, index: Index, terms: Array) -> Band:
        sums = sums_of(terms)
        return self.finish(index, sums.total, self.slack(index, sums))

    def values_of(self, index: Index, totals: Array) -> Array:
        """The results that totals would give, with no band. `totals` is (element) or (candidate, element)."""
        bias, divisor = self.reference.bias_at(index), self.reference.divisor_at(index)
        y = (totals if bias is None else totals + bias) / (1 if divisor is None else divisor)
        if self.epilogue is None:
            return y
        return evaluate(self.epilogue, [y, *(widen(extra[index]) for extra in self.extras)])

    def slack(self, where: Where, sums: Sums) -> Array:
        """The error allowed in accumulating the terms."""
        bias, count = self.reference.bias_at(where), self.term_count
        slack = screen(sums, sums.total if bias is None else sums.total + bias, count, self.arithmetic)
        if self.integers:
            reach = math.sqrt(count) * 1.001 * sums.norm + (0 if bias is None else np.abs(bias))
            slack *= reach > 2.0**self.arithmetic.compute.bits
        return self._with_cheaper_arithmetic(where, sums, slack)

    def finish(self, where: Where, total: Array, slack: Array, nan: Array | None = None) -> Band:
        """From the sum and its error to the op's result: bias, division and epilogue."""
        y = self.before_epilogue(where, total, slack).or_nan(nan)
        if self.epilogue is None:
            return y
        return expression_band(self.epilogue, self.epilogue_inputs(where, y), self.arithmetic)

    def epilogue_inputs(self, where: Where, y: Band) -> list[Operand]:
        storage = self.arithmetic.storage
        extras = read_operands(self.extras, where, self.data, self.arithmetic)
        return [Operand(self.arithmetic.between_steps(y, storage), storage), *extras]

    def before_epilogue(self, where: Where, total: Array, slack: Array) -> Band:
        arithmetic, bias, divisor = self.arithmetic, self.reference.bias_at(where), self.reference.divisor_at(where)
        if bias is not None or divisor is not None:
            stored = arithmetic.storage.ulp(np.abs(total) + slack, 1.0 if arithmetic.truncation else 0.5)
            slack = slack + (stored if bias is None or bias.all() else stored * (bias != 0))
        if bias is not None:
            total = total + bias
        if divisor is not None:
            total = total / divisor
            slack = slack / divisor + 4 * arithmetic.compute.unit * np.abs(total)  # a reciprocal, and a product
        return Band.around(total, slack)

    def second_look(self, index: Index, actual: Array) -> Array:
        ratio = np.full(len(actual), np.inf)
        for band in self._closer_bands(index, actual):
            ratio = np.minimum(ratio, bound_ratio(self.arithmetic.as_output(band), actual, self.arithmetic.output))
            if ratio.max() <= 1:
                break
        return ratio

    @cached_property
    def neighbourhood(self) -> Neighbourhood:
        assert isinstance(self.reference, ConvReference)
        return Neighbourhood(self.reference)

    def _with_cheaper_arithmetic(self, where: Where, sums: Sums, slack: Array) -> Array:
        arithmetic = self.arithmetic
        if arithmetic.tf32 and not self._exact_in_tf32:
            slack = slack + 4 * TF32.unit * (1.25 * sums.norm + np.abs(sums.total))  # both operands cut, at worst
        if arithmetic.half_accumulate:
            slack = slack + arithmetic.half_accumulate * self.magnitude(where, sums)
        if arithmetic.transform:
            slack = slack + arithmetic.transform * np.maximum(self.neighbourhood.at(where), np.abs(sums.total))
        return slack

    def magnitude(self, where: Where, sums: Sums) -> Array:
        """The typical size of a partial sum, subnormals counting as the smallest normal number."""
        bias = self.reference.bias_at(where)
        size: Array = sums.norm + np.abs(sums.total) + (0 if bias is None else np.abs(bias))
        return np.where(size > 0, size + self.data.smallest_normal, 0)

    @cached_property
    def _exact_in_tf32(self) -> bool:
        assert isinstance(self.reference, ConvReference)
        operands = (self.reference.x, self.reference.w)
        return self.integers and all(max(part.max(initial=0), -part.min(initial=0)) <= 2048 for part in operands)

    def _closer_bands(self, index: Index, actual: Array) -> Iterator[Band]:
        """Bands that a correct kernel may fall in although it fails the screen, cheapest first."""
        reference, compute = self.reference, self.arithmetic.compute
        if isinstance(reference, ConvReference):
            x, w, real = reference.operands(index)
        else:
            (x, real), w = reference.cells(index), np.ones(1)
        terms = x * w
        sums, bias = sums_of(terms), reference.bias_at(index)
        rows = terms.reshape(len(terms), -1)
        if not np.isfinite(w).all() and not real.all():  # libraries that skip the padding never form inf * 0
            skipped = sums_of(np.where(real, terms, 0))
            yield self.finish(index, skipped.total, self.slack(index, skipped))
        if not (np.isfinite(actual).all() and np.isfinite(sums.total).all()) or self.epilogue:
            yield from self._overflow_bands(index, rows, sums)

        subnormal = (np.abs(x) < compute.smallest_normal) | (np.abs(w) < compute.smallest_normal)
        flushable = np.abs(terms * subnormal).reshape(rows.shape).sum(axis=1) + rows.shape[1] * compute.smallest_normal
        size = np.abs(rows).sum(axis=1)
        base = size + (0 if bias is None else (rows.shape[1] + 1) * np.abs(bias))
        rounds = 1 if not self.integers else size + (0 if bias is None else np.abs(bias)) > 2.0**compute.bits
        for lanes in ((1,), LANES):
            slack = compute.unit * (base + exposure(terms, lanes)) * rounds + flushable
            yield self.finish(index, sums.total, self._with_cheaper_arithmetic(index, sums, slack))
            if self.arithmetic.tf32:
                for rounding in TF32_ROUNDINGS.values():
                    yield self.finish(index, sums_of(rounding(x) * rounding(w)).total, slack)
            ceiling = self.finish(index, sums.total, slack + compute.unit * rows.shape[1] * size)
            if not self.arithmetic.tf32 and bound_ratio(ceiling, actual, self.arithmetic.output).min() > 2:
                return  # no order at all errs by this much

    def _overflow_bands(self, index: Index, rows: Array, sums: Sums) -> Iterator[Band]:
        """An infinity on the way stays one, or meets its opposite and becomes NaN."""
        compute, bias = self.arithmetic.compute, self.reference.bias_at(index)
        if bias is not None:
            rows = np.column_stack([rows, bias])
        up, down = (np.maximum(sign * rows, 0).sum(axis=1) * 1.001 > compute.largest for sign in (1, -1))
        stored = sums.total if bias is None else self.arithmetic.storage.round(sums.total * 1.0001)
        up, down = up | (stored == np.inf), down | (stored == -np.inf)
        if not (up | down).any():
            return
        slack = np.zeros(len(rows))
        for can, cannot, infinity in ((up, -np.inf, np.inf), (down, np.inf, -np.inf)):
            reachable = can & ~(np.isnan(rows) | (rows == cannot)).any(axis=1)
            yield self.finish(index, np.where(reachable, infinity, sums.total), slack, up & down)
        if compute.bits == 53:  # the reference may be the one that overflowed
            scaled = sums_of(rows[:, : self.term_count] * 2.0**-64)
            slack = compute.unit * (self.term_count + 1) ** 1.5 * scaled.norm
            yield self.finish(index, scaled.total * 2.0**64, slack * 2.0**64)


def all_integers(tensor: Array) -> bool:
    """Quick to say no."""
    if not tensor.size:
        return True
    first = tuple(slice(1) for _ in tensor.shape[1:])
    parts = [tensor[(*first, slice(64))], *(tensor[box] for box in split(tensor.shape))]
    return all(np.array_equal(values, np.rint(values), equal_nan=True) for values in map(widen, parts))
