"""The kernels of a node with no GPU: NumPy in float32 (float64 for float64 data), one small piece at a time.

They are judged like any other kernel, so they share no code with the reference.
"""

import time
from typing import Any

import numpy as np

from kernelproof._call import Execution
from kernelproof._ops import Conv, Elementwise, Pool, TopK
from kernelproof._report import Device
from kernelproof._signature import Signature

from ..backend import Checkpoint, Sources, carry_on, host_device
from ..inputs import host_inputs
from .conv import conv, conv_copies
from .elementwise import elementwise
from .pool import pool, pool_copies
from .topk import topk, topk_copies

_KERNELS = {Conv: conv, Pool: pool, Elementwise: elementwise, TopK: topk}
_COPIES = {conv: conv_copies, pool: pool_copies, elementwise: lambda _: 0, topk: topk_copies}


def working_bytes(signature: Signature[Any]) -> int:
    """The most memory that a kernel takes beyond its tensors and its pieces, given contiguous inputs."""
    return _COPIES[_KERNELS[type(signature.op)]](signature) if signature.outputs[0].size else 0


class CpuBackend:
    @property
    def device(self) -> Device:
        return host_device()

    def run(self, signature: Signature[Any], inputs: Sources, checkpoint: Checkpoint = carry_on) -> Execution:
        kernel, arrays = _KERNELS[type(signature.op)], host_inputs(inputs, checkpoint)
        outputs = tuple(np.empty(spec.shape, spec.dtype) for spec in signature.outputs)
        started = time.perf_counter()
        if outputs[0].size:
            with np.errstate(all="ignore"):
                kernel(signature, arrays, outputs, checkpoint)
        return Execution(outputs, self.device, f"{kernel.__name__}_numpy", time.perf_counter() - started)
