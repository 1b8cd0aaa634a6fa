"""Plans conv_wgmma.cu: picks a view of the operands and a tile by a model of their cost."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kernelproof._ops import Conv
from kernelproof._signature import Signature

from ..program import Launch, Program, Target, ceil_div, divisor, round_up, struct
from .hopper_view import PLANAR_PIXELS, View, views_of
from .output import conv_source, longest_store_run, pixel_grid
from .shapes import INDEX_LIMIT, is_planar_product, padded_axes, uses_tensor_cores
from .slices import destination

_MAX_STAGES = 16
_BARRIER_BYTES = 32 * _MAX_STAGES
# Warpgroups along the filters and along the pixels, of a tile, and teams that take turns.
_TEAMS = ((2, 1, 1), (1, 2, 1), (1, 1, 2))
_GROUP_PIXELS = (32, 64, 96, 128, 160, 192, 224, 256)


@dataclass(frozen=True)
class Schedule:
    view: View
    target: Target
    filter_groups: int
    pixel_groups: int
    turns: int
    group_pixels: int
    slices: int = 1  # blocks that share each sum

    @property
    def warpgroups(self) -> int:
        return self.filter_groups * self.pixel_groups

    @property
    def pixels(self) -> int:
        return self.group_pixels * self.pixel_groups

    @property
    def filters(self) -> int:
        return 64 * self.filter_groups

    @property
    def slide(self) -> int:
        return self.view.axes[-1].taps if self.view.slides else 1

    @property
    def loads(self) -> int:
        """Of x, for a tile."""
        return self.view.steps // self.slide

    @property
    def slice_loads(self) -> int:
        return ceil_div(self.loads, self.slices)

    @property
    def filter_tiles(self) -> int:
        geometry = self.view.signature.geometry
        return ceil_div(geometry.out_channels // geometry.groups, self.filters)

    @property
    def tiles(self) -> int:
        return ceil_div(self.view.positions, self.pixels) * self.view.signature.geometry.groups * self.filter_tiles

    @property
    def x_bytes(self) -> int:
        return (self.pixels + self.view.halo) * self.view.row_bytes

    @property
    def w_bytes(self) -> int:
        return self.filters * self.view.row_bytes

    @property
    def store_pixels(self) -> int:
        """Short sums leave the stores as the larger cost, and need fewer stages."""
        return 64 if self.view.steps <= 4 and self.group_pixels % 64 == 0 else 32

    @property
    def fixed_bytes(self) -> int:
        return self.turns * self.warpgroups * 64 * (self.store_pixels + 8) * 4 + _BARRIER_BYTES

    def stages(self) -> tuple[int, int]:
        """Of x and of w, so that both rings reach about as many steps ahead."""
        room = self.target.shared_bytes - self.fixed_bytes
        x_pitch = round_up(self.x_bytes, 1024)
        splits = [(x, min((room - x * x_pitch) // self.w_bytes, _MAX_STAGES)) for x in range(1, _MAX_STAGES + 1)]
        return max(splits, key=lambda split: min((split[0] - 1) * self.slide, split[1] - 1))


def plan_wgmma(signature: Signature[Conv], target: Target) -> Program | None:
    geometry = signature.geometry
    if target.capability != 90 or not uses_tensor_cores(signature, target):
        return None
    if geometry.groups > 1 and geometry.out_channels // geometry.groups < 32:
        return None  # most of each tile's 64 filters would belong to other groups
    if is_planar_product(signature) and signature.data_dtype.itemsize == 4 and geometry.out_channels <= 128:
        return None  # x would need a transposed copy, which mma.sync does without
    best = min(schedules(signature, target), key=estimated_cycles, default=None)
    return None if best is None else plan_schedule(best)


def schedules(signature: Signature[Conv], target: Target) -> Iterator[Schedule]:
    for view in views_of(signature):
        for team in _TEAMS:
            for pixels in _GROUP_PIXELS:
                schedule = Schedule(view, target, *team, pixels)
                whole_boxes = not view.planar or pixels % PLANAR_PIXELS == 0
                if whole_boxes and view.positions < INDEX_LIMIT and min(schedule.stages()) >= 2:
                    yield schedule
                    yield from _sliced(schedule)


def _sliced(s: Schedule) -> Iterator[Schedule]:
    """Slices that fill the GPU, or half of it, with one tile to a block and none of them empty."""
    most = min(s.target.multiprocessors // s.tiles, s.loads)
    for wanted in (most, most // 2):
        if wanted > 1 and s.turns == 1:
            yield replace(s, slices=ceil_div(s.loads, ceil_div(s.loads, wanted)))


def estimated_cycles(s: Schedule) -> float:
    """A fit to timings on an H200. TMA's cost goes by rows, not bytes."""
    rounds, (x_stages, w_stages) = ceil_div(s.tiles, s.target.multiprocessors), s.stages()
    arithmetic = s.warpgroups * s.group_pixels * s.view.row_bytes / 64
    loading = 0.8 * ((s.pixels + s.view.halo) / s.slide + s.filters)
    latency = (1300 + loading) / min((x_stages - 1) * s.slide, w_stages - 1)
    step = max(arithmetic, loading, latency, 310) + min(arithmetic, loading)
    exposed_stores = rounds if s.turns == 1 else 1
    gathering = 0 if s.slices == 1 else 9000 + s.slices * (300 + s.view.signature.outputs[0].size / 330)
    return rounds * s.slice_loads * s.slide * step + exposed_stores * 4 * s.group_pixels + gathering


def plan_schedule(s: Schedule) -> Program | None:
    view, signature, program = s.view, s.view.signature, Program()
    if (maps := view.tensor_maps(program, s.pixels, s.filters)) is None:
        return None
    geometry, (x_stages, w_stages), x_pitch = signature.geometry, s.stages(), round_up(s.x_bytes, 1024)
    _, h, w = axes = padded_axes(view.axes)
    channel_steps = view.steps // math.prod(axis.taps for axis in axes)
    divisors = (s.filter_tiles, geometry.groups, channel_steps, w.taps // s.slide, h.taps)
    problem = struct(
        np.int32,
        *pixel_grid(geometry.batch, tuple(axis.outputs for axis in view.axes), view.spare),
        *(field for axis in axes for field in (axis.taps, axis.stride, axis.dilation, axis.before)),
        *(s.tiles, view.channels, geometry.out_channels // geometry.groups, s.slide, s.loads, s.slice_loads),
        *(x_stages, w_stages, s.x_bytes, x_pitch, *(field for value in divisors for field in divisor(value))),
    )
    to = destination(program, signature, s.slices)
    code = conv_source(
        "conv_wgmma.cu",
        to.signature,
        longest_store_run(to.signature, 0 if view.planar else view.spare),
        s.slices,
        NDIM=len(view.axes),
        ROW_BYTES=view.row_bytes,
        GROUP_PIXELS=s.group_pixels,
        FILTER_GROUPS=s.filter_groups,
        PIXEL_GROUPS=s.pixel_groups,
        STORE_PIXELS=s.store_pixels,
        TURNS=s.turns,
        X_PLANAR=view.planar,
    )
    grid, threads = (min(s.tiles, s.target.multiprocessors), s.slices), 128 * (s.warpgroups * s.turns + 1)
    shared = x_stages * x_pitch + w_stages * s.w_bytes + s.fixed_bytes
    program.launches += [Launch(code, "conv_wgmma", grid, threads, (*maps, problem, to.record), shared), *to.finish]
    return program
