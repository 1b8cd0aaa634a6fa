import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Self

import numpy as np

from .._arguments import Shape, refuse
from .._draw.data import make_data, without_payloads
from .._draw.draw import Draw, DrawnInputs
from .._draw.genes import ANY_WIDTH
from .._dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, PROMOTED, Array, DType, as_dtype, promote, round_to
from .._errors import InvalidArgument
from .._expression import ARITY, ELEMENTWISE_NAMES, Apply, Input, Node, Number, input_count, is_comparison, parse
from .._tensors import Tensor, TensorSpec
from .op import ExpressionField, GivenShape, Op, Specs, Work, as_flag

_SWEPT = (
    *("a + b", "a - b", "a * b", "a / b", "pow(a, b)", "min(a, b)", "max(a, b)"),
    *(f"{function}(a)" for function, arity in ARITY.items() if arity == 1),
    *("leaky_relu(a, 0.125)", "elu(a, 1.5)", "clip(a, -1, 2)"),
    *("leaky_relu(a, 0.01)", "leaky_relu(a, 2)", "leaky_relu(a, -0.5)", "elu(a, 1)"),
    *("neg(relu(a))", "silu(a) * b", "gelu(a + b)", "a * b + c", "relu(a * b + c) - d"),
    *("where(a > 0, a, b)", "where(a <= b, b, c)", "(a >= 0) * b"),
)
# PyTorch gives an integer for these, if all their arguments are integers.
_KEEP_INTEGERS = (
    *("add", "sub", "mul", "pow", "min", "max", "neg", "abs", "square", "floor", "ceil", "round", "trunc", "sign"),
    *("relu", "clip", "where"),
)

# Each expression meets each dtype on a matrix that has room for every range of values.
_EVERY_RANGE = {"ndim": 2, "outer0": 4, "length": ANY_WIDTH, "broadcast": 0, "data": "every range"}
_IMAGES = {"ndim": 4, "outer0": 2, "outer1": 24, "outer2": 14, "length": 14, "broadcast": 1, "b rank": 0}
_LAYERS = (
    {"length": ANY_WIDTH},
    _IMAGES | {f"a{axis} is 1": 0 for axis in range(4)} | {"b1 is 1": 0, "b2 is 1": 1, "b3 is 1": 1},  # b by channel
)


