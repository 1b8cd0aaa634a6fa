"""Lists the formulas by which kernels take a named function in several steps, rounding between them."""

import math

from kernelproof._expression import ELEMENTWISE_NAMES, Node, Number, parse


def _parsed(text: str) -> Node:
    return parse("expression", text, ELEMENTWISE_NAMES)


# PyTorch takes these in steps, so they are correct.
USUAL_STEPS: dict[tuple[object, ...], Node] = {
    ("rsqrt",): _parsed("1 / sqrt(a)"),
    ("pow", Number(-0.5)): _parsed("1 / sqrt(a)"),
    ("pow", Number(0.5)): _parsed("sqrt(a)"),
    ("pow", Number(3.0)): _parsed("square(a) * a"),
    ("pow", Number(-2.0)): _parsed("1 / square(a)"),
}

_TANH_SCALE, _TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715

# These are `narrow_steps`. Each step may round or not, and each chain may be regrouped, so a row covers many kernels.
FORMULAS: dict[str, tuple[Node, ...]] = {
    name: tuple(map(_parsed, texts))
    for name, texts in {
        "div": ("a * reciprocal(b)",),
        "expm1": ("tanh(0.5 * a) * (exp(a) + 1)",),
        "sigmoid": ("reciprocal(1 + exp(-a))", "exp(min(a, 0)) / (1 + exp(-abs(a)))"),
        "silu": ("a * sigmoid(a)", "a / (1 + exp(-a))"),
        "softplus": ("max(a, 0) + log1p(exp(-abs(a)))", "max(log(1 + exp(min(a, 20))), a)"),
        "mish": ("a * tanh(softplus(a))",),
        "gelu": (f"0.5 * a * (1 + erf(a * {math.sqrt(0.5)}))", f"0.5 * a * (1 + erf(a / {math.sqrt(2)}))"),
        "gelu_tanh": (
            f"0.5 * a * (1 + tanh({_TANH_SCALE} * (a + {_TANH_CUBIC} * a * a * a)))",
            f"a * sigmoid(a * ({2 * _TANH_SCALE} + {2 * _TANH_SCALE * _TANH_CUBIC} * a * a))",
        ),
        "hardswish": (f"a * clip(a + 3, 0, 6) * {1 / 6}", f"a * clip(a * {1 / 6} + 0.5, 0, 1)"),
        "elu": ("max(a, 0) + b * expm1(min(a, 0))", "max(a, 0) + b * (exp(min(a, 0)) - 1)"),
    }.items()
}
