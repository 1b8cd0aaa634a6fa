"""Runs the reference's kernels, and gives the operands of the problem's formula."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._cuda_tensors import CudaTensor, dense_strides
from kernelproof._dtypes import FLOAT64
from kernelproof._ops import Conv, Elementwise, Pool, TopK
from kernelproof._ops.pool import SELECTING_KINDS
from kernelproof._ops.window import Axis, Geometry, join_layout
from kernelproof._signature import Signature
from kernelproof._tensors import TensorSpec

from ..cuda.accelerator import Accelerator
from ..cuda.program import ceil_div
from ..reference.windows import channels_first
from .launches import DTYPES, THREADS, Fields, blocks_for, data_fields, kernel_source, launch
from .views import View

_PART = 1 << 25  # elements whose float64 sums are held at a time, unless one image has more
_POOL_KINDS = ("max", "min", "absmax", "avg", "sum")  # in the order of pool.cu
_CONV_TILES = (  # by how many filters a group has
    {"FILTERS": 1, "OWN_PLACES": 1, "OWN_FILTERS": 1},
    {"FILTERS": 8, "OWN_PLACES": 2, "OWN_FILTERS": 4},
    {"FILTERS": 64, "OWN_PLACES": 8, "OWN_FILTERS": 4},
)
_NO_AXIS = Axis(size=1, taps=1, stride=1, dilation=1, before=0, after=0)


class Part(NamedTuple):
    """The output's elements from `first` to `stop`. The operands are indexed like the whole output."""

    first: int
    stop: int
    operands: tuple[CudaTensor, ...] = ()


def parts_of(
    gpu: Accelerator, signature: Signature[Any], inputs: Sequence[View], indices: View | None, wrong_indices: int
) -> Iterator[Part]:
    """Sets the word at the address `wrong_indices` if they are."""
    op, given = signature.op, None if indices is None else indices.tensor
    if isinstance(op, Conv):
        yield from _conv(gpu, signature.geometry, inputs[0].tensor, inputs[1].tensor)
    elif isinstance(op, Pool):
        yield from _pool(gpu, op, signature.geometry, inputs[0].tensor, given, wrong_indices)
    elif isinstance(op, TopK):
        assert given is not None
        yield _topk(gpu, op, gpu.dense(inputs[0].tensor), gpu.dense(given), wrong_indices)
    else:
        yield Part(0, signature.outputs[0].size)


def formula_inputs(signature: Signature[Any], inputs: Sequence[Any]) -> list[View]:
    """The tensors that the formula reads for itself, ready to be broadcast to the output."""
    if not isinstance(signature.op, Conv):
        return list(inputs) if isinstance(signature.op, Elementwise) else []
    bias, geometry = inputs[2], signature.geometry
    if bias is not None and not geometry.channels_last:
        rank = len(geometry.axes)
        bias = bias.broadcast_to((*[1] * rank, *bias.shape)).transpose((rank, *range(rank)))
    return [view for view in (bias, *inputs[3:]) if view is not None]


