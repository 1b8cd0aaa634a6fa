"""Every kernel, by op and in order of preference. The last of each op is plain and takes any problem."""

import functools
from typing import Any

from kernelproof._errors import InvalidArgument
from kernelproof._ops import Conv, Elementwise, Op, Pool, TopK
from kernelproof._signature import Signature

from . import conv, elementwise, pool, topk
from .program import Planner, Program, Target

KERNELS: dict[type[Op], dict[str, Planner]] = {
    Conv: conv.KERNELS,
    Pool: pool.KERNELS,
    Elementwise: elementwise.KERNELS,
    TopK: topk.KERNELS,
}


@functools.lru_cache(maxsize=1024)
def plan(signature: Signature[Any], target: Target, only: str | None = None) -> tuple[str, Program]:
    """The first kernel that supports the problem, and its launches."""
    if signature.outputs[0].size == 0:
        return "none", Program()
    for name, planner in KERNELS[type(signature.op)].items():
        if only in (None, name) and (program := planner(signature, target)) is not None:
            return name, program
    raise InvalidArgument(f"kernel: {only} does not support {signature}")
