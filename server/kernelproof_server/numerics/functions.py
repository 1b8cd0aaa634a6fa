"""Computes every function of the expression language in float64."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import special

from kernelproof._dtypes import Array
from kernelproof._expression import Input, Node, Number


def _softplus(x: Array) -> Array:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _where(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition != 0, x, y)


def _as_number(comparison: np.ufunc) -> Callable[[Array, Array], Array]:
    return lambda x, y: np.where(comparison(x, y), 1.0, 0.0)


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": lambda x, y: np.power(*map(np.copy, np.broadcast_arrays(x, y))),  # a lone 0.5 would mean sqrt to NumPy
    "min": np.minimum,
    "max": np.maximum,
    "lt": _as_number(np.less),
    "le": _as_number(np.less_equal),
    "gt": _as_number(np.greater),
    "ge": _as_number(np.greater_equal),
    "eq": _as_number(np.equal),
    "ne": _as_number(np.not_equal),
    "where": _where,
    "sign": lambda x: np.where(x > 0, 1.0, np.where(x < 0, -1.0, 0.0)),
    "neg": np.negative,
    "abs": np.abs,
    "square": np.square,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "reciprocal": np.reciprocal,
    "exp": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "log": np.log,
    "log2": np.log2,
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
    "erfc": special.erfc,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "trunc": np.trunc,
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
    "hardsigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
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
