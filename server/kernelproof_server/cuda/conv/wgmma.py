"""Plans conv_wgmma.cu: picks a view of the operands and a tile by a model of their cost."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernelproof._ops import Conv
from kernelproof._signature import Signature

from ..program import Argument, Launch, Program, Record, Target, ceil_div, divisor, round_up, struct
from .hopper_view import PLANAR_PIXELS, View, views_of
from .lowered import phase_count
from .output import conv_source, longest_store_run, pixel_grid
from .shapes import INDEX_LIMIT, is_planar_product, padded_axes, uses_tensor_cores
from .slices import destination

_MAX_STAGES = 16
_MOST_PARTS = 4  # Convs in one launch
_LAUNCH_CYCLES = 7000  # between one kernel's last product and the next one's first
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
    store_pixels: int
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
                # Short sums leave the stores as the larger cost, and need fewer stages.
                store_pixels = 64 if view.steps <= 4 and pixels % 64 == 0 else 32
                schedule = Schedule(view, target, *team, pixels, store_pixels)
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


def plan_together(signatures: Sequence[Signature[Conv]], target: Target) -> list[Program | None]:
    """For the phases of a transposed Conv, each of which plan_wgmma takes. They share launches where that pays."""
    programs = []
    for first in range(0, len(signatures), _MOST_PARTS):
        choices = [sorted(schedules(s, target), key=estimated_cycles) for s in signatures[first : first + _MOST_PARTS]]
        apart: list[tuple[Schedule, ...]] = [(own[0],) for own in choices]
        plans = [apart, *([parts] for parts in _sharing_a_tile(choices))]
        best = min(plans, key=lambda launches: sum(estimated_cycles(*parts) + _LAUNCH_CYCLES for parts in launches))
        programs += [plan_schedule(*parts) for parts in best]
    return programs


def _sharing_a_tile(choices: list[list[Schedule]]) -> Iterator[tuple[Schedule, ...]]:
    """For each shape of tile, every Conv's best schedule. The longest sums go first, so that blocks finish together."""
    by_tile = [
        {(s.filter_groups, s.pixel_groups, s.turns, s.group_pixels): s for s in reversed(own) if s.slices == 1}
        for own in choices
    ]
    for tile in by_tile[0]:
        if all(tile in own for own in by_tile):
            store_pixels = min(own[tile].store_pixels for own in by_tile)
            parts = (replace(own[tile], store_pixels=store_pixels) for own in by_tile)
            yield tuple(sorted(parts, key=lambda s: -s.view.steps))


def estimated_cycles(*parts: Schedule) -> float:
    """A fit to timings on an H200, for the first block of a launch. TMA's cost goes by rows, not bytes."""
    rounds, tiles, multiplying, (x_stages, w_stages) = 0, 0, 0.0, _widest(parts).stages()
    for s in parts:
        arithmetic = s.warpgroups * s.group_pixels * s.view.row_bytes / 64
        loading = 0.8 * ((s.pixels + s.view.halo) / s.slide + s.filters)
        latency = (1300 + loading) / min((x_stages - 1) * s.slide, w_stages - 1)
        step = max(arithmetic, loading, latency, 310) + min(arithmetic, loading)
        tiles += s.tiles
        own_rounds = ceil_div(tiles, s.target.multiprocessors) - rounds
        multiplying += own_rounds * s.slice_loads * s.slide * step
        rounds += own_rounds
    exposed_stores = rounds if s.turns == 1 else 1
    gathering = 0 if s.slices == 1 else 9000 + s.slices * (300 + s.view.signature.outputs[0].size / 330)
    return multiplying + exposed_stores * 4 * s.group_pixels + gathering


def plan_schedule(*parts: Schedule) -> Program | None:
    """Several Convs must have the same shape of tile and the same output, and no slices."""
    program, s = Program(), _widest(parts)
    (x_stages, w_stages), x_pitch = s.stages(), round_up(s.x_bytes, 1024)
    maps: list[Argument] = []
    fields, tiles = [x_stages, w_stages, x_pitch], 0
    for part in parts:
        if (own_maps := part.view.tensor_maps(program, s.pixels, s.filters)) is None:
            return None
        maps += own_maps
        fields += _problem_fields(part, tiles)
        tiles += part.tiles
    destinations = [destination(program, part.view.signature, s.slices) for part in parts]
    runs = (
        longest_store_run(to.signature, 0 if part.view.planar else part.view.spare)
        for part, to in zip(parts, destinations, strict=True)
    )
    code = conv_source(
        "conv_wgmma.cu",
        max((to.signature for to in destinations), key=phase_count),
        min(runs),
        s.slices,
        PARTS=len(parts),
        NDIM=len(s.view.axes),
        ROW_BYTES=s.view.row_bytes,
        GROUP_PIXELS=s.group_pixels,
        FILTER_GROUPS=s.filter_groups,
        PIXEL_GROUPS=s.pixel_groups,
        STORE_PIXELS=s.store_pixels,
        TURNS=s.turns,
        X_PLANAR=s.view.planar,
    )
    outputs = Record(tuple(field for to in destinations for field in to.record.fields))
    grid, threads = (min(tiles, s.target.multiprocessors), s.slices), 128 * (s.warpgroups * s.turns + 1)
    shared = x_stages * x_pitch + w_stages * s.w_bytes + s.fixed_bytes
    multiply = Launch(code, "conv_wgmma", grid, threads, (*maps, struct(np.int32, *fields), outputs), shared)
    program.launches += [multiply, *destinations[0].finish]
    return program


def _widest(parts: Sequence[Schedule]) -> Schedule:
    """The one whose rings of shared memory all of them use."""
    return max(parts, key=lambda s: s.x_bytes)


def _problem_fields(s: Schedule, first_tile: int) -> tuple[int, ...]:
    view, geometry = s.view, s.view.signature.geometry
    _, h, w = axes = padded_axes(view.axes)
    channel_steps = view.steps // math.prod(axis.taps for axis in axes)
    divisors = (s.filter_tiles, geometry.groups, channel_steps, w.taps // s.slide, h.taps)
    return (
        *pixel_grid(geometry.batch, tuple(axis.outputs for axis in view.axes), view.spare),
        *(field for axis in axes for field in (axis.taps, axis.stride, axis.dilation, axis.before)),
        *(first_tile, first_tile + s.tiles, view.channels, geometry.out_channels // geometry.groups),
        *(s.slide, s.loads, s.slice_loads, s.x_bytes),
        *(field for value in divisors for field in divisor(value)),
    )
