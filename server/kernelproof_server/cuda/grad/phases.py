"""Runs a transposed Conv on Conv's own kernels, as a Conv of stride 1 for each phase of its stride.

A phase is the taps that reach one cell in every stride, so no zero is put between the cells of x. Phases with equally
many taps read the same windows of x, and run together as one Conv with more filters.
"""

import itertools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernelproof._ops.window import Axis, join_layout
from kernelproof._tensors import TensorSpec

from .. import conv
from ..conv.lowered import LoweredConv, Placement
from ..conv.shapes import INDEX_LIMIT, W, X, padded_axes
from ..conv.slices import add_slices
from ..program import NULL, Buffer, Launch, Program, Target, ceil_div, divisor, round_up, source, struct
from .transposed import Transposed

_THREADS = 256
_ALIGNMENT = 256  # bytes, of each Conv's weights
_SECTOR_BYTES = 32
_SPREADING_KERNELS = ("grouped", "narrow", "wgmma", "mma", "dmma", "fma")  # They can store outputs a stride apart.


class Split(NamedTuple):
    """Deals an axis's taps out to its phases: tap t goes to phase t % period."""

    axis: Axis

    @property
    def period(self) -> int:
        return self.axis.stride // math.gcd(self.axis.stride, self.axis.dilation)

    @property
    def taps(self) -> int:
        """Of each shorter phase."""
        return self.axis.taps // self.period

    @property
    def longer(self) -> int:
        """So many phases, the first ones, have one tap more."""
        return self.axis.taps % self.period

    @property
    def leaves_holes(self) -> bool:
        return min(self.period, self.axis.taps) < self.axis.stride

    def part(self, shorter: bool) -> tuple[Axis, Placement]:
        """The window that the longer or the shorter phases slide over x, and where their outputs go."""
        size, _, stride, dilation, before, *_ = self.axis
        phases, taps = (range(self.longer, self.period), self.taps) if shorter else (range(self.longer), self.taps + 1)
        # Tap `phase` takes cell q of x to `q * stride + phase * dilation - before`. These q can reach the output.
        first = ceil_div(before - (phases.stop - 1) * dilation, stride)
        last = (size - 1 + before - phases.start * dilation) // stride
        spacing, cells = dilation * self.period // stride if taps > 1 else 1, self.axis.outputs
        window = Axis(cells, taps, 1, spacing, before=(taps - 1) * spacing - first, after=last + 1 - cells)
        return window, Placement(len(phases), size, stride, dilation, first * stride + phases.start * dilation - before)


def plan_phases(problem: Transposed, target: Target) -> Program | None:
    call, itemsize = problem.call, problem.call.data_dtype.itemsize
    if not all(0 < spec.size < INDEX_LIMIT for spec in (call.input(0), call.input(1), *call.outputs)):
        return None
    splits, convs = [Split(axis) for axis in problem.forward.axes], _convs(problem)
    sizes = [round_up(0 if part is None else part.input(1).nbytes, _ALIGNMENT) for part in convs]
    starts = list(itertools.accumulate(sizes, initial=0))
    program = Program()
    weights = program.scratch(starts.pop())
    program.launches.append(_repack(problem, weights, [start // itemsize for start in starts]))
    if any(split.leaves_holes for split in splits):
        program.launches.append(add_slices(call, NULL, 0))
    others = [Buffer("input", slot) for slot in range(2, len(call.inputs))]
    for part, start in zip(convs, starts, strict=True):
        if part is None or min(axis.outputs for axis in part.geometry.axes) < 1:
            continue
        names = _SPREADING_KERNELS if part.placements else [name for name in conv.KERNELS if name != "plain"]
        if (step := next(filter(None, (conv.KERNELS[name](part, target) for name in names)), None)) is None:
            return None
        program.include(step, [X, weights._replace(offset=start), *others], [Buffer("output")])
    return program


def _convs(problem: Transposed) -> list[LoweredConv | None]:
    """Eight, in the order of transposed_weights.cu. None stands for one that has no taps."""
    (forward, call), ndim = problem, len(problem.forward.axes)
    convs: list[LoweredConv | None] = []
    for choice in itertools.product((False, True), repeat=3):
        windows, placements = zip(*map(Split.part, map(Split, padded_axes(forward.axes)), choice), strict=True)
        filters = forward.channels * math.prod(placement.phases for placement in placements)
        taps = tuple(window.taps for window in windows[-ndim:])
        geometry = call.geometry._replace(out_channels=filters, axes=windows[-ndim:])
        w = TensorSpec(join_layout(filters, problem.group_inputs, taps, forward.channels_last), call.data_dtype)
        part = replace(
            call,
            inputs=(call.inputs[0], w, *call.inputs[2:]),
            outputs=(TensorSpec(geometry.output_shape, call.outputs[0].dtype),),
            given_geometry=geometry,
            placements=placements[-ndim:] if problem.is_strided else (),
        )
        convs.append(part if w.size else None)
    return convs


def _repack(problem: Transposed, weights: Buffer, starts: list[int]) -> Launch:
    forward, itemsize, inputs = problem.forward, problem.call.data_dtype.itemsize, problem.group_inputs
    run = math.gcd(inputs, _SECTOR_BYTES // itemsize) if forward.channels_last else 1
    threads = problem.call.input(1).size // run
    fields = [threads, inputs, *divisor(problem.group_outputs), *divisor(problem.taps), *divisor(inputs // run)]
    for split in map(Split, reversed(padded_axes(forward.axes))):
        fields += [*divisor(split.axis.taps), *divisor(split.period), split.taps, split.longer]
    code = source("transposed_weights.cu", WORD=f"u{8 * itemsize}", CHANNELS_LAST=forward.channels_last, RUN=run)
    arguments = (W, weights, struct(np.int32, *fields, *starts))
    return Launch(code, "transposed_weights", ceil_div(threads, _THREADS), _THREADS, arguments)
