"""Plans weight_grad_wgmma.cu: picks a tile and the number of slices by a model of their cost."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..conv.hopper_view import fits_im2col, im2col_map
from ..conv.output import pixel_grid
from ..conv.shapes import INDEX_LIMIT, padded_axes, pointwise_axis, uses_tensor_cores
from ..program import Launch, Program, Target, ceil_div, divisor, round_up, source, struct
from .bundles import Bundles, bundle
from .weights import WeightGradient, finish

_SIDE = 64  # of a box, in pixels and in channels
_ROW_BYTES = 128
_BOX_BYTES = _SIDE * _ROW_BYTES
_MAX_STAGES = 16
_PRODUCERS = 3  # Each of these warps needs a stage of its own.
_BARRIER_BYTES = 16 * _MAX_STAGES
_TEAMS = ((1, 1), (2, 1), (1, 2), (3, 1), (1, 3))  # warpgroups along the filters and along the columns
_MOST_BOXES = {1: 4, 2: 4, 3: 3}  # whose sums fit in a warpgroup's registers, by the number of warpgroups
_FEWEST_CHANNELS = 17  # With fewer, three quarters of every box of x would be empty.

# The cost model's rates, for one multiprocessor or for the whole GPU.
_BOX_CYCLES = 128  # to multiply two boxes
_LOADED_BYTES_A_CYCLE = 52
_SHORTEST_STEP_CYCLES = 500
_STORED_BYTES_A_CYCLE = 24
_GATHERED_BYTES_A_CYCLE = 2000
_START_CYCLES = 3000


@dataclass(frozen=True)
class Schedule:
    bundles: Bundles
    target: Target
    filter_groups: int
    column_groups: int
    own_loads: int  # of x, for each warpgroup
    slide: int  # taps that one load serves
    slices: int = 1

    @property
    def halo(self) -> int:
        return (self.slide - 1) * self.bundles.axes[-1].dilation

    @property
    def steps(self) -> int:
        geometry = self.bundles.problem.conv.geometry
        *others, width = (axis.outputs for axis in geometry.axes)
        return ceil_div(geometry.batch * math.prod(others) * (width + self.halo), _SIDE)

    @property
    def slice_steps(self) -> int:
        return ceil_div(self.steps, self.slices)

    @property
    def loads(self) -> int:
        """Of x in a step, for all the columns of a bundle."""
        return ceil_div(self.bundles.channels, _SIDE) * self.bundles.taps // self.slide

    @property
    def tile_loads(self) -> int:
        return self.column_groups * self.own_loads

    @property
    def filter_tiles(self) -> int:
        return ceil_div(self.bundles.filters, _SIDE * self.filter_groups)

    @property
    def column_tiles(self) -> int:
        return ceil_div(self.loads, self.tile_loads)

    @property
    def tiles(self) -> int:
        return self.bundles.number * self.filter_tiles * self.column_tiles

    @property
    def x_bytes(self) -> int:
        return (_SIDE + self.halo) * _ROW_BYTES

    @property
    def x_pitch(self) -> int:
        return round_up(self.x_bytes, 1024)

    @property
    def stage_bytes(self) -> int:
        return self.filter_groups * _BOX_BYTES + self.tile_loads * self.x_pitch

    @property
    def stages(self) -> int:
        return min((self.target.shared_bytes - _BARRIER_BYTES) // self.stage_bytes, _MAX_STAGES)


def plan_wgmma(problem: WeightGradient, target: Target) -> Program | None:
    conv = problem.conv
    if target.capability != 90 or conv.data_dtype.itemsize != 2 or not uses_tensor_cores(conv, target):
        return None
    bundles = bundle(problem, _SIDE)
    if not fits_im2col(bundles.axes) or bundles.channels < _FEWEST_CHANNELS:
        return None
    return plan_schedule(min(schedules(bundles, target), key=estimated_cycles))


def schedules(bundles: Bundles, target: Target) -> Iterator[Schedule]:
    width = bundles.axes[-1]
    for team in _TEAMS:
        most = _MOST_BOXES[math.prod(team)]
        shapes = [(loads, 1) for loads in range(1, most + 1)]
        if width.stride == 1 and 1 < width.taps <= most and width.span <= _SIDE:
            shapes.append((1, width.taps))
        for shape in shapes:
            s = Schedule(bundles, target, *team, *shape)
            if s.stages >= _PRODUCERS and s.steps * _SIDE < INDEX_LIMIT:
                wanted = {max(waves * target.multiprocessors // s.tiles, 1) for waves in (1, 2, 3)}
                yield from (replace(s, slices=ceil_div(s.steps, ceil_div(s.steps, count))) for count in sorted(wanted))


def estimated_cycles(s: Schedule) -> float:
    boxes = s.filter_groups * s.tile_loads * s.slide
    step = max(boxes * _BOX_CYCLES, s.stage_bytes / _LOADED_BYTES_A_CYCLE, _SHORTEST_STEP_CYCLES)
    block = _START_CYCLES + s.slice_steps * step + boxes * 4 * _SIDE**2 / _STORED_BYTES_A_CYCLE
    gathering = s.slices * s.bundles.problem.slice_bytes / _GATHERED_BYTES_A_CYCLE
    return ceil_div(s.tiles * s.slices, s.target.multiprocessors) * block + gathering


def plan_schedule(s: Schedule) -> Program | None:
    bundles, program = s.bundles, Program()
    if (packed := bundles.pack(program)) is None:
        return None
    problem, dtype = bundles.problem, bundles.problem.conv.data_dtype
    batch, axes = problem.conv.geometry.batch, bundles.axes
    cells = [pointwise_axis(axis.outputs) for axis in axes]
    x_map = im2col_map(
        packed[0], dtype, batch, bundles.number * bundles.channels, axes, (_SIDE, _SIDE + s.halo), s.halo
    )
    dy_map = im2col_map(packed[1], dtype, batch, bundles.number * bundles.filters, cells, (_SIDE, _SIDE), s.halo)
    _, h, w = padded_axes(axes)
    divisors = (s.filter_tiles, s.column_tiles, ceil_div(bundles.channels, _SIDE), w.taps, h.taps)
    fields = struct(
        np.int32,
        *pixel_grid(batch, tuple(axis.outputs for axis in axes), s.halo),
        *(field for axis in padded_axes(axes) for field in (axis.stride, axis.dilation, axis.before)),
        *(s.steps, s.slice_steps, s.loads, s.stages, s.x_bytes, s.x_pitch, bundles.filters, bundles.channels),
        *(field for value in divisors for field in divisor(value)),
        *bundles.fields,
    )
    code = source(
        "weight_grad_wgmma.cu",
        IN=dtype,
        RUN=min(bundles.run, 2),
        NDIM=len(axes),
        FILTER_GROUPS=s.filter_groups,
        COLUMN_GROUPS=s.column_groups,
        LOADS=s.own_loads,
        SLIDE=s.slide,
    )
    sums = program.scratch(s.slices * problem.slice_bytes)
    threads, shared = (
        128 * s.filter_groups * s.column_groups + 32 * _PRODUCERS,
        s.stages * s.stage_bytes + _BARRIER_BYTES,
    )
    multiply = Launch(code, "weight_grad_wgmma", (s.tiles, s.slices), threads, (x_map, dy_map, sums, fields), shared)
    program.launches += [multiply, finish(problem, sums, s.slices)]
    return program