@dataclass(frozen=True)
class Elementwise(Op):
    """An expression over one to six broadcast inputs, named a to f: "silu(a) * b", or just "relu"."""

    expression: str = field(metadata=as_flag("such as 'silu(a) * b'.", spellings=("--expression", "-e")))

    _inputs = tuple(ELEMENTWISE_NAMES)
    _expression = ExpressionField("expression", ELEMENTWISE_NAMES)

    def __post_init__(self) -> None:
        parse("expression", self.expression, ELEMENTWISE_NAMES)

    def output_shape(self, *shapes: GivenShape) -> Shape:
        named = self._shapes(shapes)
        parse("expression", self.expression, ELEMENTWISE_NAMES, len(named))
        output: Shape = ()
        for name, shape in named.items():
            pairs = list(zip_longest(reversed(output), reversed(shape), fillvalue=1))
            if any(left != right and 1 not in (left, right) for left, right in pairs):
                raise refuse(name, f"a shape that broadcasts with that of the earlier inputs, {output}", shape)
            output = tuple(right if left == 1 else left for left, right in reversed(pairs))
        return output

    def _adapt(self, given: tuple[object, ...], tensors: tuple[Tensor | None, ...]) -> tuple[Tensor | None, ...]:
        """As in PyTorch, a Python number beside nothing but integer tensors is a float32."""
        pairs = [(tensor, type(value) in (int, float)) for tensor, value in zip(tensors, given, strict=True)]
        dtypes = [tensor.dtype for tensor, is_number in pairs if tensor is not None and not is_number]
        if not dtypes or any(dtype in FLOATS for dtype in dtypes):
            return tensors
        return tuple(round_to(np.asarray(tensor), FLOAT32) if is_number else tensor for tensor, is_number in pairs)

    def _data_dtype(self, specs: Specs) -> DType:
        for name, spec in specs.items():
            as_dtype(name, spec.dtype, FLOATS + PROMOTED)
        values = [specs[ELEMENTWISE_NAMES[index]] for index in _value_inputs(self._tree)]
        floats = [spec for spec in values if spec.dtype in FLOATS]
        floats = floats or [spec for spec in specs.values() if spec.dtype in FLOATS]
        if not floats:
            return self._dtype_for_integers()
        # As in PyTorch, an integer or a zero-dimensional input does not widen the others.
        deciding = [spec for spec in floats if spec.shape] or floats
        return promote([spec.dtype for spec in deciding])

    def _dtype_for_integers(self) -> DType:
        tree = self._tree
        sides = tree.arguments if isinstance(tree, Apply) and is_comparison(tree) else (tree,)
        if not any(isinstance(side, Apply) for side in sides):
            return FLOAT64  # A cast or a comparison is exact, and float32 does not hold every int32.
        if not any(map(_gives_float, sides)):
            raise InvalidArgument(
                f"a: expected a dtype among {', '.join(dtype.name for dtype in FLOATS)} for at least one input, "
                f"since {self.expression!r} would be integer arithmetic, which Elementwise does not have"
            )
        return FLOAT32

    def _out_dtypes(self, data_dtype: DType) -> tuple[DType, ...]:
        return (BOOL, *FLOATS) if is_comparison(self._tree) else super()._out_dtypes(data_dtype)

    @property
    def _tree(self) -> Node:
        return parse("expression", self.expression, ELEMENTWISE_NAMES)

    def _work(self, specs: Specs, output: TensorSpec) -> Work:
        return Work()

    def _case_params(self, specs: Specs) -> dict[str, object]:
        size = math.prod(self.output_shape(*self._in_order(specs)))
        broadcast = any(spec.size != size for spec in specs.values())
        return super()._case_params(specs) | {"inputs": len(specs), "broadcast": broadcast}

    def _sweep_input(self, name: str, spec: TensorSpec, pattern: str, seed: int) -> Array:
        values = make_data(pattern, *spec, seed)
        # pow(1, NaN) and pow(NaN, 0) are 1, but for a signalling NaN some libraries give NaN.
        return without_payloads(values) if "pow" in self.expression or "**" in self.expression else values

    @classmethod
    def _example(cls) -> Self:
        return cls("a")

    @classmethod
    def _draw(cls, draw: Draw) -> tuple[Self, DrawnInputs]:
        layers = [_EVERY_RANGE | {"expression": text} for text in draw.choices.get("expression", _SWEPT)]
        draw.genes.layers([*layers, *_LAYERS])
        op = cls(draw.parameter("expression", _SWEPT))
        count = max(input_count(op.expression, ELEMENTWISE_NAMES), len(draw.shapes))
        if draw.given(0) is not None:
            return op, (draw.given(0),) * count
        rank = draw.ndim({1: 3, 2: 3, 3: 3, 4: 2})
        output = (*draw.outer_sizes(rank - 1), draw.row_length(rank))
        if count == 1 or not draw.genes.weighted("broadcast", {0: 2, 1: 3}):
            return op, (output,) * count
        first = output if draw.inplace else draw.broadcast("a", output, keep_rank=True)
        return op, (first, *(draw.broadcast(name, output) for name in ELEMENTWISE_NAMES[1:count]))


def _value_arguments(node: Apply) -> tuple[Node, ...]:
    """Returns the arguments that PyTorch takes a result's dtype from, which leaves out whatever is only tested."""
    return () if is_comparison(node) else node.arguments[node.function == "where" :]


def _value_inputs(node: Node) -> Iterator[int]:
    if isinstance(node, Input):
        yield node.index
    elif isinstance(node, Apply):
        for argument in _value_arguments(node):
            yield from _value_inputs(argument)


def _gives_float(node: Node) -> bool:
    """Returns whether PyTorch would give a float if every input were an integer. A whole number counts as one too."""
    if not isinstance(node, Apply):
        return isinstance(node, Number) and not node.value.is_integer()
    if node.function in _KEEP_INTEGERS:
        return any(map(_gives_float, _value_arguments(node)))
    return not is_comparison(node)
