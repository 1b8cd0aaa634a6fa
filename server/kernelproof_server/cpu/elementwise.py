"""Expressions, evaluated one function at a time."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from kernelproof._dtypes import FLOAT64, Array, DType, round_to
from kernelproof._expression import Input, Node, Number
from kernelproof._signature import Signature

from ..backend import Checkpoint, Inputs
from .pieces import PIECE, pieces

_ROUNDED_ONCE: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "where": np.where,
    "sign": lambda x: np.nan_to_num(np.sign(x)),
    "neg": np.negative,
    "abs": np.abs,
    "square": np.square,
    "sqrt": np.sqrt,
    "reciprocal": np.reciprocal,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "trunc": np.trunc,
    "relu": lambda x: np.where(x < 0, 0, x),
    "leaky_relu": lambda x, slope: np.where(x > 0, x, x * slope),
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
}
# NumPy's float32 accuracy depends on the processor, so these work in float64 and round their result.
_WIDENED: dict[str, Callable[..., Any]] = {
    "pow": np.power,
    "rsqrt": lambda x: 1 / np.sqrt(x),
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
    "elu": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x)),
    "sigmoid": special.expit,
    "silu": lambda x: x * special.expit(x),
    "softplus": lambda x: np.logaddexp(x, 0),
    "gelu": lambda x: x * special.ndtr(x),
    "gelu_tanh": lambda x: x * special.expit(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x)),
    "hardsigmoid": lambda x: np.clip(x + 3, 0, 6) / 6,
    "hardswish": lambda x: x * (np.clip(x + 3, 0, 6) / 6),
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
}


def elementwise(signature: Signature[Any], inputs: Inputs, outputs: Sequence[Array], checkpoint: Checkpoint) -> None:
    assert signature.tree is not None
    apply_expression(signature.tree, inputs, outputs[0], signature.compute_dtype, checkpoint)


def apply_expression(tree: Node, inputs: Inputs, output: Array, dtype: DType, checkpoint: Checkpoint) -> None:
    output = np.atleast_1d(output)
    operands = [x if x.shape == output.shape else np.broadcast_to(x, output.shape) for x in inputs if x is not None]
    for piece in pieces(output.shape, PIECE // 8):
        values = [operand[piece].astype(dtype, copy=False) for operand in operands]
        output[piece] = round_to(_evaluate(tree, values, dtype, checkpoint), output.dtype)


def _evaluate(node: Node, values: Sequence[Array], dtype: DType, checkpoint: Checkpoint) -> Array:
    checkpoint()
    if isinstance(node, Input):
        return values[node.index]
    if isinstance(node, Number):
        return np.array(node.value).astype(dtype)
    arguments = [_evaluate(argument, values, dtype, checkpoint) for argument in node.arguments]
    if node.function in _ROUNDED_ONCE:
        return np.asarray(_ROUNDED_ONCE[node.function](*arguments), dtype)
    return np.asarray(_WIDENED[node.function](*(x.astype(FLOAT64, copy=False) for x in arguments)), dtype)
