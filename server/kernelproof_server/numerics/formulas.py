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
_COSINES = ("sqrt((1 - a) * (1 + a))", "sqrt(1 - a * a)")  # These belong to the angle whose sine is a.
_LARGE = (2**8, 2**63)  # A square may overflow float16 or bfloat16 from here on, so kernels switch to log(2 a).
_ACOSH = "log1p(sqrt(a - 1) * (sqrt(a + 1) + sqrt(a - 1)))"
_LOG_2 = math.log(2)

# These are `narrow_steps`. Each step may round or not, and each chain may be regrouped, so a row covers many kernels.
FORMULAS: dict[str, tuple[Node, ...]] = {
    name: tuple(map(_parsed, texts))
    for name, texts in {
        "div": ("a * reciprocal(b)",),
        "expm1": ("tanh(0.5 * a) * (exp(a) + 1)",),
        "exp2": (f"exp(a * {_LOG_2})",),
        "log2": (f"log(a) / {_LOG_2}", f"log(a) * {1 / _LOG_2}"),
        "asin": (f"2 * atan(a / (1 + {cosine}))" for cosine in _COSINES),
        "acos": (f"abs({math.pi} * (a < 0) - atan({cosine} / abs(a)))" for cosine in _COSINES),
        "asinh": (
            f"sign(a) * where(abs(a) < {large}, log1p(abs(a) + a * a / (1 + sqrt(1 + a * a))), log(abs(a)) + {_LOG_2})"
            for large in _LARGE
        ),
        "acosh": (_ACOSH, f"where(a < {_LARGE[0]}, {_ACOSH}, log(a) + {_LOG_2})"),
        "atanh": ("0.5 * (log1p(a) - log1p(-a))",),
        "sigmoid": ("reciprocal(1 + exp(-a))", "exp(min(a, 0)) / (1 + exp(-abs(a)))"),
        "silu": ("a * sigmoid(a)", "a / (1 + exp(-a))"),
        "softplus": ("max(a, 0) + log1p(exp(-abs(a)))", "max(log(1 + exp(min(a, 20))), a)"),
        "mish": ("a * tanh(softplus(a))",),
        "gelu": (f"0.5 * a * (1 + erf(a * {math.sqrt(0.5)}))", f"0.5 * a * (1 + erf(a / {math.sqrt(2)}))"),
        "gelu_tanh": (
            f"0.5 * a * (1 + tanh({_TANH_SCALE} * (a + {_TANH_CUBIC} * a * a * a)))",
            f"0.5 * a * (1 + tanh(sqrt({2 / math.pi}) * (a + {_TANH_CUBIC} * a * a * a)))",
            f"a * sigmoid(a * ({2 * _TANH_SCALE} + {2 * _TANH_SCALE * _TANH_CUBIC} * a * a))",
        ),
        "hardsigmoid": (f"clip(a + 3, 0, 6) * {1 / 6}", f"clip(a * {1 / 6} + 0.5, 0, 1)"),
        "hardswish": (f"a * clip(a + 3, 0, 6) * {1 / 6}", f"a * clip(a * {1 / 6} + 0.5, 0, 1)"),
        "elu": ("max(a, 0) + b * expm1(min(a, 0))", "max(a, 0) + b * (exp(min(a, 0)) - 1)"),
    }.items()
}