def _conv(gpu: Accelerator, geometry: Geometry, x: CudaTensor, w: CudaTensor) -> Iterator[Part]:
    groups, shape = geometry.groups, geometry.output_shape
    filters, plane = geometry.out_channels // groups, math.prod(axis.outputs for axis in geometry.axes)
    tile = _CONV_TILES[(filters >= 3) + (filters >= 24)]
    code = kernel_source("conv.cu", None, DTYPE=DTYPES.index(x.dtype), **tile)
    block_places = THREADS * tile["OWN_PLACES"] * tile["OWN_FILTERS"] // tile["FILTERS"]
    for images, sums, part in _batches(gpu, shape, 2):
        places = len(images) * plane
        fields = (
            *(*_image_fields(geometry, x, images.start), *_image_fields(geometry, w), *_axis_fields(geometry)),
            *(places, groups, geometry.channels // groups, filters, *sums, *_strides(geometry, dense_strides(shape))),
        )
        launch(gpu, code, "conv", ceil_div(places, block_places) * groups * ceil_div(filters, tile["FILTERS"]), fields)
        yield part


def _pool(
    gpu: Accelerator, op: Pool, geometry: Geometry, x: CudaTensor, indices: CudaTensor | None, wrong: int
) -> Iterator[Part]:
    plane, last = tuple(axis.outputs for axis in geometry.axes), geometry.axes[-1]
    lanes = 32 if min(last.taps, last.size) >= 32 else 1
    divisors: tuple[CudaTensor, ...] = ()
    if op.kind == "avg":
        spec = TensorSpec(join_layout(1, 1, plane, geometry.channels_last), FLOAT64)
        divisors = (View(gpu, gpu.allocate(spec)).broadcast_to(geometry.output_shape).tensor,)
    for images, results, part in _batches(gpu, geometry.output_shape, 1 if op.kind in SELECTING_KINDS else 2):
        count = part.stop - part.first
        fields = (
            *_image_fields(geometry, x, images.start),
            *((0,) * 7 if indices is None else _image_fields(geometry, indices, images.start)),
            *(*_axis_fields(geometry), _POOL_KINDS.index(op.kind), count, geometry.channels),
            *(geometry.channels_last, op.count_include_pad, lanes),
            *(*results, *(divisor.address for divisor in divisors), 0, 0)[:3],
            wrong,
        )
        launch(
            gpu, kernel_source("pool.cu", DTYPE=DTYPES.index(x.dtype)), "pool", ceil_div(count * lanes, THREADS), fields
        )
        yield part._replace(operands=part.operands + divisors)


def _topk(gpu: Accelerator, op: TopK, x: CudaTensor, indices: CudaTensor, wrong: int) -> Part:
    outer, length, inner = math.prod(x.shape[: op.axis]), x.shape[op.axis], math.prod(x.shape[op.axis + 1 :])
    chosen, cells = outer * op.k * inner, outer * length * inner
    pointed = gpu.allocate(TensorSpec(indices.shape, FLOAT64), 0)
    taken = gpu.allocate(TensorSpec((ceil_div(cells, 32),), np.dtype(np.uint32)), 0)
    weakest = gpu.allocate(TensorSpec((outer * inner,), np.dtype(np.uint64)), 0xFF)
    fields = (
        *(*data_fields(x), *data_fields(indices), outer, length, op.k, inner, op.largest, op.sorted),
        *(pointed.address, taken.address, weakest.address, wrong),
    )
    launch(gpu, kernel_source("topk.cu"), "chosen", blocks_for(gpu, chosen), fields)
    launch(gpu, kernel_source("topk.cu"), "left_out", blocks_for(gpu, cells), fields)
    return Part(0, chosen, (pointed,))


def _batches(gpu: Accelerator, shape: Shape, buffers: int) -> Iterator[tuple[range, list[int], Part]]:
    """Some images at a time, the addresses that their results go to, and the part that reads them there."""
    image = math.prod(shape[1:])
    step = min(max(_PART // image, 1), shape[0])
    memory = [gpu.allocate(TensorSpec((step, *shape[1:]), FLOAT64)) for _ in range(buffers)]
    for first in range(0, shape[0], step):
        images, behind = range(first, min(first + step, shape[0])), first * image * FLOAT64.itemsize
        operands = tuple(replace(tensor, address=tensor.address - behind) if first else tensor for tensor in memory)
        yield images, [tensor.address for tensor in memory], Part(first * image, images.stop * image, operands)


def _image_fields(geometry: Geometry, tensor: CudaTensor, first_image: int = 0) -> Fields:
    start, dtype = data_fields(tensor)
    return start + first_image * tensor.strides[0] * tensor.dtype.itemsize, dtype, *_strides(geometry, tensor.strides)


def _strides(geometry: Geometry, strides: Shape) -> Fields:
    batch, channel, *spatial = channels_first(geometry, strides)
    return batch, channel, *[0] * (3 - len(spatial)), *spatial


@lru_cache(maxsize=256)
def _axis_fields(geometry: Geometry) -> Fields:
    axes = (*[_NO_AXIS] * (3 - len(geometry.axes)), *geometry.axes)
    return tuple(field for axis in axes for field in (*axis[:6], axis.outputs))
