"""PyTorch's common pointwise operators as Elementwise expressions."""

import math
from typing import Any

from kernelproof._expression import ELEMENTWISE_NAMES
from kernelproof._ops import Elementwise

from .graph import Step

_SAME_NAME = (
    "neg abs sqrt rsqrt reciprocal exp exp2 expm1 log log2 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh "
    "atanh erf erfc floor ceil trunc relu sigmoid silu hardsigmoid hardswish mish"
)
# The numbers are the positions of an operator's arguments. Its _foreach form has them in the same order.
_EXPRESSIONS = {
    **{name: f"{name}({{0}})" for name in _SAME_NAME.split()},
    "_to_copy": "{0}",
    "add": "{0} + {2} * {1}",
    "sub": "{0} - {2} * {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "pow": "{0} ** {1}",
    "addcmul": "{0} + {3} * {1} * {2}",
    "addcdiv": "{0} + {3} * {1} / {2}",
    "lerp": "{0} + {2} * ({1} - {0})",
    "gelu": "gelu({0})",
    "threshold_backward": "where({1} <= {2}, 0, {0})",
    "tanh_backward": "{0} * (1 - {1} * {1})",
    "sigmoid_backward": "{0} * (1 - {1}) * {1}",
    "native_dropout_backward": "{0} * {1} * {2}",
}


def as_elementwise(step: Step, position: int) -> tuple[Elementwise, list[Step]] | None:
    """The op and the inputs that give the step's result at that position."""
    name = step.name.removeprefix("_foreach_")
    if name not in _EXPRESSIONS or step.arguments.get("rounding_mode"):
        return None
    expression = _EXPRESSIONS[name]
    if step.arguments.get("approximate") == "tanh":
        expression = "gelu_tanh({0})"
    values = [one[position] if isinstance(one, tuple) else one for one in step.arguments.values()]
    if name.startswith("addc") and "scalars" in step.arguments and isinstance(values[3], Step):
        return None  # One tensor holds a factor for each entry of the lists.
    reads: list[Step] = []
    operands = [_operand(value, reads) for value in values[: _arity(expression)]]
    if None in operands:
        return None
    # A factor that is left at 1 is no step, and a rounding must not be allowed for it.
    return Elementwise(expression.format(*operands, "1.0").replace(" 1.0 * ", " ")), reads


def _arity(expression: str) -> int:
    return sum(f"{{{position}}}" in expression for position in range(len(ELEMENTWISE_NAMES)))


def _operand(value: Any, reads: list[Step]) -> str | None:
    if isinstance(value, Step):
        reads.append(value)
        return ELEMENTWISE_NAMES[len(reads) - 1]
    if not isinstance(value, int | float) or not math.isfinite(value):
        return None
    return repr(float(value)) if math.copysign(1, value) > 0 else f"({float(value)!r})"
