"""Describes a sliding window's tensors and axes to the GPU reference's kernels."""

import operator
from collections.abc import Sequence

from kernelproof._arguments import Shape
from kernelproof._cuda_tensors import CudaTensor
from kernelproof._ops.window import Axis, Geometry

from ...gpu_reference.launches import Fields, data_fields
from .cells import channels_first

_NO_AXIS = (1, 1, 1, 1, 0, 0, 1)


def image_fields(geometry: Geometry, tensor: CudaTensor, corner: Sequence[int] = ()) -> Fields:
    """`corner` is the position that the kernel takes for the first, as (batch, channel, *spatial)."""
    strides = channels_first(geometry, tensor.strides)
    start, dtype = data_fields(tensor)
    offset = sum(map(operator.mul, corner, strides))
    return start + offset * tensor.dtype.itemsize, dtype, *in_five_axes(strides)


def in_five_axes(strides: Shape) -> Fields:
    """Gives strides of (batch, channel, *spatial) all three spatial axes."""
    batch, channel, *spatial = strides
    return batch, channel, *[0] * (3 - len(spatial)), *spatial


def axis_fields(axes: Sequence[Axis], outputs: Sequence[slice]) -> Fields:
    """Describes the axes to a kernel that computes only these outputs, and counts from the first of them."""
    fields = list(_NO_AXIS * (3 - len(outputs)))
    for (size, taps, stride, dilation, before, after, *_), side in zip(axes, outputs, strict=True):
        fields += size, taps, stride, dilation, before - side.start * stride, after, side.stop - side.start
    return tuple(fields)
