import itertools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from kernelproof import Elementwise
from kernelproof._arguments import Shape
from kernelproof._dtypes import FLOATS
from kernelproof._expression import COMPARISONS, Input, Node, Number
from kernelproof._problem import Problem
from kernelproof._signature import Signature

from ..fills import filled, normal_fill, on_special_data

REFERENCE_CASES = "^elementwise/expression [12] float16"
VERIFIED_GROUPS: tuple[str, ...] = ("elementwise",)
UNBATCHED_INPUTS: tuple[str, ...] = ()

# Between them, these use every function.
_CHECKED: dict[str, list[Shape]] = {
    "silu(a) * b": [(70_001,), (70_001,)],
    "gelu(a + b)": [(3, 17, 64), (64,)],
    "a * b + c - d / (1 + square(e)) + f": [(2, 1, 5, 7), (3, 1, 1), (7,), (2, 3, 5, 1), (1,), ()],
    "max(floor(a), ceil(b)) + min(neg(relu(a)), clip(b, -1, 1))": [(33, 1), (1, 31)],
    "leaky_relu(a, 0.1) + elu(a, 1) + sigmoid(a) + softplus(a) + gelu_tanh(a) + hardswish(a) + mish(a)": [(1031,)],
    "log(1 + exp(a)) + log1p(sqrt(abs(a))) + expm1(a) + rsqrt(2 + sin(a)) + reciprocal(2 + cos(a))": [(257,)],
    "asin(tanh(a)) + acos(erf(b)) + atanh(sin(a) / 2) + tan(atan(b) / 2)": [(5, 13), (5, 13)],
    "asinh(sinh(a)) + acosh(1 + cosh(a)) + abs(a) ** b": [(129,), (129,)],
    "where(a > b, exp2(a), log2(b - a)) + erfc(a) * (a <= 0) + hardsigmoid(4 * b) * (b >= 0)": [(9, 65), (65,)],
    "round(4 * a) + trunc(4 * b) * sign(a) + (round(a) == round(b)) - (sign(a) != sign(b))": [(515,), (515,)],
    "a < b": [(7, 1033), (1033,)],
}

_TIMED = {"a + b": 2, "relu(a)": 1, "gelu(a)": 1, "neg(relu(a))": 1, "silu(a) * b": 2}


def check_problems() -> Iterator[Problem]:
    for (number, (expression, shapes)), dtype in itertools.product(enumerate(_CHECKED.items(), 1), FLOATS):
        yield filled(f"elementwise/expression {number} {dtype}", Elementwise(expression), shapes, dtype)
    yield from on_special_data(Elementwise("neg(relu(a))"))


def bench_problems() -> Iterator[tuple[str, Problem]]:
    for text, count in _TIMED.items():
        inputs = tuple(normal_fill((2**27,), "float16", seed) for seed in range(count))
        yield "elementwise", Problem(text, Elementwise(text), inputs)


def in_pytorch(signature: Signature[Any], tensors: list[Any]) -> Callable[[], Any]:
    """It also evaluates an epilogue, given y and the extras."""
    import torch
    from torch.nn import functional

    renamed: dict[str, Callable[..., Any]] = {
        "add": operator.add,
        "sub": operator.sub,
        "mul": operator.mul,
        "div": operator.truediv,
        "pow": operator.pow,
        **{name: getattr(operator, name) for name in COMPARISONS},
        "min": torch.minimum,
        "max": torch.maximum,
        "gelu_tanh": lambda a: functional.gelu(a, approximate="tanh"),
    }

    def evaluate(node: Node) -> Any:
        if isinstance(node, Input):
            return tensors[node.index]
        if isinstance(node, Number):
            return node.value
        name = node.function
        function = renamed.get(name) or getattr(functional, name, None) or getattr(torch, name)
        return function(*map(evaluate, node.arguments))

    tree = signature.tree
    assert tree is not None
    return lambda: evaluate(tree)
