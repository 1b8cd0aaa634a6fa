"""Launches Conv's GPU reference, reference.cu. Its gradients are the same launch with other strides."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

from kernelproof._arguments import Shape
from kernelproof._cuda_tensors import CudaTensor, dense_strides
from kernelproof._ops.grad import Grad, direction_of
from kernelproof._ops.window import Axis, Geometry

from ...arrays.tiling import Box, extent
from ...cuda.program import ceil_div
from ...gpu_reference.launches import DTYPES, THREADS, Fields, data_fields, from_corner, launch, op_source
from ...gpu_reference.products import product_tile
from ...gpu_reference.reference import GpuReference, Part
from ...gpu_reference.slices import added_up, slice_length
from ...gpu_reference.views import View
from ..windows.cells import channels_first
from ..windows.gpu_fields import axis_fields, in_five_axes

_OWN_PLACES = 4  # as in reference.cu


class Grouped(NamedTuple):
    """Holds an operand from its first cell on. Its axes are images or filters, a group's channels, and then space."""

    tensor: CudaTensor
    group_stride: int

    @property
    def fields(self) -> Fields:
        return *data_fields(self.tensor), *in_five_axes(self.tensor.strides)


class Convolution(NamedTuple):
    """Describes one launch."""

    x: Grouped
    w: Grouped
    axes: Sequence[Axis]
    box: Box  # These are the images, the groups, the filters in each group, and then the outputs along each axis.
    channels: int  # These are in one group. With none, the sums are zeros.


class ConvOnGpu(GpuReference):
    @property
    def geometry(self) -> Geometry:
        return self.rules.signature.geometry

    def supported(self) -> bool:
        """Returns whether every axis fits the kernel, which counts cells in 32 bits."""
        return not any(max(axis.size, axis.before, axis.after) >> 31 for axis in self.geometry.axes)

    def operands(self) -> list[View]:
        if isinstance(self.rules.signature.op, Grad):
            return []
        bias, *extras = cast(list[View | None], self.rules.inputs[2:])
        if bias is not None and not self.geometry.channels_last:
            rank = len(self.geometry.axes)
            bias = bias.broadcast_to((*[1] * rank, *bias.shape)).transpose((rank, *range(rank)))
        return [view for view in (bias, *extras) if view is not None]

    def parts(self, wrong_indices: int) -> Iterator[Part]:
        geometry, direction = self.geometry, direction_of(self.rules.signature.op)
        assert direction is not None
        x, w = self.channels_first(direction.x), self.channels_first(direction.w)
        per_group, depth = geometry.out_channels // geometry.groups, geometry.channels // geometry.groups
        for (images, groups, filters, *outputs), sums, part in self.pieces_by_group(1):
            cells = Grouped(from_corner(x, (images.start, groups.start * depth)), depth * x.strides[1])
            weights = Grouped(from_corner(w, (groups.start * per_group + filters.start,)), per_group * w.strides[0])
            problem = Convolution(cells, weights, geometry.axes, (images, groups, filters, *outputs), depth)
            self.convolve(problem, sums, self.output_strides)
            yield part

    def channels_first(self, slot: int | None) -> CudaTensor:
        assert slot is not None
        view = self.input(slot)
        return view.transpose(channels_first(self.geometry, tuple(range(view.ndim)))).tensor

    @property
    def output_strides(self) -> Shape:
        """Returns them with channels first."""
        return channels_first(self.geometry, dense_strides(self.rules.shape))

    def pieces_by_group(self, divided: int) -> Iterator[tuple[Box, list[int], Part]]:
        """Yields boxes with channels first, in which the axis `divided` is two: the groups, and the places in one."""
        shape, groups = self.rules.shape, self.geometry.groups
        order = channels_first(self.geometry, tuple(range(len(shape))))
        axis = order[divided]
        for box, sums, part in self.pieces(2, (*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :])):
            sides = [box[at : at + 2] if at == axis else (box[at + (at > axis)],) for at in order]
            yield tuple(side for some in sides for side in some), sums, part

    def convolve(self, problem: Convolution, sums: Sequence[int], strides: Shape, dense: int = 0) -> None:
        """Writes totals and norms to the addresses `sums`, with those strides for images, filters and places.

        `dense` is their number if they lie together. Long sums may then be cut into slices, and go tap by tap.
        """
        x, w, axes, box, channels = problem
        (images, groups, filters, *lengths), outputs = extent(box), box[3:]
        places, terms = images * math.prod(lengths), channels * math.prod(axis.taps for axis in axes)
        tile = product_tile(filters)
        if tile.columns == 1:
            blocks = ceil_div(ceil_div(places, _OWN_PLACES) * groups * filters, THREADS)
        else:
            blocks = ceil_div(places, tile.rows) * groups * ceil_div(filters, tile.columns)
        length = slice_length(self.gpu, blocks, terms) if dense else terms
        slices = ceil_div(terms, length) if dense else 1
        code = op_source("conv", DTYPE=DTYPES.index(x.tensor.dtype), **tile.defines)
        with added_up(self.gpu, slices, dense, sums) as partial:
            fields = (
                *(*x.fields, *w.fields, x.group_stride, w.group_stride, *axis_fields(axes, outputs)),
                *(places, groups, max(channels, 1), filters, bool(dense), terms, length, slices, dense),
                *(*partial, *in_five_axes(strides)),
            )
            launch(self.gpu, code, "conv", slices * blocks, fields)
