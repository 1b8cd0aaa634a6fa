"""Plans weight_grad_wgmma.cu: picks a tile and the number of slices by a model of their cost."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..conv.hopper_view import dense_map, fits_im2col, im2col_map
from ..conv.output import pixel_grid
from ..conv.shapes import INDEX_LIMIT, is_planar_product, padded_axes, pointwise_axis, uses_tensor_cores
from ..program import Launch, Program, Target, TensorMap, ceil_div, divisor, round_up, source, struct
from .bundles import Bundles, bundle
from .weights import DY, WeightGradient, X, finish

_SIDE = 64  # of a box, in pixels and in channels
_ROW_BYTES = 128
_BOX_BYTES = _SIDE * _ROW_BYTES
_MAX_STAGES = 16
_PRODUCERS = 3  # Each of these warps needs a stage of its own.
_BARRIER_BYTES = 16 * _MAX_STAGES
_TEAMS = ((1, 1), (2, 1), (1, 2), (3, 1), (1, 3))  # warpgroups along the filters and along the columns
_MOST_BOXES = {1: 4, 2: 4, 3: 3}  # whose sums fit in a warpgroup's registers, by the number of warpgroups
_FEWEST_CHANNELS = 32  # TMA is slow on narrower rows, and most of each product would be wasted.

# The cost model's rates, for one multiprocessor or for the whole GPU.
_BOX_CYCLES = 128  # to multiply two boxes
_LOADED_BYTES_A_CYCLE = 52
_SHORTEST_STEP_CYCLES = 400
_STORED_BYTES_A_CYCLE = 16
_GATHERED_BYTES_A_CYCLE = 1500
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
    def planar(self) -> bool:
        """Whether x and dy are read as channels_first."""
        return is_planar_product(self.bundles.problem.conv)

    @property
    def outputs(self) -> tuple[int, ...]:
        outputs = tuple(axis.outputs for axis in self.bundles.axes)
        return (math.prod(outputs),) if self.planar else outputs

    @property
    def spare(self) -> int:
        """Positions at the end of each row at which dy is read as zero."""
        return -self.outputs[-1] % _SIDE if self.planar else self.halo

    @property
    def steps(self) -> int:
        *others, width = self.outputs
        return ceil_div(self.bundles.problem.conv.geometry.batch * math.prod(others) * (width + self.spare), _SIDE)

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
    if (maps := _tensor_maps(s, program)) is None:
        return None
    problem, dtype = bundles.problem, bundles.problem.conv.data_dtype
    batch, axes = problem.conv.geometry.batch, bundles.axes
    _, h, w = padded_axes(axes)
    divisors = (s.filter_tiles, s.column_tiles, ceil_div(bundles.channels, _SIDE), w.taps, h.taps)
    fields = struct(
        np.int32,
        *pixel_grid(batch, s.outputs, s.spare),
        *(field for axis in padded_axes(axes) for field in (axis.stride, axis.dilation, axis.before)),
        *(s.steps, s.slice_steps, s.loads, s.stages, s.x_bytes, s.x_pitch, bundles.filters, bundles.channels),
        *(field for value in divisors for field in divisor(value)),
        *bundles.fields,
    )
    code = source(
        "weight_grad_wgmma.cu",
        IN=dtype,
        RUN=min(bundles.run, 2),
        PLANAR=s.planar,
        NDIM=len(axes),
        FILTER_GROUPS=s.filter_groups,
        COLUMN_GROUPS=s.column_groups,
        LOADS=s.own_loads,
        SLIDE=s.slide,
    )
    sums = program.scratch(s.slices * problem.slice_bytes)
    threads = 128 * s.filter_groups * s.column_groups + 32 * _PRODUCERS
    shared = s.stages * s.stage_bytes + _BARRIER_BYTES
    multiply = Launch(code, "weight_grad_wgmma", (s.tiles, s.slices), threads, (*maps, sums, fields), shared)
    program.launches += [multiply, finish(problem, sums, s.slices)]
    return program


def _tensor_maps(s: Schedule, program: Program) -> tuple[TensorMap, TensorMap] | None:
    """Of x and of dy. Adds whatever packing is needed to `program`."""
    bundles, conv = s.bundles, s.bundles.problem.conv
    (batch, channels, filters, *_), dtype = conv.geometry, conv.data_dtype
    if s.planar:
        box = (_SIDE, _SIDE, 1)
        x_map = dense_map(X, dtype, (*s.outputs, channels, batch), box)
        return x_map, dense_map(DY, dtype, (*s.outputs, filters, batch), box)
    if (packed := bundles.pack(program)) is None:
        return None
    channels, filters = bundles.number * bundles.channels, bundles.number * bundles.filters
    cells = [pointwise_axis(size) for size in s.outputs]
    x_map = im2col_map(packed[0], dtype, batch, channels, bundles.axes, (_SIDE, _SIDE + s.halo), s.halo)
    return x_map, im2col_map(packed[1], dtype, batch, filters, cells, (_SIDE, _SIDE), s.halo)
