"""Recognises a function that is a single named op, whose own bound is tighter and which knows more mistakes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from kernelproof._ops import Conv, Matmul, Op, Pool

from .graph import Step, given


class NamedCall(NamedTuple):
    op: Op
    inputs: tuple[torch.Tensor, ...]


def named_call(outputs: Sequence[Step]) -> NamedCall | None:
    """Returns None unless the only output is one such step, on the function's own inputs."""
    step = outputs[0]
    if step.name == "getitem" and step.arguments["1"] == 0:
        step = step.first
    reads = [value for value in step.arguments.values() if isinstance(value, Step)]
    if len(outputs) > 1 or not step.is_float or any(read.op is not given for read in reads):
        return None
    op = _op_of(step)
    return None if op is None else NamedCall(op, tuple(read.first for read in reads))


def _op_of(step: Step) -> Op | None:
    # PyTorch lets a list of one length stand for every axis, and an empty stride for the window.
    arguments = {
        name: value[0] if isinstance(value, tuple) and len(value) == 1 else value
        for name, value in step.arguments.items()
    }
    if step.name == "convolution" and not arguments["transposed"]:
        return Conv(**{name: arguments[name] for name in ("stride", "padding", "dilation", "groups")})
    if step.name in ("mm", "bmm") and "out_dtype" not in arguments:
        return Matmul()
    for rank in (2, 3):
        is_pool = step.name in (f"avg_pool{rank}d", f"max_pool{rank}d_with_indices")
        if is_pool and len(step.spec.shape) == rank + 2 and not arguments.get("divisor_override"):
            names = {"padding", "dilation", "ceil_mode", "count_include_pad"} & arguments.keys()
            others = {name: arguments[name] for name in names}
            return Pool(step.name[:3], arguments["kernel_size"], arguments["stride"] or None, **others)
    return None
