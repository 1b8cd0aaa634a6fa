"""Launches Conv's GPU reference, reference.cu."""

import math
from collections.abc import Iterator
from typing import cast

from kernelproof._cuda_tensors import dense_strides

from ...cuda.program import ceil_div
from ...gpu_reference.launches import DTYPES, launch, op_source
from ...gpu_reference.products import product_tile
from ...gpu_reference.reference import GpuReference, Part
from ...gpu_reference.views import View
from ...ops.windows.gpu_fields import axis_fields, image_fields, stride_fields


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
        groups, shape = geometry.groups, geometry.output_shape
        filters, plane = geometry.out_channels // groups, math.prod(axis.outputs for axis in geometry.axes)
        tile = product_tile(filters)
        code = op_source("conv", DTYPE=DTYPES.index(x.dtype), **tile.defines)
        for images, sums, part in self.batches(2):
            places = len(images) * plane
            fields = (
                *(*image_fields(geometry, x, images.start), *image_fields(geometry, w), *axis_fields(geometry)),
                *(
                    places,
                    groups,
                    geometry.channels // groups,
                    filters,
                    *sums,
                    *stride_fields(geometry, dense_strides(shape)),
                ),
            )
            launch(gpu, code, "conv", ceil_div(places, tile.rows) * groups * ceil_div(filters, tile.columns), fields)
            yield part
