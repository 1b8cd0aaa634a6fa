"""A Conv's gradient for w: its plain kernel, and the last launch of every other (weight_grad_plain.cu)."""

import math
from typing import NamedTuple, Self

import numpy as np

from kernelproof._dtypes import DType
from kernelproof._ops import Conv
from kernelproof._ops.window import Geometry
from kernelproof._tensors import TensorSpec

from ..conv.lowered import LoweredConv
from ..conv.shapes import padded_axes, strides_of
from ..program import Buffer, Launch, Program, Record, Source, Target, ceil_div, source

X, DY = Buffer("input", 0), Buffer("input", 1)
_THREADS = 256
_MOST_BLOCKS = 1 << 20
_FEW_SLICES = 8  # One thread can have the loads of so many in flight.


class WeightGradient(NamedTuple):
    """Its program reads x and dy, in that order."""

    conv: LoweredConv  # Its output is like dy.
    out_dtype: DType

    @classmethod
    def of(cls, geometry: Geometry, x: TensorSpec, dw: TensorSpec, precision: str) -> Self:
        w, dy = TensorSpec(dw.shape, x.dtype), TensorSpec(geometry.output_shape, x.dtype)
        return cls(
            LoweredConv(Conv(precision=precision), (x, w, None), (dy,), x.dtype, given_geometry=geometry), dw.dtype
        )

    @property
    def size(self) -> int:
        return self.conv.input(1).size

    @property
    def taps(self) -> int:
        return math.prod(axis.taps for axis in self.conv.geometry.axes)

    @property
    def slice_bytes(self) -> int:
        return self.size * self.conv.compute_dtype.itemsize


def plan_plain(problem: WeightGradient, target: Target) -> Program:
    blocks = min(ceil_div(32 * problem.size, _THREADS), _MOST_BLOCKS)
    return Program([Launch(_source(problem), "weight_grad_plain", blocks, _THREADS, (_record(problem),))])


def finish(problem: WeightGradient, sums: Buffer, slices: int) -> Launch:
    """Adds up arrays of [filter][tap][channel of the group], which have each summed a slice of the pixels."""
    run, team = math.gcd(problem.size, 4), 1 if slices <= _FEW_SLICES else _THREADS // 32
    arguments = (sums, np.int32(slices), _record(problem))
    blocks = ceil_div(problem.size * team, _THREADS * run)
    return Launch(_source(problem, run, team), "weight_grad_finish", blocks, _THREADS, arguments)


def _source(problem: WeightGradient, run: int = 4, team: int = 1) -> Source:
    conv = problem.conv
    return source(
        "weight_grad_plain.cu",
        IN=conv.data_dtype,
        OUT=problem.out_dtype,
        CHANNELS_LAST=conv.geometry.channels_last,
        RUN=run,
        TEAM=team,
    )


def _record(problem: WeightGradient) -> Record:
    batch, channels, filters, groups, axes, channels_last = problem.conv.geometry
    fields = [problem.size, batch, channels // groups, filters // groups, problem.taps]
    for axis in padded_axes(axes):
        fields += [axis.size, axis.taps, axis.stride, axis.dilation, axis.before, axis.outputs]
    for spec in (problem.conv.input(0), problem.conv.outputs[0]):
        fields += strides_of(spec.shape, channels_last)
    return Record((X, DY, Buffer("output"), *fields))
