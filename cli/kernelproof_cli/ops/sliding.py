"""What the problems of Conv and Pool share. Their shapes are written channels first."""

from collections.abc import Callable
from typing import Any

from kernelproof._arguments import Shape
from kernelproof._dtypes import FLOAT32, FLOATS
from kernelproof._ops.window import Geometry

ARITHMETICS = (*((dtype, "ieee") for dtype in FLOATS), (FLOAT32, "tf32"))


def laid_out(shape: Shape, layout: str) -> Shape:
    return (shape[0], *shape[2:], shape[1]) if layout == "channels_last" and len(shape) > 2 else shape


def channels_first_call(geometry: Geometry, tensors: list[Any], prepare: Callable[..., Any]) -> Callable[[], Any]:
    """PyTorch indexes channels first. `prepare(axes, *views)` makes the call on such views of the same memory."""
    if not geometry.channels_last:
        call: Callable[[], Any] = prepare(geometry.axes, *tensors)
        return call
    axes, is_line = geometry.axes, len(geometry.axes) == 1
    if is_line:  # PyTorch has no channels-last format in 1-D, and would pay for a copy.
        axes = (axes[0]._replace(size=1, taps=1, stride=1, dilation=1, before=0), *axes)
        tensors = [tensor.unsqueeze(1) if tensor.ndim > 1 else tensor for tensor in tensors]
    call = prepare(axes, *(tensor.movedim(-1, 1) if tensor.ndim > 1 else tensor for tensor in tensors))
    return lambda: (call().squeeze(2) if is_line else call()).movedim(1, -1)
