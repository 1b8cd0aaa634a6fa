"""Gives the intervals of a sum: epilogue((terms + bias) / divisor), within the error that rounding may leave."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self, cast

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._expression import EPILOGUE_NAMES, Node
from kernelproof._signature import Signature

from ..arrays.picking import locate
from ..arrays.tiling import LARGE_TILE, Box, Index, Where, is_box, widen, within
from ..numerics.arithmetic import Arithmetic
from ..numerics.everywhere import all_integers, everywhere
from ..numerics.expression import Operand, expression_interval
from ..numerics.formats import FLOAT32, TF32, Format, format_of
from ..numerics.functions import evaluate
from ..numerics.interval import Interval
from ..numerics.sums import Sums, screen
from .expectation import LEAN_TILE_BYTES, TILE_BYTES, Expectation, read_operands
from .kept_sums import KeptSums
from .terms import Factors, ReadTerms, Terms
from .tile import Margins, Tile

_FEW_TERMS = 9  # Up to here, the worst case of the terms' roundings is no more than what chance may give.


@dataclass(frozen=True, eq=False)
class SumExpectation(Expectation):
    reference: Terms
    data: Format
    epilogue: Node | None = None
    extras: tuple[Array, ...] = ()  # broadcast to the output's shape
    integers: bool = False  # every term is a product of whole numbers
    exact_in_tf32: bool = False  # and one that TF32 holds
    stored_terms: bool = False  # each term is the result of a step, which may be rounded to the output's type
    kept: KeptSums = field(default_factory=KeptSums)  # shared with this problem under other arithmetic

    input_names = EPILOGUE_NAMES
    rounds_only_sums: ClassVar[bool] = True  # A correct kernel's errors are all those of some order of summation.

    @classmethod
    def of_products(
        cls, signature: Signature[Any], inputs: Sequence[Any], reference: Terms, arithmetic: Arithmetic
    ) -> Self:
        """Builds the expectation of an op whose inputs are x, w, a bias or None, and the extras of its epilogue."""
        shape, data = signature.outputs[0].shape or (1,), format_of(signature.data_dtype)
        extras = tuple(np.broadcast_to(extra, shape) for extra in inputs[3:])
        integers = all(map(all_integers, inputs[:2]))
        short = integers and data == FLOAT32 and all(everywhere(operand, _held_by_tf32) for operand in inputs[:2])
        return cls(shape, arithmetic, reference, data, signature.tree, extras, integers, short)

    @property
    def expression(self) -> Node | None:
        return self.epilogue

    def expression_inputs(self, index: Index) -> list[Array]:
        y = replace(self, epilogue=None).interval(index).value
        return [y, *(widen(extra[index]) for extra in self.extras)]

    @property
    def broadcast_count(self) -> int:
        return len(self.extras)

    def values(self, index: Index) -> Array:
        return self.values_of(index, self.sums(index).total)

    def with_expression(self, tree: Node) -> Self:
        return replace(self, epilogue=tree)

    @property
    def term_count(self) -> int:
        return self.reference.term_count

    def under(self, arithmetic: Arithmetic) -> Self:
        if arithmetic.operands == self.arithmetic.operands:
            return replace(self, arithmetic=arithmetic)
        return replace(self, arithmetic=arithmetic, reference=self.reference.changed(load=arithmetic.load))

    def prepare(self) -> None:
        self.reference.prepare()

    def boxes(self, largest: int = LARGE_TILE) -> list[Box]:
        return self.reference.boxes(largest)

    def tile(self, box: Box) -> Tile:
        if not self._lean:
            return super().tile(box)
        return _SumTile(self, box, self.sums(box), self.reference.bias_at(box), self.reference.divisor_at(box))

    def keep_for_rescan(self, tile: Tile) -> None:
        if isinstance(tile, _SumTile) and not self.reference.is_long:
            self.kept.add(self.reference, tile.box, tile.sums)

    def sums(self, where: Where) -> Sums:
        reference = self.reference
        if not is_box(where):
            index = cast(Index, where)
            return (reference.is_long and self.kept.at(reference, index)) or reference.sums_at(index)
        if (sums := self.kept.find(reference, where)) is None:
            sums = reference.sums(where)
            if reference.is_long:  # Its sums are few, and reading one again costs as much as a tile of short ones.
                self.kept.add(reference, where, sums)
        return sums

    @property
    def bytes_per_element(self) -> int:
        if not self._lean:
            return TILE_BYTES
        bare = self.reference.products and not self.reference.has_bias
        return LEAN_TILE_BYTES + (0 if bare else 8)  # the result is held beside the sum for a while

    @property
    def input_bytes(self) -> int:
        return self.reference.x.nbytes

    @property
    def _lean(self) -> bool:
        """Returns whether the interval lies evenly around the result, and float32 can tell its width."""
        return self.epilogue is None and self._usual_arithmetic and self.arithmetic.compute.bits < 53

    def _interval(self, where: Where) -> Interval:
        return self.interval_of_sums(where, self.sums(where))

    def interval_of_terms(self, index: Index, read: ReadTerms) -> Interval:
        return self.interval_of_sums(index, self.reference.sums_at(index, read))

    def values_of_terms(self, index: Index, read: ReadTerms) -> Array:
        return self.values_of(index, self.reference.sums_at(index, read).total)

    def interval_of_sums(self, where: Where, sums: Sums) -> Interval:
        return self.finish(where, sums.total, self.slack(where, Sums(sums.total, widen(sums.norm))))

    def values_of(self, index: Index, totals: Array) -> Array:
        """Returns the results that totals would give. `totals` is (element) or (candidate, element)."""
        bias, divisor = self.reference.bias_at(index), self.reference.divisor_at(index)
        y = (totals if bias is None else totals + bias) / (1 if divisor is None else divisor)
        if self.epilogue is None:
            return y
        return evaluate(self.epilogue, [y, *(widen(extra[index]) for extra in self.extras)])

    def slope(self, index: Index, sums: Sums) -> Array:
        """Returns the slope of the result against the sum."""
        step = 2.0**-9 * self.magnitude(index, sums)
        rise = self.values_of(index, sums.total + step) - self.values_of(index, sums.total - step)
        return np.asarray(rise / 2 / step)

    def slack(self, where: Where, sums: Sums) -> Array:
        """Returns the error that is allowed in accumulating the terms."""
        bias = self.reference.bias_at(where)
        return self.accumulation_error(where, sums, bias, sums.total if bias is None else sums.total + bias)

    def slack_from_factors(self, index: Index, factors: Factors, sums: Sums) -> Array | None:
        """Returns a wider slack for a recheck, where the operands themselves can show a need for one."""
        return None

    @property
    def on_tensor_cores(self) -> bool:
        return self.reference.products and (self.data.bits < 24 or self.arithmetic.tf32)

    def accumulation_error(self, where: Where, sums: Sums, bias: Array | None, biased: Array) -> Array:
        count = self.term_count
        slack = screen(sums, biased, count, self.arithmetic, self.on_tensor_cores)
        if self.integers:
            largest_sum = math.sqrt(count) * 1.001 * sums.norm + (0 if bias is None else np.abs(bias))
            slack = np.where(
                largest_sum > 2.0**self.arithmetic.compute.bits, slack, self.exact_sum_error(largest_sum, bias)
            )
        return self.with_cheaper_arithmetic(where, sums, slack)

    def exact_sum_error(self, largest_sum: Array, bias: Array | None) -> Array | float:
        """Returns the error of an exact sum of integers. One that starts at the bias loses that bias's fraction."""
        return 0.0 if bias is None else 6 * self.arithmetic.compute.unit * largest_sum * (bias != np.rint(bias))

    def finish(self, where: Where, total: Array, slack: Array, nan: Array | None = None) -> Interval:
        """Carries a sum and its error through the bias, the division and the epilogue."""
        y = self.before_epilogue(where, total, slack).or_nan(nan)
        if self.epilogue is None:
            return y
        return expression_interval(self.epilogue, self.epilogue_inputs(where, y), self.arithmetic)

    def epilogue_inputs(self, where: Where, y: Interval) -> list[Operand]:
        storage = self.arithmetic.storage
        extras = read_operands(self.extras, where, self.data, self.arithmetic)
        y = y._replace(low=np.where(y.low == 0, -0.0, y.low), high=y.high + 0.0)  # a zero sum may have either sign
        return [Operand(y, storage, cast=storage), *extras]

    def before_epilogue(self, where: Where, total: Array, slack: Array) -> Interval:
        bias, divisor = self.reference.bias_at(where), self.reference.divisor_at(where)
        result = self.result(total, bias, divisor)
        return Interval.around(result, self.result_error(total, slack, bias, divisor, result))

    def result(self, total: Array, bias: Array | None, divisor: Array | None) -> Array:
        arithmetic = self.arithmetic
        if bias is not None:
            total = total + (arithmetic.operands(bias) if arithmetic.operands and arithmetic.bias_too else bias)
        return total if divisor is None else total / divisor

    def result_error(
        self, total: Array, slack: Array, bias: Array | None, divisor: Array | None, result: Array
    ) -> Array:
        """Returns what the sum's error becomes after the bias and the division."""
        arithmetic = self.arithmetic
        if bias is None and divisor is None:
            return slack
        error = arithmetic.storage.ulp(np.abs(total) + slack, arithmetic.rounding_ulps)  # a stored sum
        if bias is not None and not bias.all():
            error *= bias != 0
        error += slack
        if divisor is not None:
            error /= divisor
            error += 4 * arithmetic.compute.unit * np.abs(result)  # a reciprocal, and a product
        return error

    def with_cheaper_arithmetic(self, where: Where, sums: Sums, slack: Array) -> Array:
        arithmetic = self.arithmetic
        if arithmetic.tf32 and not self.exact_in_tf32:
            slack = slack + 4 * TF32.unit * (1.25 * sums.norm + np.abs(sums.total))  # both operands cut, at worst
        if self.stored_terms and self.term_count > 1 and arithmetic.storage.bits < arithmetic.compute.bits:
            slack = slack + _rounding_of_terms(sums, self.term_count, arithmetic.storage)
        if arithmetic.half_accumulate:
            slack = slack + arithmetic.half_accumulate * self.magnitude(where, sums)
        if arithmetic.transform:
            slack = slack + arithmetic.transform(where, sums.total)
        return slack

    def magnitude(self, where: Where, sums: Sums) -> Array:
        """Returns the typical size of a partial sum. Subnormals count as the smallest normal number."""
        bias = self.reference.bias_at(where)
        size: Array = sums.norm + np.abs(sums.total) + (0 if bias is None else np.abs(bias))
        return np.where(size > 0, size + self.data.smallest_normal, 0)


