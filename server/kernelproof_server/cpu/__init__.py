"""The kernels of a node with no GPU: NumPy in float32 (float64 for float64 data), one small piece at a time.

They are judged like any other kernel, so they share no code with the reference.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kernelproof._call import Execution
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
from kernelproof._report import Device
from kernelproof._signature import Signature

from ..backend import Checkpoint, Sources, carry_on, host_device
from ..inputs import host_inputs
from .conv import conv, conv_copies
from .conv_grad import conv_transpose, conv_transpose_copies
from .elementwise import elementwise
from .grad import grad, grad_copies
from .matmul import matmul
from .normalize import layer_norm, rms_norm, softmax
from .pool import pool, pool_copies
from .quantized import as_plain, dequantized_bytes, run_dequantized
from .reduce import reduce
from .topk import topk, topk_copies


class Kernel(NamedTuple):
    run: Callable[..., None]
    copies: Callable[[Signature[Any]], int] = lambda _: 0  # This gives its working memory, in bytes.


KERNELS: dict[type[Op], Kernel] = {
    Conv: Kernel(conv, conv_copies),
    ConvTranspose: Kernel(conv_transpose, conv_transpose_copies),
    Grad: Kernel(grad, grad_copies),
    Matmul: Kernel(matmul, lambda _: 0),
    Pool: Kernel(pool, pool_copies),
    Elementwise: Kernel(elementwise),
    TopK: Kernel(topk, topk_copies),
    Reduce: Kernel(reduce),
    Softmax: Kernel(softmax),
    LayerNorm: Kernel(layer_norm),
    RMSNorm: Kernel(rms_norm),
}


def kernel_for(op: Op) -> Kernel:
    if type(op) not in KERNELS:
        raise InvalidArgument(f"op: kernelproof has no CPU kernel for {type(op).__name__}, but it can verify yours")
    return KERNELS[type(op)]


def working_bytes(signature: Signature[Any]) -> int:
    """The most memory that a kernel takes beyond its tensors and its pieces, given contiguous inputs."""
    if signature.quantized:
        return dequantized_bytes(signature) + working_bytes(as_plain(signature))
    return kernel_for(signature.op).copies(signature) if signature.outputs[0].size else 0


class CpuBackend:
    @property
    def device(self) -> Device:
        return host_device()

    def run(self, signature: Signature[Any], inputs: Sources, checkpoint: Checkpoint = carry_on) -> Execution:
        kernel, arrays = kernel_for(signature.op).run, host_inputs(inputs, checkpoint)
        outputs = tuple(np.empty(spec.shape, spec.dtype) for spec in signature.outputs)
        started = time.perf_counter()
        if outputs[0].size:
            with np.errstate(all="ignore"):
                run = partial(run_dequantized, kernel) if signature.quantized else kernel
                run(signature, arrays, outputs, checkpoint)
        return Execution(outputs, self.device, f"{kernel.__name__}_numpy", time.perf_counter() - started)
