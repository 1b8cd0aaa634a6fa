"""Every kernel, by op and in order of preference. The last of each op is plain and takes any problem."""

import functools
from typing import Any

from kernelproof._errors import InvalidArgument
from kernelproof._ops import (
    Conv,
    ConvTranspose,
    Elementwise,
    Grad,
    LayerNorm,
    Matmul,
    Op,
    Pool,
    Reduce,
    RMSNorm,
    Softmax,
    TopK,
)
from kernelproof._signature import Signature

from . import conv, elementwise, grad, matmul, normalize, pool, quantized, reduce, topk
from .program import Planner, Program, Target

KERNELS: dict[type[Op], dict[str, Planner]] = {
    Conv: conv.KERNELS,
    ConvTranspose: grad.CONV_TRANSPOSE_KERNELS,
    Grad: grad.GRAD_KERNELS,
    Matmul: matmul.KERNELS,
    Pool: pool.KERNELS,
    Elementwise: elementwise.KERNELS,
    TopK: topk.KERNELS,
    Reduce: reduce.KERNELS,
    Softmax: normalize.SOFTMAX_KERNELS,
    LayerNorm: normalize.LAYER_NORM_KERNELS,
    RMSNorm: normalize.RMS_NORM_KERNELS,
}


def kernels_for(op: Op) -> dict[str, Planner]:
    if type(op) not in KERNELS:
        raise InvalidArgument(f"op: kernelproof has no CUDA kernel for {type(op).__name__}, but it can verify yours")
    return KERNELS[type(op)]


def planners_for(signature: Signature[Any]) -> dict[str, Planner]:
    return quantized.KERNELS[type(signature.op)] if signature.quantized else kernels_for(signature.op)


@functools.lru_cache(maxsize=1024)
def plan(signature: Signature[Any], target: Target, only: str | None = None) -> tuple[str, Program]:
    """The first kernel that supports the problem, and its launches."""
    kernels = planners_for(signature)
    if signature.outputs[0].size == 0:
        return "none", Program()
    for name, planner in kernels.items():
        if only in (None, name) and (program := planner(signature, target)) is not None:
            return name, program
    raise InvalidArgument(f"kernel: {only} does not support {signature}")
