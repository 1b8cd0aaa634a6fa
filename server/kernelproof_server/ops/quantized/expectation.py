"""Gives the intervals of a quantised sum of products. Its kernels round more than the sum, in ways that all pass."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import SMALL_FLOATS, Array

from ...arrays.tiling import Index, Where
from ...families.sum import SumExpectation
from ...families.terms import Factors, Terms
from ...numerics.formats import Format, format_of
from ...numerics.interval import Interval
from ...numerics.sums import Sums, drifting_terms
from .cells import Cells
from .float8_sums import INSTRUCTION, PROMOTION, Float8Terms
from .operand import Operand

# Float8 tensor cores keep 13 fraction bits and truncate, and cuBLAS moves their sums to float32 every 128 terms.
# That nearly always errs by less than this share of Q + |sum|, and a recheck replays the other sums.
FLOAT8_SHARE = 2.0**-10
# A rounding errs by 0.42 units of roundoff rms, so this is over six deviations of two roundings of each term.
_NOISE = 4
# A zero point's product with its scale is about half of a magnitude, and is rounded once: this is five deviations.
_SHIFTED_NOISE = 1.5
_CUT_EVERY = 16  # Tensor cores truncate a 16-bit product's sum once for this many terms.


class Narrowed(NamedTuple):
    """Says that a weight-only kernel dequantises one operand into a 16-bit type."""

    slot: int
    format: Format


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantizedSum(SumExpectation):
    """The reference sums the dequantised operands. `shifted` sums the magnitudes of those that have a zero point."""

    operands: tuple[Operand, ...]
    stored: Terms  # These are the same sums over the data as it is stored.
    cells: Cells
    shifted: SumExpectation | None
    exact: bool  # The kernel sums integers in int32, and stores that.

    rounds_only_sums = False

    @property
    def on_tensor_cores(self) -> bool:
        return True

    @property
    def in_float8(self) -> bool:
        return all(operand.data.dtype in SMALL_FLOATS for operand in self.operands)

    @property
    def scaled_after_the_sum(self) -> bool:
        """Returns whether all the terms of a sum have the same scales."""
        return all(each.entries_in_a_sum(scale) == 1 for each in self.operands for scale in each.scales)

    @property
    def longest_float8_run(self) -> int:
        """Returns how many terms in a row float8 tensor cores can add before a scale changes, or 0 if none."""
        if not self.in_float8 or self.shifted or self.reference.is_long:
            return 0
        blocks = [
            scale.block[axis]
            for operand in self.operands
            for scale, axis in itertools.product(operand.scales, operand.term_axes)
            if scale.grid.shape[axis] > 1
        ]
        return math.gcd(*blocks) // INSTRUCTION * INSTRUCTION if blocks else self.term_count

    def float8_terms(self, index: Index) -> Float8Terms:
        """Takes a window tap by tap, as an implicit GEMM does."""
        x, w, _ = self.stored.factors(index)
        axes = (0, *(axis + 1 for axis in self.reference.orders[-1]))
        x, w, scaled = (
            np.ascontiguousarray(np.transpose(each, axes)).reshape(len(x), -1)
            for each in (x, np.asarray(w), self.reference.terms(index))
        )
        return Float8Terms.of(
            x, w, (format_of(self.operands[0].data.dtype), format_of(self.operands[1].data.dtype)), scaled
        )

    @property
    def narrowed(self) -> Narrowed | None:
        """The type is that of the other operand, or else that of the scale."""
        for slot, (own, other) in enumerate((self.operands, self.operands[::-1])):
            dtypes = [other.data.dtype, *(scale.grid.dtype for scale in own.scales)]
            narrow = [format_of(dtype) for dtype in dtypes if dtype.itemsize == 2]
            if own.levels and other.is_plain and narrow:
                return Narrowed(slot, min(narrow, key=lambda each: each.bits))
        return None

    def prepare(self) -> None:
        super().prepare()
        if self.shifted:
            self.shifted.prepare()

    def values_of(self, index: Index, totals: Array) -> Array:
        values = super().values_of(index, totals)
        return _wrapped(values) if self.exact else self.arithmetic.saturated(Interval.exactly(values)).value

    def finish(self, where: Where, total: Array, slack: Array, nan: Array | None = None) -> Interval:
        if self.exact:
            return Interval.exactly(_wrapped(self.result(total, self.reference.bias_at(where), None)))
        return self.arithmetic.saturated(super().finish(where, total, slack, nan))

    def with_cheaper_arithmetic(self, where: Where, sums: Sums, slack: Array) -> Array:
        slack = super().with_cheaper_arithmetic(where, sums, slack)
        if self.exact:
            return slack
        per_norm, per_total = self._shares()
        slack = slack + per_norm * sums.norm + per_total * np.abs(sums.total)
        return slack + self._shifted_error(self.shifted.sums(where)) if self.shifted else slack

    def slack_from_factors(self, index: Index, factors: Factors, sums: Sums) -> Array | None:
        if narrowed := self.narrowed:
            return np.asarray(self.slack(index, sums) + self._error_of_equal_weights(narrowed, factors, sums))
        if length := min(self.longest_float8_run, PROMOTION):
            return np.asarray(self.slack(index, sums) + np.abs(self.float8_terms(index).error(length)))
        return None

    def _error_of_equal_weights(self, narrowed: Narrowed, factors: Factors, sums: Sums) -> Array:
        """Equal weights round alike, so their terms err together. Those that are subnormal in 16 bits err by more."""
        pair = np.broadcast_arrays(factors.left, np.asarray(factors.right))
        own, other = (pair[slot].reshape(len(sums.total), -1) for slot in (narrowed.slot, 1 - narrowed.slot))
        terms = other * np.sign(own) * np.maximum(np.abs(own), narrowed.format.smallest_normal)
        norms = [
            np.linalg.norm(np.bincount(np.unique(np.abs(weights), return_inverse=True)[1], row))
            for weights, row in zip(own, terms, strict=True)
        ]
        return np.asarray(_NOISE * narrowed.format.unit * np.maximum(norms - sums.norm, 0))

    def _shares(self) -> tuple[float, float]:
        """Returns the errors that dequantising adds, as shares of the terms' norm and of their sum."""
        scales = [scale for operand in self.operands for scale in operand.scales]
        parameters = len(scales) + sum(len(operand.zero_points) for operand in self.operands)
        # Each parameter may be rounded to the compute type, and so is the step that applies it.
        per_norm = per_total = 2 * parameters * self.arithmetic.compute.unit + FLOAT8_SHARE * self.in_float8
        # Scales may also be applied one by one to the stored sum, or be multiplied together in their own type.
        formats = [self.arithmetic.storage, *(format_of(each.grid.dtype) for each in scales if each.grid.itemsize == 2)]
        coarsest = max(each.unit for each in formats)
        per_total += len(scales) * coarsest if len(scales) > 1 else len(scales) * self.arithmetic.storage.unit
        if narrowed := self.narrowed:
            per_norm, per_total = per_norm + _NOISE * narrowed.format.unit, per_total + narrowed.format.unit
        return per_norm, per_total

    def _shifted_error(self, sums: Sums) -> Array:
        """Returns the error of summing the data as stored, and subtracting the zero points' part afterwards."""
        count, unit, total = self.term_count, self.arithmetic.compute.unit, np.abs(sums.total)
        # These sums are far larger than the result, so a whole drift would hide faults. They get a random walk.
        error: Array = unit * (4 * math.sqrt(count) * sums.norm + (math.sqrt(count) + 8) * total)
        if narrowed := self.narrowed:
            # The zero point's product with the scale may be rounded too, alike for all the terms that share it.
            operand = self.operands[narrowed.slot]
            blocks = max(operand.entries_in_a_sum(entries) for entries in (*operand.scales, *operand.zero_points))
            error += _SHIFTED_NOISE * narrowed.format.unit * (sums.norm + total / math.sqrt(max(blocks, 1)))
            error += unit * drifting_terms(count, self.arithmetic) / _CUT_EVERY * total
        return error


def _wrapped(totals: Array) -> Array:
    return np.asarray((totals + 2.0**31) % 2.0**32 - 2.0**31)
