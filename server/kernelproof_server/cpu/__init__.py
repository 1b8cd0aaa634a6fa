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
from .conv import conv
from .elementwise import elementwise
from .pool import pool
from .topk import topk

_KERNELS = {Conv: conv, Pool: pool, Elementwise: elementwise, TopK: topk}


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
