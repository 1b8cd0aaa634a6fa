"""The host side of covering.cuh."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernelproof._ops.window import Axis, Geometry

from ..conv.shapes import INDEX_LIMIT, padded_axes
from ..program import Argument, Launch, Source, ceil_div, divisor, struct

_THREADS = 256
_MOST_BLOCKS = 1 << 20


class Covering(NamedTuple):
    """Gives each thread `vector` channels of one cell of the tensor that a window slides over."""

    geometry: Geometry
    plain: bool
    vector: int = 1

    @property
    def defines(self) -> dict[str, int]:
        return {"PLAIN": self.plain, "VECTOR": self.vector}

    def extent(self, value: int) -> tuple[int, ...]:
        return (value,) if self.plain else divisor(value)

    def struct(self, *fields: int) -> Argument:
        return struct(np.int64 if self.plain else np.int32, *fields)

    def launch(self, code: Source, entry: str, *arguments: Argument) -> Launch:
        """The kernel's first argument is the Covering."""
        geometry, vectors = self.geometry, self.geometry.channels // self.vector
        threads = geometry.batch * vectors * math.prod(axis.size for axis in geometry.axes)
        axes = (field for axis in padded_axes(geometry.axes) for field in self._axis(axis))
        covering = self.struct(threads, *self.extent(vectors), *axes)
        return Launch(code, entry, min(ceil_div(threads, _THREADS), _MOST_BLOCKS), _THREADS, (covering, *arguments))

    def _axis(self, axis: Axis) -> Sequence[int]:
        fields = (*self.extent(axis.size), *self.extent(axis.stride), axis.outputs, axis.taps, axis.before)
        if not self.plain:
            return fields
        common = math.gcd(axis.stride, axis.dilation)
        tap_step, output_step = axis.stride // common, axis.dilation // common
        return (*fields, axis.dilation, common, tap_step, output_step, pow(output_step, -1, tap_step))


def fits_fast_covering(geometry: Geometry) -> bool:
    """Whether it has no dilation, and 32 bits index all its tensors."""
    cells = math.prod(axis.size + axis.before + abs(axis.after) + axis.stride for axis in geometry.axes)
    fits = geometry.batch * max(geometry.channels, geometry.out_channels) * cells < INDEX_LIMIT
    return fits and all(axis.dilation == 1 or axis.taps == 1 for axis in geometry.axes)
