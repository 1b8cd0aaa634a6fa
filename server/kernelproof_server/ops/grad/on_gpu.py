"""Launches the GPU references of the gradients: Conv's kernel with other strides, and reference.cu for Pool."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from kernelproof._cuda_tensors import CudaTensor
from kernelproof._dtypes import FLOAT64
from kernelproof._fill import Fill
from kernelproof._ops.pool import POOL_KINDS, SELECTING_KINDS
from kernelproof._ops.window import Axis

from ...cuda.accelerator import Accelerator
from ...cuda.program import ceil_div
from ...explain.rules import Rules
from ...gpu_reference.launches import DTYPES, THREADS, blocks_for, from_corner, launch, op_source
from ...gpu_reference.reference import GpuReference, Part
from ...gpu_reference.views import View
from ..conv.on_gpu import Convolution, ConvOnGpu, Grouped
from ..windows.gpu_fields import axis_fields, image_fields
from .phases import covering, output_step, tap_step
from .rules import BiasRules, DataRules, ForwardRules, PoolGradientRules, WeightRules

_MOST_PHASES = 1 << 12  # Each is a launch.
_MOST_READS = 1 << 15  # A thread of Pool's gradient may read this many cells.


class DataOnGpu(ConvOnGpu):
    """Each phase is a Conv of dy without a stride, by the taps of that phase. It steps backwards through dy."""

    def supported(self) -> bool:
        axes = self.geometry.axes
        phases = math.prod(min(axis.stride, axis.size) for axis in axes)
        return super().supported() and phases <= _MOST_PHASES and not any(axis.span >> 30 for axis in axes)

    def parts(self, wrong_indices: int) -> Iterator[Part]:
        geometry, direction, strides = self.geometry, cast(DataRules, self.rules).direction, self.output_strides
        dy, w = self.channels_first(direction.y), _first_two_swapped(self.channels_first(direction.w))
        per_group = geometry.out_channels // geometry.groups
        tap_strides = tuple(stride * tap_step(axis) for stride, axis in zip(w.strides[2:], geometry.axes, strict=True))
        steps = (*strides[:2], *(stride * axis.stride for stride, axis in zip(strides[2:], geometry.axes, strict=True)))
        for (images, groups, channels, *cells), sums, part in self.pieces_by_group(1):
            left = Grouped(from_corner(dy, (images.start, groups.start * per_group)), per_group * dy.strides[1])
            for phase in itertools.product(*map(_phases, geometry.axes, cells)):
                shifts, first_taps, axes, outputs = zip(*phase, strict=True)
                summed = 0 if None in first_taps else per_group
                taps = from_corner(w, (channels.start, groups.start * per_group, *(first_taps if summed else ())))
                right = Grouped(replace(taps, strides=(*w.strides[:2], *tap_strides)), per_group * w.strides[1])
                offset = FLOAT64.itemsize * int(np.dot(shifts, strides[2:]))
                problem = Convolution(left, right, axes, (images, groups, channels, *outputs), summed)
                self.convolve(problem, [address + offset for address in sums], steps)
            yield part


def _phases(axis: Axis, cells: slice) -> Iterator[tuple[int, int | None, Axis, slice]]:
    """Yields each phase's first cell among these, its first tap if it has any, and the axis and outputs of its Conv."""
    firsts = np.arange(cells.start, min(cells.start + axis.stride, cells.stop))
    outputs, taps = (each[:, 0].tolist() for each in covering(axis, firsts, slice(0, 1)))
    for cell, output, tap in zip(firsts.tolist(), outputs, taps, strict=True):
        count = ceil_div(axis.taps - tap, tap_step(axis))
        over_dy = Axis(axis.outputs, max(count, 1), 1, -output_step(axis), -output, 0)
        yield (
            cell - cells.start,
            tap if count > 0 else None,
            over_dy,
            slice(0, ceil_div(cells.stop - cell, axis.stride)),
        )


