"""Describes a sliding window's tensors and axes to the GPU reference's kernels."""

import functools

from kernelproof._arguments import Shape
from kernelproof._cuda_tensors import CudaTensor
from kernelproof._ops.window import Axis, Geometry

from ...gpu_reference.launches import Fields, data_fields
from .cells import channels_first

_NO_AXIS = Axis(size=1, taps=1, stride=1, dilation=1, before=0, after=0)


def image_fields(geometry: Geometry, tensor: CudaTensor, first_image: int = 0) -> Fields:
    start, dtype = data_fields(tensor)
    return (
        start + first_image * tensor.strides[0] * tensor.dtype.itemsize,
        dtype,
        *stride_fields(geometry, tensor.strides),
    )


def stride_fields(geometry: Geometry, strides: Shape) -> Fields:
    batch, channel, *spatial = channels_first(geometry, strides)
    return batch, channel, *[0] * (3 - len(spatial)), *spatial


@functools.lru_cache(maxsize=256)
def axis_fields(geometry: Geometry) -> Fields:
    axes = (*[_NO_AXIS] * (3 - len(geometry.axes)), *geometry.axes)
    return tuple(field for axis in axes for field in (*axis[:6], axis.outputs))