def _rounding_of_terms(sums: Sums, count: int, storage: Format) -> Array:
    """Returns what rounding each term can do. A few may all err one way; of many, only equal ones do."""
    size = math.sqrt(count) * sums.norm if count <= _FEW_TERMS else 3 * sums.norm + np.abs(sums.total)
    error: Array = storage.unit * size + count * np.minimum(sums.norm, storage.unit * storage.smallest_normal)
    return error


def _held_by_tf32(integers: Array) -> Array:
    return np.less_equal(np.abs(integers), 1 << TF32.bits)


class _SumTile(NamedTuple):
    """Runs the expectation's own formula: in float32 for the margins, and in float64 for an interval."""

    expectation: SumExpectation
    box: Box
    sums: Sums
    bias: Array | None
    divisor: Array | None
    lopsided: bool = False

    def value(self) -> Array:
        return self.expectation.result(self.sums.total, self.bias, self.divisor)

    def margins(self, single: Array) -> Margins:
        result = single.reshape(self.sums.total.shape)
        bias, divisor = (None if part is None else part.astype(np.float32) for part in (self.bias, self.divisor))
        total = result if bias is None and divisor is None else self.sums.total.astype(np.float32)
        sums = Sums(total, self.sums.norm.astype(np.float32, copy=False))
        slack = self.expectation.accumulation_error(self.box, sums, bias, total if bias is None else result)
        radius = self.expectation.result_error(total, slack, bias, divisor, result).reshape(-1)
        del total, sums, slack
        magnitude = np.abs(single, out=single)
        return Margins(np.add(magnitude, radius, out=magnitude), radius, radius)

    def interval(self, part: Box) -> Interval:
        return self.expectation.interval_of_sums(within(self.box, part), Sums(*(each[part] for each in self.sums)))

    def keep(self, offsets: Array) -> Callable[[], Interval]:
        expectation, box, kept = self.expectation, self.box, Sums(*(each.reshape(-1)[offsets] for each in self.sums))
        return lambda: expectation.interval_of_sums(locate(box, offsets), kept)
