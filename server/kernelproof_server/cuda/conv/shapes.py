"""Facts about a Conv problem that several kernels need."""

import math
from collections.abc import Sequence

from kernelproof._arguments import Shape
from kernelproof._dtypes import FLOAT32, FLOAT64
from kernelproof._ops import Conv
from kernelproof._ops.window import Axis
from kernelproof._signature import Signature

from ..program import Buffer, Target
from .lowered import placements_of

X, W = Buffer("input", 0), Buffer("input", 1)
CHUNK_BYTES = 16
INDEX_LIMIT = 2**31 - 2**20  # leaves room for the tile that hangs over the end


def pointwise_axis(size: int) -> Axis:
    return Axis(size, taps=1, stride=1, dilation=1, before=0, after=0)


def padded_axes(axes: Sequence[Axis], ndim: int = 3) -> tuple[Axis, ...]:
    return (pointwise_axis(1),) * (ndim - len(axes)) + tuple(axes)


def strides_of(shape: Shape, channels_last: bool) -> Shape:
    """Element strides in the order (outer, channel, d, h, w), and 0 along an axis of size 1 or that is missing."""
    strides = [math.prod(shape[axis + 1 :]) if size != 1 else 0 for axis, size in enumerate(shape)]
    channel = strides.pop(-1 if channels_last else 1)
    return (strides[0], channel, *[0] * (4 - len(strides)), *strides[1:])


def is_planar_product(signature: Signature[Conv]) -> bool:
    """Whether a channels_first Conv is a plain matrix product on each image, with rows of whole chunks."""
    geometry, chunk = signature.geometry, CHUNK_BYTES // signature.data_dtype.itemsize
    if placements_of(signature):
        return False
    pointwise = all((axis.taps, axis.stride, axis.before, axis.after) == (1, 1, 0, 0) for axis in geometry.axes)
    aligned = math.prod(axis.size for axis in geometry.axes) % chunk == geometry.channels % chunk == 0
    return pointwise and aligned and geometry.groups == 1 and not geometry.channels_last


def fits_fast_kernels(signature: Signature[Conv]) -> bool:
    """Most of them take no float64, and all index with 32 bits."""
    return signature.data_dtype != FLOAT64 and fits_32_bits(signature)


def fits_32_bits(signature: Signature[Conv]) -> bool:
    geometry = signature.geometry
    padded = math.prod(axis.size + abs(axis.before) + abs(axis.after) for axis in geometry.axes)
    sizes = (geometry.batch * geometry.channels * padded, signature.input(1).size, signature.outputs[0].size)
    return signature.input(0).size > 0 and max(sizes) < INDEX_LIMIT


def uses_tensor_cores(signature: Signature[Conv], target: Target) -> bool:
    allowed = signature.data_dtype != FLOAT32 or signature.op.precision == "tf32"
    return allowed and target.capability >= 80 and fits_fast_kernels(signature)


def uses_float64_cores(signature: Signature[Conv], target: Target) -> bool:
    """They round as IEEE does, and float32 products are exact on them, so they serve any precision."""
    return target.fast_float64 and signature.data_dtype in (FLOAT32, FLOAT64) and fits_32_bits(signature)
