"""Defines all that the judge needs to know of an op. Each op has a subclass, in its own folder."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

from kernelproof._arguments import Shape
from kernelproof._dtypes import Array
from kernelproof._report import Finding
from kernelproof._signature import Signature

from ..arrays.tiling import Box
from ..backend import Inputs
from ..families.expectation import Expectation
from ..numerics.arithmetic import Arithmetic
from ..numerics.everywhere import is_constant
from .explanation import Explanation
from .failure import Failure, Hypothesis
from .precisions import PRECISIONS
from .precisions.precision import Precision
from .rearranged import with_scale

# This judges values against the expectation that a function gives for their arithmetic.
JudgeValues = Callable[[Callable[[Arithmetic], Expectation], Array], Explanation]


@dataclass(frozen=True, eq=False)
class Rules(ABC):
    """Describes one problem of an op. Only `expect` decides a verdict; the rest improves a failure's report."""

    signature: Signature[Any]
    inputs: Inputs

    result_name: ClassVar[str] = "the right result"
    precisions: ClassVar[tuple[type[Precision], ...]] = PRECISIONS

    @abstractmethod
    def expect(self, arithmetic: Arithmetic) -> Expectation: ...

    def judge(self, values: Array | None, indices: Array | None, judge_values: JudgeValues) -> Explanation:
        """Judges the values. An op with indices overrides this to check them too, and its values may be None."""
        assert values is not None
        return judge_values(self.expect, values)

    def of_output(self, name: str) -> Self:
        """An output that is neither the first nor indices is judged alone. `signature.only` then names it."""
        return replace(self, signature=self.signature.with_only(name))

    def indices_right(self, indices: Array) -> bool:
        """Returns whether the indices are right, to check the GPU reference. An op with indices overrides this."""
        raise NotImplementedError

    def mistakes(self, failure: Failure) -> Iterator[Hypothesis]:
        """Yields the mistakes that a kernel of this op may make, the likeliest first."""
        return with_scale(failure, ())

    def shifts(self, failure: Failure) -> Iterator[Hypothesis]:
        """Yields those of the mistakes that leave right values in other places, as a wrong layout does."""
        return iter(())

    def wrong_shapes(self) -> Iterator[tuple[str, Shape]]:
        """Yields mistakes in working out the output's shape, each with the shape that it gives."""
        return iter(())

    @cached_property
    def weaknesses(self) -> tuple[str, ...]:
        """Keeps what `weak_inputs` yields, so that it can be worked out while a GPU scans."""
        return tuple(self.weak_inputs())

    def weak_inputs(self) -> Iterator[str]:
        """Yields a sentence for each way in which these inputs would hide a fault."""
        if is_constant(self.input(0)):
            yield "All values of x are equal, which hides mistakes in indexing."

    def advice(self, finding: Finding) -> str | None:
        """Returns a sentence to add to a finding, such as the switch that makes this op's libraries do it."""
        return None

    def uses_tf32(self, allowed: bool) -> bool:
        """Returns whether float32 operands may be rounded to TF32, given whether the caller allows that."""
        return False

    @property
    def strides(self) -> Shape:
        """Returns, for each axis of the output, how many input cells lie between two neighbouring results."""
        return (1,) * len(self.shape)

    @property
    def layouts(self) -> dict[Shape, str]:
        """Names the other orders in which the output's axes are commonly stored."""
        return {}

    @property
    def interior(self) -> Box | None:
        """Returns the part of the output that is not its border, or None if it has no border."""
        return None

    def group_size(self, axis: int) -> int:
        """Returns how many positions of an axis form a group, or 0 if it has no groups."""
        return 0

    @property
    def shape(self) -> Shape:
        """Returns the output's shape, giving a scalar one axis."""
        return self.signature.outputs[0].shape or (1,)

    def input(self, slot: int) -> Array:
        tensor = self.inputs[slot]
        assert tensor is not None
        return tensor
