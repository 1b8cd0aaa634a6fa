"""Defines all that the judge needs to know of an op whose bound is sampled."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from kernelproof._dtypes import Array
from kernelproof._report import Finding

from ...families.formula import Formula
from ...families.sampled import Sampled
from ...numerics.arithmetic import Arithmetic
from ...numerics.formats import FLOAT32, Format, format_of, is_float
from ...numerics.noise import Roundings
from ..precisions.flushed_subnormals import FlushedSubnormals
from ..precisions.saturation import Saturation
from ..precisions.stochastic_rounding import StochasticRounding
from ..precisions.truncation import Truncation
from ..rules import Rules


class Variant(NamedTuple):
    """Pairs a mistake with the formula that makes it."""

    finding: Finding
    formula: Formula


class Constant(NamedTuple):
    """Describes a constant that a kernel may have wrong. Its value is fitted to the output."""

    value: float
    variant: Callable[[float], Variant]


@dataclass(frozen=True, eq=False)
class SampledRules(Rules):
    """An op gives its `formula`, and its mistakes as `variants` of that. The rest has defaults."""

    precisions = (FlushedSubnormals, Saturation, Truncation, StochasticRounding)

    @abstractmethod
    def formula(self) -> Formula: ...

    def variants(self) -> Iterator[Variant | Constant]:
        """Yields the mistakes that a kernel may make, the likeliest first, since each costs an evaluation."""
        return iter(())

    def cheaper_variant(self, values: Array, mistakes: list[Finding]) -> Variant | None:
        """Returns a cheaper way to compute the formula, if one may have given these values despite those mistakes."""
        return None

    def features(self) -> frozenset[str]:
        """Says which of "sum", "product", "convolution", "variance", "tanh" and "approximable" the formula has.

        They decide which kinds of cheaper arithmetic are looked for, as does "ends_in_sum".
        """
        return frozenset({"sum"})

    def expect(self, arithmetic: Arithmetic) -> Sampled:
        return Sampled.of(self.formula(), self.roundings, arithmetic)

    @cached_property
    def roundings(self) -> Roundings:
        """Returns the roundings that a correct kernel may make."""
        return Roundings(format_of(self.signature.compute_dtype), operands=self.narrow)

    @cached_property
    def narrow(self) -> Format | None:
        """Returns the 16-bit format of the data, if it has one."""
        dtype = self.signature.data_dtype
        return format_of(dtype) if is_float(dtype) and format_of(dtype).bits < FLOAT32.bits else None
