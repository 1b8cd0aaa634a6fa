"""Computes every function of the expression language in float64."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from kernelproof._dtypes import Array
from kernelproof._expression import Input, Node, Number


def _softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": lambda x, y: np.power(*map(np.copy, np.broadcast_arrays(x, y))),  # a lone 0.5 would mean sqrt to NumPy
    "min": np.minimum,
    "max": np.maximum,
    "neg": np.negative,
    "abs": np.abs,
    "square": np.square,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "reciprocal": np.reciprocal,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "erf": special.erf,
    "floor": np.floor,
    "ceil": np.ceil,
    "relu": lambda x: np.maximum(x, 0.0),
    "leaky_relu": lambda x, slope: np.where(x > 0, x, x * slope),
    "elu": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "softplus": _softplus,
    "gelu": lambda x: x * special.ndtr(x),
    # 1 + tanh(z) cancels for negative z; 2 sigmoid(2z) is the same and does not.
    "gelu_tanh": lambda x: x / (1 + np.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))),
    "hardswish": lambda x: x * (np.clip(x + 3, 0, 6) / 6),
    "mish": lambda x: x * np.tanh(_softplus(x)),
}


def evaluate(node: Node, inputs: Sequence[Array]) -> Array:
    """Returns the value of an expression over float64 inputs."""
    if isinstance(node, Input):
        return inputs[node.index]
    if isinstance(node, Number):
        return np.array([node.value])
    return FUNCTIONS[node.function](*(evaluate(argument, inputs) for argument in node.arguments))
