"""The benchmark's problems in PyTorch."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from kernelproof import Conv, Pool, TopK
from kernelproof._expression import Input, Node, Number
from kernelproof._signature import Signature

Work = Callable[[], object]
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "pow": operator.pow,
    "min": torch.minimum,
    "max": torch.maximum,
    "gelu_tanh": lambda a: functional.gelu(a, approximate="tanh"),
}


def eager_equivalent(signature: Signature[Any], tensors: list[Any]) -> Work:
    """Padding must be even, and a Pool is max or avg. A Conv or Pool's result is indexed channels first."""
    op = signature.op
    if isinstance(op, TopK):
        return lambda: torch.topk(tensors[0], op.k, op.axis, op.largest, op.sorted)
    if isinstance(op, Conv | Pool):
        return _sliding(signature, tensors)
    tree = signature.tree
    assert tree is not None
    return lambda: _evaluate(tree, tensors)


def _sliding(signature: Signature[Any], tensors: list[Any]) -> Work:
    op, geometry = signature.op, signature.geometry
    axes = list(geometry.axes)
    if geometry.channels_last:
        if len(axes) == 1:  # PyTorch has no channels-last format in 1-D, and would pay for a copy
            axes.insert(0, axes[0]._replace(size=1, taps=1, stride=1, dilation=1, before=0))
            tensors = [tensor.unsqueeze(1) if tensor.ndim > 1 else tensor for tensor in tensors]
        tensors = [tensor.movedim(-1, 1) if tensor.ndim > 1 else tensor for tensor in tensors]
    sizes, taps, stride, dilation, padding = list(zip(*axes, strict=True))[:5]
    if isinstance(op, Conv):
        conv = getattr(functional, f"conv{len(axes)}d")
        return lambda: conv(*tensors, stride=stride, padding=padding, dilation=dilation, groups=op.groups)
    if taps == sizes and op.kind == "avg" and not any(padding):
        return lambda: getattr(functional, f"adaptive_avg_pool{len(axes)}d")(tensors[0], 1)
    pool = getattr(functional, f"{op.kind}_pool{len(axes)}d")
    return lambda: pool(tensors[0], taps, stride, padding, ceil_mode=op.ceil_mode)


def _evaluate(node: Node, tensors: list[Any]) -> Any:
    if isinstance(node, Input):
        return tensors[node.index]
    if isinstance(node, Number):
        return node.value
    name = node.function
    function = _FUNCTIONS.get(name) or getattr(functional, name, None) or getattr(torch, name)
    return function(*(_evaluate(argument, tensors) for argument in node.arguments))
