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
from ..conv.packing import pack_image
from ..conv.shapes import INDEX_LIMIT, W, X, padded_axes
from ..conv.slices import add_slices
from ..conv.wgmma import plan_together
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
    forward, call = problem
    sizes = [spec.size for spec in (call.input(0), call.input(1), *call.outputs)]
    reaches = [axis.size + axis.before + axis.span + axis.stride for axis in forward.axes]
    if not all(0 < count < INDEX_LIMIT for count in sizes + reaches):
        return None
    program, x, convs = Program(), X, _convs(problem)
    weights = program.scratch(convs[-1].weights_offset + convs[-1].input(1).nbytes)
    program.launches.append(_repack(problem, weights, convs))
    if problem.is_strided and not forward.channels_last:
        x = pack_image(program, X, call.input(0), False, forward.out_channels)
    if any(Split(axis).leaves_holes for axis in forward.axes):
        program.launches.append(add_slices(call, NULL, 0))
    wanted = [part for part in convs if part.input(1).size and min(axis.outputs for axis in part.geometry.axes) > 0]
    for step in _plan_convs(wanted, target):
        if step is None:
            return None
        others = (Buffer("input", slot) for slot in range(2, len(call.inputs)))
        program.include(step, [x, weights, *others], [Buffer("output")])
    return program


def _plan_convs(convs: list[LoweredConv], target: Target) -> list[Program | None]:
    on_wgmma, steps = [], []
    for part in convs:
        names = _SPREADING_KERNELS if part.placements else [name for name in conv.KERNELS if name != "plain"]
        choices = ((name, step) for name in names if (step := conv.KERNELS[name](part, target)) is not None)
        name, step = next(choices, (None, None))
        if name == "wgmma" and len(convs) > 1:
            on_wgmma.append(part)
        else:
            steps.append(step)
    return steps + plan_together(on_wgmma, target)


def _convs(problem: Transposed) -> list[LoweredConv]:
    """Eight, in the order of transposed_weights.cu. Most have no taps or no filters."""
    (forward, call), ndim, last = problem, len(problem.forward.axes), _reads_channels_last(problem)
    x = join_layout(forward.batch, forward.out_channels, tuple(axis.outputs for axis in forward.axes), last)
    convs, offset = [], 0
    for choice in itertools.product((False, True), repeat=3):
        windows, placements = zip(*map(Split.part, map(Split, padded_axes(forward.axes)), choice), strict=True)
        filters = forward.channels * math.prod(placement.phases for placement in placements)
        taps = tuple(window.taps for window in windows[-ndim:])
        geometry = call.geometry._replace(out_channels=filters, axes=windows[-ndim:])
        w = TensorSpec(join_layout(filters, problem.group_inputs, taps, last), call.data_dtype)
        part = replace(
            call,
            inputs=(TensorSpec(x, call.data_dtype), w, *call.inputs[2:]),
            outputs=(TensorSpec(geometry.output_shape, call.outputs[0].dtype),),
            given_geometry=geometry,
            placements=placements[-ndim:] if problem.is_strided else (),
            weights_offset=offset,
        )
        convs.append(part)
        offset += round_up(w.nbytes, _ALIGNMENT)
    return convs


def _reads_channels_last(problem: Transposed) -> bool:
    """Several Convs share one transposed copy of x. A single one may have a kernel that needs none."""
    return problem.forward.channels_last or problem.is_strided


def _repack(problem: Transposed, weights: Buffer, convs: list[LoweredConv]) -> Launch:
    forward, itemsize, inputs = problem.forward, problem.call.data_dtype.itemsize, problem.group_inputs
    run = math.gcd(inputs, _SECTOR_BYTES // itemsize) if _reads_channels_last(problem) else 1
    threads = problem.call.input(1).size // run
    fields = [threads, inputs, *divisor(problem.group_outputs), *divisor(problem.taps), *divisor(inputs // run)]
    for split in map(Split, reversed(padded_axes(forward.axes))):
        fields += [*divisor(split.axis.taps), *divisor(split.period), split.taps, split.longer]
    code = source(
        "transposed_weights.cu",
        WORD=f"u{8 * itemsize}",
        FROM_CHANNELS_LAST=forward.channels_last,
        TO_CHANNELS_LAST=_reads_channels_last(problem),
        RUN=run,
    )
    arguments = (W, weights, struct(np.int32, *fields, *(part.weights_offset // itemsize for part in convs)))
    return Launch(code, "transposed_weights", ceil_div(threads, _THREADS), _THREADS, arguments)
