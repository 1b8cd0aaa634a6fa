"""Tells the judge what an Elementwise expression computes, and how its kernels go wrong."""

from collections.abc import Iterator

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._expression import Apply, Input, Node, walk

from ...explain.expressions import function_mistakes
from ...explain.failure import Failure, Hypothesis
from ...explain.rearranged import with_scale
from ...explain.rules import Rules
from ...families.map import MapExpectation
from ...numerics.arithmetic import Arithmetic
from ...numerics.everywhere import never_negative
from ...numerics.formats import format_of

_IDENTITY_IF_POSITIVE = ("relu", "abs", "leaky_relu", "elu")


class ElementwiseRules(Rules):
    def expect(self, arithmetic: Arithmetic) -> MapExpectation:
        operands = tuple(np.broadcast_to(self.input(slot), self.shape) for slot in range(len(self.inputs)))
        return MapExpectation(self.shape, arithmetic, self._tree, operands, format_of(self.signature.data_dtype))

    def mistakes(self, failure: Failure) -> Iterator[Hypothesis]:
        return with_scale(failure, function_mistakes(failure))

    def wrong_shapes(self) -> Iterator[tuple[str, Shape]]:
        return (("one input's shape, without broadcasting,", spec.shape) for spec in self.signature.inputs if spec)

    def weak_inputs(self) -> Iterator[str]:
        for node in dict.fromkeys(walk(self._tree)):
            if isinstance(node, Apply) and node.function in _IDENTITY_IF_POSITIVE:
                argument = node.arguments[0]
                if isinstance(argument, Input) and never_negative(self.input(argument.index)):
                    name = self.signature.input_names[argument.index]
                    yield f"{name} has no negative value, so a kernel that skips {node.function} would pass."

    @property
    def _tree(self) -> Node:
        assert self.signature.tree is not None
        return self.signature.tree
