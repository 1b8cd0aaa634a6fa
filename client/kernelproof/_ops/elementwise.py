from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from .._arguments import Shape, as_shape, refuse
from .._expression import ELEMENTWISE_NAMES, parse


@dataclass(frozen=True)
class Elementwise:
    """An expression over one to six broadcast inputs, named a to f: "silu(a) * b", or just "relu"."""

    expression: str

    def __post_init__(self) -> None:
        parse("expression", self.expression, ELEMENTWISE_NAMES)

    def resolve(self, *shapes: Sequence[int] | None) -> "Elementwise":
        """This op, once it is known to fit inputs of these shapes."""
        self.output_shape(*shapes)
        return self

    def output_shape(self, *shapes: Sequence[int] | None) -> Shape:
        if len(shapes) > len(ELEMENTWISE_NAMES):
            raise refuse("inputs", f"at most {len(ELEMENTWISE_NAMES)} tensors", len(shapes))
        parse("expression", self.expression, ELEMENTWISE_NAMES, len(shapes))
        output: Shape = ()
        for name, given in zip(ELEMENTWISE_NAMES, shapes, strict=False):
            shape = as_shape(name, given)
            pairs = list(zip_longest(reversed(output), reversed(shape), fillvalue=1))
            if any(left != right and 1 not in (left, right) for left, right in pairs):
                raise refuse(name, f"a shape that broadcasts with that of the earlier inputs, {output}", shape)
            output = tuple(right if left == 1 else left for left, right in reversed(pairs))
        return output