class WeightOnGpu(ConvOnGpu):
    """The channels of x are a Conv's images, the images its channels, and dy its filters."""

    def parts(self, wrong_indices: int) -> Iterator[Part]:
        geometry, rules = self.geometry, cast(WeightRules, self.rules)
        x, dy = (_first_two_swapped(self.channels_first(slot)) for slot in (rules.direction.x, rules.direction.y))
        per_group, depth = geometry.out_channels // geometry.groups, geometry.channels // geometry.groups
        axes, (by_filter, by_channel, *by_tap) = rules.reference().swapped_axes, self.output_strides
        for (groups, filters, channels, *taps), sums, part in self.pieces_by_group(0):
            left = Grouped(from_corner(x, (groups.start * depth + channels.start,)), depth * x.strides[0])
            right = Grouped(from_corner(dy, (groups.start * per_group + filters.start,)), per_group * dy.strides[0])
            problem = Convolution(left, right, axes, (channels, groups, filters, *taps), geometry.batch)
            self.convolve(problem, sums, (by_channel, by_filter, *by_tap), dense=part.stop - part.first)
            yield part


class BiasOnGpu(ConvOnGpu):
    """This is the weight gradient of one tap that reads only ones."""

    def parts(self, wrong_indices: int) -> Iterator[Part]:
        dy = _first_two_swapped(self.channels_first(0))
        one = self.gpu.place(Fill("constant", (1,), dy.dtype, value=1))
        ones = Grouped(replace(one, strides=(0,) * len(dy.shape)), 0)
        axes, only = [Axis(size, size, 1, 1, 0, 0) for size in dy.shape[2:]], slice(0, 1)
        for (channels,), sums, part in self.pieces(2):
            right, box = Grouped(from_corner(dy, (channels.start,)), 0), (only, only, channels, *[only] * len(axes))
            self.convolve(Convolution(ones, right, axes, box, dy.shape[1]), sums, (0, 1, 0), part.stop - part.first)
            yield part


class PoolGradientOnGpu(GpuReference):
    def supported(self) -> bool:
        op, axes = self.rules.signature.op.op, self.rules.signature.geometry.axes
        windows = math.prod(min(ceil_div(axis.span, axis.stride), axis.outputs) for axis in axes)
        searches = op.kind in SELECTING_KINDS and not op.return_indices
        return windows * (math.prod(axis.taps for axis in axes) if searches else 1) <= _MOST_READS

    def parts(self, wrong_indices: int) -> Iterator[Part]:
        gpu, op, geometry = self.gpu, self.rules.signature.op.op, self.rules.signature.geometry
        views = cast(list[View | None], self.rules.inputs)
        tensors = [
            field for view in views for field in ((0,) * 7 if view is None else image_fields(geometry, view.tensor))
        ]
        axes = axis_fields(geometry.axes, [slice(0, axis.outputs) for axis in geometry.axes])
        problem = (
            *tensors,
            *axes,
            POOL_KINDS.index(op.kind),
            geometry.channels,
            geometry.channels_last,
            op.count_include_pad,
        )
        code = op_source("grad", DTYPE=DTYPES.index(self.input(0).dtype))
        if op.return_indices:
            count = self.input(0).size
            launch(gpu, code, "check_indices", blocks_for(gpu, count), (*problem, 0, count, 0, 0, wrong_indices))
        for _, sums, part in self.pieces(2):
            fields = (*problem, part.first, part.stop - part.first, *sums, wrong_indices)
            launch(gpu, code, "pool_gradient", ceil_div(part.stop - part.first, THREADS), fields)
            yield part


_REFERENCES: dict[Any, type[GpuReference]] = {
    ForwardRules: ConvOnGpu,
    DataRules: DataOnGpu,
    WeightRules: WeightOnGpu,
    BiasRules: BiasOnGpu,
    PoolGradientRules: PoolGradientOnGpu,
}


def grad_on_gpu(gpu: Accelerator, rules: Rules, indices: View | None) -> GpuReference:
    return _REFERENCES[type(rules)](gpu, rules, indices)


def _first_two_swapped(tensor: CudaTensor) -> CudaTensor:
    shape, strides = ((each[1], each[0], *each[2:]) for each in (tensor.shape, tensor.strides))
    return replace(tensor, shape=shape, strides=strides)
