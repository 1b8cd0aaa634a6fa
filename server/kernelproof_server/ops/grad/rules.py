"""Tells the judge what ConvTranspose and each gradient compute, and how their kernels go wrong."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from kernelproof._arguments import Shape
from kernelproof._dtypes import Array
from kernelproof._ops import ConvTranspose, Grad, Pool
from kernelproof._ops.grad import Direction, direction_of
from kernelproof._ops.pool import SELECTING_KINDS
from kernelproof._ops.window import Geometry
from kernelproof._report import Finding
from kernelproof._signature import Signature

from ...arrays.tiling import Box
from ...backend import Inputs
from ...explain.dropped import dropped_from_sum, may_lack_terms
from ...explain.explanation import Explanation
from ...explain.failure import Failure, Hypothesis
from ...explain.precisions.half_accumulate import HalfAccumulate
from ...explain.rearranged import with_scale
from ...explain.rules import JudgeValues, Rules
from ...families.sum import SumExpectation
from ...families.terms import Terms
from ...numerics.arithmetic import Arithmetic
from ...numerics.everywhere import all_integers, is_constant
from ...numerics.formats import format_of
from ..conv.reference import ConvReference
from ..conv.rules import TF32_SWITCH, ConvRules
from ..pool.reference import PoolReference
from ..windows.cells import in_layout
from ..windows.rules import WindowRules
from ..windows.shapes import transposed_shapes
from .data import DataGradient
from .half_parts import HalfParts
from .mistakes import data_mistakes, flipped_gradients, other_windows, sum_of, weight_mistakes
from .pool import PoolGradient
from .pool_mistakes import pool_gradient_mistakes
from .transform import DataTransform, WeightTransform
from .weights import BiasGradient, WeightGradient
from .winners import GivenWinners, Winners

_PRECISIONS = tuple(HalfParts if kind is HalfAccumulate else kind for kind in Rules.precisions)


def grad_rules(signature: Signature[Any], inputs: Inputs) -> Rules:
    if (direction := direction_of(signature.op)) is None:
        return (BiasRules if signature.op.wrt == "bias" else PoolGradientRules)(signature, inputs)
    if direction.computes == "y":
        return ForwardRules(signature, inputs)
    return DataRules(signature, inputs) if direction.computes == "x" else WeightRules(signature, inputs)


class ProductRules(Rules):
    """Holds what the three directions of a convolution share."""

    precisions = _PRECISIONS

    @abstractmethod
    def reference(self) -> Terms: ...

    @property
    def direction(self) -> Direction:
        direction = direction_of(self.signature.op)
        assert direction is not None
        return direction

    def operand(self, name: str) -> Array:
        """Returns the input that stands for the x, w or y of the Conv that `geometry` describes."""
        return self.input(getattr(self.direction, name))

    @property
    def factor_slots(self) -> list[int]:
        return sorted(slot for slot in self.direction[1:] if isinstance(slot, int))

    def expect(self, arithmetic: Arithmetic) -> SumExpectation:
        rest = () if isinstance(self.signature.op, Grad) else self.inputs[2:]
        inputs = [*map(self.input, self.factor_slots), *rest]
        return SumExpectation.of_products(self.signature, inputs, self.reference(), arithmetic)

    def weak_inputs(self) -> Iterator[str]:
        for slot in self.factor_slots:
            if is_constant(self.input(slot)):
                yield f"All values of {self.signature.input_names[slot]} are equal, which hides mistakes in indexing."

    def advice(self, finding: Finding) -> str | None:
        return TF32_SWITCH if finding.kind == "tf32" else None

    def uses_tf32(self, allowed: bool) -> bool:
        op = self.signature.op
        return allowed or getattr(op, "op", op).precision == "tf32"


class ForwardRules(ProductRules, ConvRules):
    """A ConvTranspose's gradient for x is a Conv."""

    precisions = ConvRules.precisions

    def reference(self) -> ConvReference:
        return ConvReference(self.geometry, self.operand("x"), self.operand("w"), None)


class InputShaped(WindowRules):
    """Holds for an output that has the shape of what the window slides over."""

    strides = Rules.strides

    def wrong_shapes(self) -> Iterator[tuple[str, Shape]]:
        return transposed_shapes(self.geometry)

    @property
    def interior(self) -> Box:
        """Returns the cells that lie under as many windows as any."""
        inner = (
            slice(
                max(axis.span - axis.stride - axis.before, 1),
                max(min(axis.outputs * axis.stride - axis.before, axis.size - 1), 0),
            )
            if axis.size > 2
            else slice(None)
            for axis in self.geometry.axes
        )
        return in_layout(self.geometry, (slice(None), slice(None), *inner))


