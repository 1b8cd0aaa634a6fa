"""Plans pool_plain.cu, which takes any problem."""

import numpy as np

from kernelproof._dtypes import FLOAT64
from kernelproof._ops import Pool
from kernelproof._signature import Signature

from ..program import Launch, Program, Target, ceil_div, struct
from .problem import THREADS, axis_fields, images_of, pool_source, tensors


def plain(signature: Signature[Pool], target: Target) -> Program:
    images, outputs = images_of(signature), signature.outputs[0].size
    # One thread adds up a whole window, however long, so it does that in float64.
    kernel = pool_source("pool_plain.cu", signature, index="i64", total=FLOAT64)
    shape = struct(np.int64, outputs, images.channels, *axis_fields(signature.op, images))
    blocks = min(ceil_div(outputs, THREADS), 2**30)
    return Program([Launch(kernel, "pool", blocks, THREADS, (*tensors(signature.op), shape))])
