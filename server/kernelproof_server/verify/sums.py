"""The bound on a sum: Conv, and avg and sum Pool."""

import math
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
from ..reference.tiling import Box, Index, Where, is_box, widen
from .arithmetic import Arithmetic
from .band import Band
from .expression import Operand, expression_band
from .formats import TF32, Format
from .subject import Subject, read_operands

TF32_ROUNDINGS = {"rounded": TF32.round, "rounded, ties away": TF32.round_ties_away, "cut": TF32.truncate}


def screen(sums: Sums, result: Array, count: int, arithmetic: Arithmetic) -> Array:
    """4 u (sqrt(n) Q + n |result| / 8) + n tiny, and what cheaper arithmetic adds.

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
    exact_in_tf32: bool = False  # and one that TF32 holds

    @property
    def term_count(self) -> int:
        return self.reference.term_count

    def under(self, arithmetic: Arithmetic) -> Self:
        if arithmetic.operands == self.arithmetic.operands:
            return replace(self, arithmetic=arithmetic)
        return replace(self, arithmetic=arithmetic, reference=replace(self.reference, load=arithmetic.load))

    def prepare(self) -> None:
        if isinstance(self.reference, ConvReference):
            _ = self.reference.shared_filters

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

    def slope(self, index: Index, sums: Sums) -> Array:
        """Of the result against the sum."""
        step = 2.0**-9 * self.magnitude(index, sums)
        return np.asarray(
            (self.values_of(index, sums.total + step) - self.values_of(index, sums.total - step)) / 2 / step
        )

    def slack(self, where: Where, sums: Sums) -> Array:
        """The error allowed in accumulating the terms."""
        bias, count = self.reference.bias_at(where), self.term_count
        slack = screen(sums, sums.total if bias is None else sums.total + bias, count, self.arithmetic)
        if self.integers:
            reach = math.sqrt(count) * 1.001 * sums.norm + (0 if bias is None else np.abs(bias))
            slack *= reach > 2.0**self.arithmetic.compute.bits
        return self.with_cheaper_arithmetic(where, sums, slack)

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
            total = total + (arithmetic.operands(bias) if arithmetic.operands and arithmetic.bias_too else bias)
        if divisor is not None:
            total = total / divisor
            slack = slack / divisor + 4 * arithmetic.compute.unit * np.abs(total)  # a reciprocal, and a product
        return Band.around(total, slack)

    def with_cheaper_arithmetic(self, where: Where, sums: Sums, slack: Array) -> Array:
        arithmetic = self.arithmetic
        if arithmetic.tf32 and not self.exact_in_tf32:
            slack = slack + 4 * TF32.unit * (1.25 * sums.norm + np.abs(sums.total))  # both operands cut, at worst
        if arithmetic.half_accumulate:
            slack = slack + arithmetic.half_accumulate * self.magnitude(where, sums)
        if arithmetic.transform:
            slack = slack + arithmetic.transform(where, sums.total)
        return slack

    def magnitude(self, where: Where, sums: Sums) -> Array:
        """The typical size of a partial sum, subnormals counting as the smallest normal number."""
        bias = self.reference.bias_at(where)
        size: Array = sums.norm + np.abs(sums.total) + (0 if bias is None else np.abs(bias))
        return np.where(size > 0, size + self.data.smallest_normal, 0)
