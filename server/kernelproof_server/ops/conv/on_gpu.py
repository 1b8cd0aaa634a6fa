"""Launches Conv's GPU reference, reference.cu."""

import math
from collections.abc import Iterator
from typing import cast

from kernelproof._cuda_tensors import dense_strides

from ...arrays.tiling import extent
from ...cuda.program import ceil_div
from ...gpu_reference.launches import DTYPES, THREADS, launch, op_source
from ...gpu_reference.products import product_tile
from ...gpu_reference.reference import GpuReference, Part
from ...gpu_reference.views import View
from ...ops.windows.gpu_fields import axis_fields, image_fields, stride_fields

_OWN_PLACES = 4  # as in reference.cu


class ConvOnGpu(GpuReference):
    def supported(self) -> bool:
        """Returns whether every axis fits the kernel, which counts cells in 32 bits."""
        return not any(max(axis.size, axis.before, axis.after) >> 31 for axis in self.rules.signature.geometry.axes)

    def operands(self) -> list[View]:
        geometry, (bias, *extras) = self.rules.signature.geometry, cast(list[View | None], self.rules.inputs[2:])
        if bias is not None and not geometry.channels_last:
            rank = len(geometry.axes)
            bias = bias.broadcast_to((*[1] * rank, *bias.shape)).transpose((rank, *range(rank)))
        return [view for view in (bias, *extras) if view is not None]

    def parts(self, wrong_indices: int) -> Iterator[Part]:
        gpu, geometry, x, w = self.gpu, self.rules.signature.geometry, self.input(0).tensor, self.input(1).tensor
        per_group, depth = geometry.out_channels // geometry.groups, geometry.channels // geometry.groups
        axis, shape = len(geometry.axes) + 1 if geometry.channels_last else 1, geometry.output_shape
        by_group = (*shape[:axis], geometry.groups, per_group, *shape[axis + 1 :])
        tile = product_tile(per_group)
        code = op_source("conv", DTYPE=DTYPES.index(x.dtype), **tile.defines)
        for box, sums, part in self.pieces(2, by_group):
            (images, *outputs), (group, within) = box[:axis] + box[axis + 2 :], box[axis : axis + 2]
            places, (groups, filters) = math.prod(extent((images, *outputs))), extent((group, within))
            fields = (
                *image_fields(geometry, x, (images.start, group.start * depth)),
                *image_fields(geometry, w, (group.start * per_group + within.start,)),
                *(*axis_fields(geometry, outputs), places, groups, depth, filters, *sums),
                *stride_fields(geometry, dense_strides(shape)),
            )
            if tile.columns == 1:
                blocks = ceil_div(ceil_div(places, _OWN_PLACES) * groups * filters, THREADS)
            else:
                blocks = ceil_div(places, tile.rows) * groups * ceil_div(filters, tile.columns)
            launch(gpu, code, "conv", blocks, fields)
            yield part
