"""One output of a function, as the judge sees it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from kernelproof._signature import Signature

from ...explain.sampled.rules import Constant, SampledRules, Variant
from ...numerics.formats import FLOAT32, FLOAT64, Format
from ...numerics.noise import Roundings
from .formula import GraphFormula
from .graph import Step, given, in_order
from .mutations import Mutations
from .operators import APPROXIMABLE, CASTS, PRODUCTS, TANH_LIKE, is_exact, is_pointwise
from .torch_noise import format_for

_FEATURES = {
    "product": PRODUCTS,
    "convolution": {"convolution", "convolution_backward"},
    "tanh": TANH_LIKE | {"erf"},
    "approximable": APPROXIMABLE,
}
_WITH_VARIANCE = ("var", "std", "layer_norm", "group_norm", "batch_norm")


class OutputSignature(Signature[Any]):
    """A function has no op of the client's, and no expression."""

    @property
    def tree(self) -> None:
        return None

    @property
    def output_names(self) -> tuple[str, ...]:
        return ("values",)

    @property
    def axis_names(self) -> tuple[str, ...]:
        return tuple(f"axis {axis}" for axis in range(len(self.outputs[0].shape) or 1))


@dataclass(frozen=True, eq=False)
class FunctionRules(SampledRules):
    graph: GraphFormula
    with_mutations: bool

    def formula(self) -> GraphFormula:
        return self.graph

    def variants(self) -> Iterator[Variant | Constant]:
        evaluation = self.graph.evaluation
        return iter(
            Mutations(evaluation.outputs[self.graph.position], evaluation.device) if self.with_mutations else ()
        )

    def features(self) -> frozenset[str]:
        names = {step.name for step in self._primitives}
        features = {feature for feature, steps in _FEATURES.items() if names & steps}
        if not all(is_exact(step) or is_pointwise(step) for step in self._primitives):
            features.add("sum")
        if any(word in step.origin.partition(" ")[0] for step in self._primitives for word in _WITH_VARIANCE):
            features.add("variance")
        computed = (step for step in reversed(self._primitives) if not (is_exact(step) or step.name in CASTS))
        if next((step.name for step in computed), None) == "sum":
            features.add("ends_in_sum")
        return frozenset(features)

    def weak_inputs(self) -> Iterator[str]:
        return iter(())

    @cached_property
    def roundings(self) -> Roundings:
        """Every output has the same, so that they share their runs."""
        steps = in_order(self.graph.evaluation.primitives)
        in_double = all(step.spec.dtype.itemsize == 8 for step in self.graph.evaluation.primitives if step.is_float)
        in_double = in_double and any(step.is_float for step in self.graph.evaluation.primitives)
        operands = _narrowest([step for step in steps if step.op is given])
        return Roundings(FLOAT64 if in_double else FLOAT32, operands=operands)

    @cached_property
    def narrow(self) -> Format | None:
        return _narrowest(self._primitives)

    @cached_property
    def _primitives(self) -> list[Step]:
        return in_order([self.graph.evaluation.primitives[self.graph.position]])


def _narrowest(steps: list[Step]) -> Format | None:
    """The less precise of the 16-bit formats that these steps have."""
    dtypes = {spec.dtype for step in steps for spec in step.specs if spec}
    formats = [format_for(dtype) for dtype in dtypes if dtype.is_floating_point and dtype.itemsize == 2]
    return min(formats, key=lambda format: format.bits, default=None)
