"""The operands of a GEMM for w's gradient, and the host side of weight_grad.cuh.

A bundle is some groups that the GEMM takes together, as if they were one dense group.
"""

import math
from typing import NamedTuple

import numpy as np

from kernelproof._ops.window import Axis

from ..conv.packing import pack_images
from ..conv.shapes import CHUNK_BYTES, INDEX_LIMIT, pointwise_axis
from ..program import Buffer, Launch, Program, ceil_div, divisor, round_up, source, struct
from .weights import DY, WeightGradient, X

_THREADS = 256
_LONGEST_RUN = 4  # of sums that a thread stores together, which must belong to one tap
_MOST_CHANNELS_TO_UNROLL = 4  # Padding would make half of a 16-bit chunk zeros, or more.


class Bundles(NamedTuple):
    problem: WeightGradient
    number: int
    unrolled: bool = False  # The taps of a row have become channels, in a copy of x.

    @property
    def axes(self) -> tuple[Axis, ...]:
        *others, width = self.problem.conv.geometry.axes
        return *others, pointwise_axis(width.outputs) if self.unrolled else width

    @property
    def taps(self) -> int:
        return math.prod(axis.taps for axis in self.axes)

    @property
    def group_channels(self) -> int:
        geometry = self.problem.conv.geometry
        return geometry.channels // geometry.groups * self.problem.taps // self.taps

    @property
    def channels(self) -> int:
        """Of a bundle, with padding."""
        return self._padded(self.group_channels * self.problem.conv.geometry.groups)

    @property
    def filters(self) -> int:
        """Of a bundle, with padding."""
        return self._padded(self.problem.conv.geometry.out_channels)

    @property
    def run(self) -> int:
        return math.gcd(self.group_channels, _LONGEST_RUN)

    @property
    def fields(self) -> tuple[int, ...]:
        """Those of a Slices struct."""
        _, _, filters, groups, *_ = self.problem.conv.geometry
        return self.problem.size, self.taps, filters // self.number, self.group_channels, *divisor(filters // groups)

    def pack(self, program: Program) -> tuple[Buffer, ...] | None:
        """Returns x and dy, channels last and padded, or None if they are too large for that."""
        conv = self.problem.conv
        images = [(X, conv.input(0), self.channels), (DY, conv.outputs[0], self.filters)]
        if not self.unrolled:
            return pack_images(program, images, conv.geometry.channels_last, self.number)
        packed = pack_images(program, images[1:], conv.geometry.channels_last, self.number)
        x = self._unroll(program)
        return None if packed is None or x is None else (x, *packed)

    def _unroll(self, program: Program) -> Buffer | None:
        batch, channels, _, _, (*others, width), channels_last = self.problem.conv.geometry
        rows, itemsize = math.prod(axis.size for axis in others), self.problem.conv.data_dtype.itemsize
        elements, plane = batch * rows * width.outputs * self.channels, rows * width.size
        if elements >= INDEX_LIMIT:
            return None
        x, threads = program.scratch(elements * itemsize), elements * itemsize // CHUNK_BYTES
        divisors = (self.channels * itemsize // CHUNK_BYTES, width.outputs, rows, channels)
        fields = struct(
            np.int32,
            *(threads, width.size, width.taps, width.stride, width.dilation, width.before),
            *(channels * plane, *((channels, 1) if channels_last else (1, plane))),
            *(field for value in divisors for field in divisor(value)),
        )
        code = source("weight_grad_unroll.cu", WORD=f"u{8 * itemsize}")
        program.launches.append(
            Launch(code, "weight_grad_unroll", ceil_div(threads, _THREADS), _THREADS, (X, x, fields))
        )
        return x

    def _padded(self, total: int) -> int:
        return round_up(total // self.number, max(CHUNK_BYTES // self.problem.conv.data_dtype.itemsize, _LONGEST_RUN))


def bundle(problem: WeightGradient, side: int) -> Bundles:
    """The largest bundles with at most `side` channels and filters, if possible of a size that needs no padding."""
    _, channels, filters, groups, *_ = problem.conv.geometry
    if groups == 1:
        return Bundles(problem, 1, channels <= _MOST_CHANNELS_TO_UNROLL and problem.conv.data_dtype.itemsize == 2)
    most = max(side * groups // max(channels, filters), 1)
    choices = [Bundles(problem, groups // size) for size in range(most, 0, -1) if groups % size == 0]
    return min(choices, key=lambda choice: choice.number * (choice.channels + choice.filters) > channels + filters)