class DataRules(ProductRules, InputShaped):
    precisions = (*_PRECISIONS[:-1], DataTransform, _PRECISIONS[-1])

    def reference(self) -> DataGradient:
        reference = DataGradient(self.geometry, self.operand("y"), self.operand("w"))
        if isinstance(self.signature.op, ConvTranspose):
            return replace(reference, bias=self.inputs[2], summed="input channel")
        return reference

    def mistakes(self, failure: Failure) -> Iterator[Hypothesis]:
        return with_scale(failure, data_mistakes(failure))

    def group_size(self, axis: int) -> int:
        geometry = self.geometry
        grouped = self.signature.axis_names[axis] == "channel" and 1 < geometry.groups < geometry.channels
        return geometry.channels // geometry.groups if grouped else 0


class WeightRules(ProductRules):
    precisions = (*_PRECISIONS[:-1], WeightTransform, _PRECISIONS[-1])
    layouts = WindowRules.layouts

    @property
    def geometry(self) -> Geometry:
        return self.signature.geometry

    def reference(self) -> WeightGradient:
        return WeightGradient(self.geometry, self.operand("x"), self.operand("y"))

    def mistakes(self, failure: Failure) -> Iterator[Hypothesis]:
        return with_scale(failure, weight_mistakes(failure))

    def shifts(self, failure: Failure) -> Iterator[Hypothesis]:
        return itertools.chain(flipped_gradients(failure), other_windows(failure))

    def wrong_shapes(self) -> Iterator[tuple[str, Shape]]:
        yield "groups=1", self.geometry._replace(groups=1).filter_shape

    def group_size(self, axis: int) -> int:
        geometry = self.geometry
        return (
            geometry.out_channels // geometry.groups if axis == 0 and 1 < geometry.groups < geometry.out_channels else 0
        )


class OfDyAlone(Rules):
    precisions = _PRECISIONS

    def weak_inputs(self) -> Iterator[str]:
        if is_constant(self.input(0)):
            yield "All values of dy are equal, which hides mistakes in indexing."


class BiasRules(OfDyAlone):
    def expect(self, arithmetic: Arithmetic) -> SumExpectation:
        dy, data = self.input(0), format_of(self.signature.data_dtype)
        return SumExpectation(
            self.shape, arithmetic, BiasGradient(self.signature.geometry, dy), data, integers=all_integers(dy)
        )

    def mistakes(self, failure: Failure) -> Iterator[Hypothesis]:
        return with_scale(failure, dropped_from_sum(failure, sum_of(failure)) if may_lack_terms(failure) else ())


class PoolGradientRules(OfDyAlone, InputShaped):
    @cached_property
    def reference(self) -> PoolGradient:
        op: Pool = self.signature.op.op
        geometry, (dy, x, indices) = self.geometry, self.inputs
        assert dy is not None
        if op.kind not in SELECTING_KINDS:
            return PoolGradient(geometry, dy, PoolReference(geometry, dy, op.kind, op.count_include_pad).divisor_at)
        winners = Winners(geometry, self.input(1), op.kind) if indices is None else GivenWinners(geometry, indices)
        return PoolGradient(geometry, dy, winners=winners, signed=x if op.kind == "absmax" else None)

    def expect(self, arithmetic: Arithmetic) -> SumExpectation:
        averages, data = self.signature.op.op.kind == "avg", format_of(self.signature.data_dtype)
        integers = not averages and all_integers(self.input(0))
        return SumExpectation(self.shape, arithmetic, self.reference, data, integers=integers, stored_terms=averages)

    def judge(self, values: Array | None, indices: Array | None, judge_values: JudgeValues) -> Explanation:
        if isinstance(winners := self.reference.winners, GivenWinners):
            winners.check()
        return super().judge(values, indices, judge_values)

    def mistakes(self, failure: Failure) -> Iterator[Hypothesis]:
        return pool_gradient_mistakes(failure)

    def shifts(self, failure: Failure) -> Iterator[Hypothesis]:
        """Another winner, too, leaves right values in other cells."""
        return self.mistakes(failure)
