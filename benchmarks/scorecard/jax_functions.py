"""Honest outputs from JAX on the CPU, which takes an activation of 16-bit data in 16-bit steps."""

import functools

import jax
import numpy as np
from jax import numpy as jnp

import kernelproof as kp

from .cases import FLOAT16, FLOAT64
from .plain import FUNCTIONS, evaluate
from .score import NARROW_STEPS, OVERFLOWING

JAX_FUNCTIONS = {name: getattr(jax.nn, name, None) or getattr(jnp, name, None) for name in FUNCTIONS} | {
    "neg": jnp.negative,
    "min": jnp.minimum,
    "max": jnp.maximum,
    "erf": jax.lax.erf,
    "erfc": jax.lax.erfc,
    "hardsigmoid": jax.nn.hard_sigmoid,
    "rsqrt": jax.lax.rsqrt,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": jax.nn.gelu,
    "hardswish": jax.nn.hard_swish,
}
_ACTIVATIONS = ("sigmoid", "silu", "gelu", "softplus", "mish", "hardswish", "elu(", "exp2", "log2")


def activations(plain):
    case = plain.case
    if not isinstance(case.op, kp.Elementwise) or case.dtype == FLOAT64:
        return
    if any(name in case.op.expression.replace("relu", "") for name in _ACTIVATIONS):
        name = "jax cpu" + NARROW_STEPS * (case.dtype.itemsize == 2) + OVERFLOWING * _overflows(case)
        with jax.default_device(jax.devices("cpu")[0]):
            yield name, np.array(evaluate(case.op.expression, list(map(jnp.asarray, case.inputs)), JAX_FUNCTIONS))


def _overflows(case):
    """JAX's sigmoid is 1 / (1 + exp(-x)), which gives 0 once the exponential is beyond float16."""
    expression = case.op.expression.replace("hardsigmoid", "")
    if case.dtype != FLOAT16 or not ("sigmoid" in expression or "silu" in expression):
        return False
    return bool(np.isinf(np.exp(-case.inputs["sigmoid(b)" in expression])).any())
