"""Turns an expression tree into a CUDA header. Its numbers stay outside, so that a new constant needs no compile."""

from kernelproof._expression import COMPARISONS, Apply, Input, Node, Number

_IN_CUDA = (
    "sqrt rsqrt exp exp2 expm1 log log2 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc "
    "floor ceil trunc"
)
_IN_FUNCTIONS_CUH = "sigmoid softplus gelu gelu_tanh hardsigmoid hardswish mish"

# The arguments are names of values, so a row may use one twice.
CODE = {
    **{name: name + "({0})" for name in f"{_IN_CUDA} {_IN_FUNCTIONS_CUH}".split()},
    **{name: f"Real({{0}} {symbol} {{1}})" for name, symbol in COMPARISONS.items()},
    "where": "{0} != 0 ? {1} : {2}",
    "sign": "Real({0} > 0) - Real({0} < 0)",
    "round": "rint({0})",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "pow": "pow({0}, {1})",
    "min": "smaller({0}, {1})",
    "max": "larger({0}, {1})",
    "neg": "-{0}",
    "abs": "fabs({0})",
    "square": "{0} * {0}",
    "reciprocal": "1 / {0}",
    "relu": "larger({0}, Real(0))",
    "leaky_relu": "{0} > 0 ? {0} : {0} * {1}",
    "elu": "{0} > 0 ? {0} : {1} * expm1_of_negative({0})",
    "clip": "smaller(larger({0}, {1}), {2})",
    "silu": "{0} * sigmoid({0})",
}
# pow() costs some sixty instructions, which the usual exponents are spared.
_POWERS: dict[Node, str] = {
    Number(2.0): "{0} * {0}",
    Number(3.0): "{0} * {0} * {0}",
    Number(-1.0): "1 / {0}",
    Number(0.5): "isinf({0}) ? fabs({0}) : fabs(sqrt({0}))",
}

_HEADER = """#pragma once
#include "functions.cuh"

constexpr int NUMBER_COUNT = {count};

template <class Real> DEVICE Real evaluate(const Real* inputs, const Real* numbers) {{
{steps}  return {result};
}}
"""


def expression_header(tree: Node) -> tuple[str, tuple[float, ...]]:
    """The text of "expression.cuh", and the NUMBER_COUNT numbers (at least one) to pass to its evaluate()."""
    steps: list[str] = []
    numbers: list[float] = []

    def name_of(node: Node) -> str:
        if isinstance(node, Input):
            return f"inputs[{node.index}]"
        if isinstance(node, Number):
            numbers.append(node.value)
            return f"numbers[{len(numbers) - 1}]"
        code = _code_of(node).format(*map(name_of, node.arguments))
        steps.append(f"  const Real step{len(steps)} = {code};\n")
        return f"step{len(steps) - 1}"

    result = name_of(tree)
    padded = tuple(numbers) or (0.0,)
    return _HEADER.format(count=len(padded), steps="".join(steps), result=result), padded


def _code_of(node: Apply) -> str:
    if node.function == "pow" and node.arguments[1] in _POWERS:
        return _POWERS[node.arguments[1]]
    return CODE[node.function]
