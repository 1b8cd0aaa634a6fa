"""Lists how far a good implementation of each function may stray, and where the function turns or ends.

Errors are in ulps of the compute type, and cover CUDA's documented limits and what PyTorch and ONNX Runtime do.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._expression import COMPARISONS

from .formats import Format

# This gives an absolute error, from the result's magnitude, the compute format and the arguments.
Error = Callable[..., Array | float]

_TANH_APPROX = 2.0**-10.9  # PTX documents a relative error of 2^-11 for tanh.approx
SFU = 2.0**-20.5  # and an absolute one of about 2^-21 for lg2.approx, sin.approx and cos.approx


class Accuracy(NamedTuple):
    ulps: float | None  # None: exact. 0: correctly rounded.
    extra: Error | None = None
    turns: tuple[float, ...] = ()  # of the first argument: turning points, and the ends of the domain
    fast: Error | None = None  # what fast_math adds
    floor_16_bit: float = 0  # an absolute error, in u, of the shorter formula that PyTorch uses for 16-bit data


def _exp(y: Array, f: Format, x: Array) -> Array:
    """Allows for computing exp2(x log2 e), as GPUs do, which magnifies the rounding of that product."""
    return 2.5 * f.unit * np.minimum(np.abs(x), 1000) * y


def _gate(y: Array, f: Format, x: Array) -> Array:
    """Allows for x times a gate that is good to a few u in absolute terms, as ONNX Runtime's sigmoid is."""
    return 4 * f.unit * np.minimum(np.abs(x), 32) + _exp(y, f, np.minimum(x, 0))


def _gelu(y: Array, f: Format, x: Array) -> Array:
    return 8 * f.unit * np.abs(x)


def _mish(y: Array, f: Format, x: Array) -> Array:
    return 2 * f.smallest_normal * np.abs(x) + _exp(y, f, np.minimum(x, 0))


def _softplus(y: Array, f: Format, x: Array) -> Array:
    return np.where(x > 20, 1.01 * np.exp(-x), 0) + _exp(y, f, np.minimum(x, 0))


def _erfc(y: Array, f: Format, x: Array) -> Array:
    """Allows for the exp(-x * x) in its tail, and for the reference, which gives 0 for most subnormal results."""
    return _exp(y, f, np.square(np.maximum(x, 0))) + f.smallest_normal


def _pow_by_logarithm(y: Array, f: Format, x: Array, power: Array) -> Array:
    return SFU * y * np.abs(power) * (1 + np.minimum(np.abs(np.log(np.abs(x))), 1000))


def _float64_reduction(y: Array, f: Format, x: Array) -> Array | float:
    """ONNX Runtime's float64 sine and cosine lose their relative accuracy near their zeros."""
    return 4 * f.unit * np.minimum(np.abs(x), 1) if f.bits == 53 else 0.0


def _subnormal_products(y: Array, f: Format, x: Array) -> Array:
    """ONNX Runtime's tanh is a ratio of polynomials with small coefficients, and a tiny x times those is subnormal."""
    return np.minimum(y, f.smallest_normal / 1024)


def _sine_unit(y: Array, f: Format, x: Array) -> Array:
    return np.asarray(SFU + 4 * f.unit * np.minimum(np.abs(x), 1 << 14))  # beyond that they are simply wrong


def _near_one(y: Array, f: Format, *_: Array) -> float:
    """Allows for a formula that passes through a value near 1, such as log(1 + x) or exp(x) - 1."""
    return SFU


def _gate_by_tanh(y: Array, f: Format, x: Array) -> Array:
    return _TANH_APPROX / 2 * np.abs(x)


ACCURACY: dict[str, Accuracy] = {
    **dict.fromkeys(("min", "max", "neg", "floor", "ceil", "round", "trunc", "relu", "clip"), Accuracy(None)),
    **dict.fromkeys((*COMPARISONS, "where", "sign"), Accuracy(None)),
    **dict.fromkeys(("add", "sub", "mul"), Accuracy(0)),
    "abs": Accuracy(None, turns=(0,)),
    "square": Accuracy(0, turns=(0,)),
    "leaky_relu": Accuracy(0, turns=(0,)),
    "div": Accuracy(2),
    "reciprocal": Accuracy(2),
    "sqrt": Accuracy(2, turns=(0,)),
    "rsqrt": Accuracy(3, turns=(0,)),
    "pow": Accuracy(5, turns=(0, 1), fast=_pow_by_logarithm),
    "exp": Accuracy(3, _exp),
    "exp2": Accuracy(3, _exp),
    "expm1": Accuracy(4, _exp, fast=_near_one),
    "log": Accuracy(4, turns=(0,), fast=_near_one),
    "log2": Accuracy(4, turns=(0,), fast=_near_one),
    "log1p": Accuracy(4, turns=(-1,), fast=_near_one),
    "sin": Accuracy(4, _float64_reduction, fast=_sine_unit),
    "cos": Accuracy(4, _float64_reduction, fast=_sine_unit),
    "tan": Accuracy(5, fast=lambda y, f, x: _sine_unit(y, f, x) * (1 + y) ** 2),
    "asin": Accuracy(4, turns=(-1, 1)),
    "acos": Accuracy(4, turns=(-1, 1)),
    "atan": Accuracy(4),
    "sinh": Accuracy(4, _exp, fast=_near_one),
    "cosh": Accuracy(4, _exp, turns=(0,)),
    "tanh": Accuracy(5, _subnormal_products, fast=lambda y, f, x: _TANH_APPROX * y + np.minimum(SFU, y)),
    "asinh": Accuracy(4, fast=_near_one),
    "acosh": Accuracy(5, turns=(1,), fast=_near_one),
    "atanh": Accuracy(4, turns=(-1, 1), fast=_near_one),
    "erf": Accuracy(4, fast=_near_one, floor_16_bit=10),
    "erfc": Accuracy(5, _erfc),
    "elu": Accuracy(4, lambda y, f, x, alpha: 3 * f.unit * np.abs(alpha) * (x <= 0), turns=(0,), fast=_near_one),
    "sigmoid": Accuracy(4, lambda y, f, x: 4 * f.unit, fast=lambda y, f, x: _TANH_APPROX / 2),
    "silu": Accuracy(5, _gate, turns=(-1.278464542761074,), fast=_gate_by_tanh),
    "softplus": Accuracy(5, _softplus, fast=_near_one),
    "gelu": Accuracy(4, _gelu, turns=(-0.7517915246935645,), fast=lambda y, f, x: SFU * np.abs(x)),
    "gelu_tanh": Accuracy(4, _gelu, turns=(-0.7524614220710163,), fast=_gate_by_tanh),
    "hardsigmoid": Accuracy(3, lambda y, f, x: 2 * f.unit * (x >= -3)),
    "hardswish": Accuracy(3, lambda y, f, x: 2 * f.unit * np.abs(x) * (x >= -3), turns=(-3, -1.5)),
    "mish": Accuracy(8, _mish, turns=(-1.1924312145154952,), fast=lambda y, f, x: _TANH_APPROX * y + SFU * np.abs(x)),
}
