"""Plans densify.cu."""

import math

from kernelproof._cuda_tensors import CudaTensor

from .program import Buffer, Launch, Program, Record, ceil_div, source

_THREADS = 256
_MOST_BLOCKS = 1 << 16
_WORDS = {1: "u8", 2: "u16", 4: "u32", 8: "u64", 16: "double2"}


def plan_densify(tensor: CudaTensor) -> Program:
    shape, strides, count = tensor.shape or (1,), tensor.strides or (1,), math.prod(tensor.shape)
    code = source("densify.cu", WORD=_WORDS[tensor.dtype.itemsize], RANK=len(shape))
    arguments = (Buffer("output"), Record((tensor.address, count, *shape, *strides)))
    blocks = min(ceil_div(count, _THREADS), _MOST_BLOCKS)
    return Program([Launch(code, "densify", blocks, _THREADS, arguments)] if count else [])
