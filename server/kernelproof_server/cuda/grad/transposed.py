"""A transposed Conv, which a Conv's gradient for x is too, and the kernels that gather each of its outputs."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from kernelproof._expression import Node
from kernelproof._ops import Conv
from kernelproof._ops.window import Geometry
from kernelproof._tensors import TensorSpec

from ..conv.lowered import LoweredConv
from ..conv.output import conv_source, output_record
from ..conv.packing import transpose_weights
from ..conv.shapes import W, X, pointwise_axis
from ..conv.window import prefers_direct_sums
from ..program import Program, Target
from ..teams import pack_lanes
from .covering import Covering, fits_fast_covering


class Transposed(NamedTuple):
    """Its program reads x, w, the bias and the epilogue's extras, in that order."""

    forward: Geometry  # of the Conv that takes a tensor like the output to one like x
    call: LoweredConv  # Its geometry describes only the output.

    @classmethod
    def of(
        cls, forward: Geometry, inputs: Sequence[TensorSpec | None], y: TensorSpec, precision: str, tree: Node | None
    ) -> Self:
        cells = tuple(pointwise_axis(axis.size) for axis in forward.axes)
        geometry = forward._replace(channels=forward.out_channels, out_channels=forward.channels, axes=cells)
        assert inputs[0] is not None
        op, dtype = Conv(precision=precision), inputs[0].dtype
        return cls(forward, LoweredConv(op, tuple(inputs), (y,), dtype, given_geometry=geometry, epilogue=tree))

    @property
    def group_inputs(self) -> int:
        return self.forward.out_channels // self.forward.groups

    @property
    def group_outputs(self) -> int:
        return self.forward.channels // self.forward.groups

    @property
    def taps(self) -> int:
        return math.prod(axis.taps for axis in self.forward.axes)

    @property
    def is_strided(self) -> bool:
        return any(axis.stride > 1 for axis in self.forward.axes)


def plan_gather(problem: Transposed, target: Target) -> Program | None:
    """For strided problems with tiny groups, where one pass over the output beats a pass for each phase."""
    forward, call = problem
    if not (problem.is_strided and prefers_direct_sums(call, target) and fits_fast_covering(forward)):
        return None
    vectorised = forward.channels_last and problem.group_inputs == problem.group_outputs == 1
    vector = math.gcd(forward.channels, pack_lanes(call.data_dtype)) if vectorised else 1
    return _gather(problem, Covering(forward, plain=False, vector=vector))


def plan_plain(problem: Transposed, target: Target) -> Program:
    return _gather(problem, Covering(problem.forward, plain=True))


def _gather(problem: Transposed, covering: Covering) -> Program:
    (forward, call), outputs, taps = problem, problem.group_outputs, problem.taps
    program, weights = Program(), W
    strides = (outputs * taps, 1, outputs) if forward.channels_last else (outputs * taps, taps, 1)
    if covering.vector > 1:
        weights, strides = transpose_weights(program, call), (1, 0, forward.out_channels)
    channels = covering.struct(*covering.extent(outputs), problem.group_inputs, forward.out_channels, *strides)
    code = conv_source("transposed_gather.cu", call, 1, 1, **covering.defines)
    program.launches.append(covering.launch(code, "transposed_gather", X, weights, channels, output_record(call)))
    return program
