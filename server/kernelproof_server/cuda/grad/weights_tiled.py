"""Plans weight_grad_tiled.cu: mma.sync for what wgmma does not serve, and IEEE float32 and float64."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import FLOAT32

from ..conv.output import pixel_grid
from ..conv.shapes import fits_32_bits, padded_axes, uses_float64_cores, uses_tensor_cores
from ..program import Launch, Program, Target, ceil_div, divisor, source, struct
from .bundles import Bundles, bundle
from .weights import WeightGradient, finish

_STEP_BYTES = 64  # of one channel
_STAGES = 4
_BUNDLE_SIDE = 32  # The narrowest tile has so many filters.
_STEPS_AT_THE_ENDS = 12  # Starting a block, storing its sums and adding them later cost as much as so many steps.


class Tiling(NamedTuple):
    warp_filters: int
    warp_columns: int
    filter_warps: int
    column_warps: int
    blocks: int  # resident on one multiprocessor
    efficiency: float  # of a full tile, relative to the others in its table

    @property
    def filters(self) -> int:
        return self.warp_filters * self.filter_warps

    @property
    def columns(self) -> int:
        return self.warp_columns * self.column_warps


TILINGS = {
    "MMA": (
        Tiling(64, 64, 2, 2, 2, 1.0),
        Tiling(64, 64, 1, 4, 2, 0.95),
        Tiling(32, 96, 2, 2, 3, 0.8),
        Tiling(64, 32, 1, 4, 4, 0.75),
        Tiling(32, 32, 1, 4, 4, 0.45),
    ),
    "DMMA": (Tiling(32, 32, 2, 2, 3, 1.0), Tiling(32, 32, 1, 4, 3, 0.95)),
    "FMA": (Tiling(64, 32, 1, 4, 4, 1.0), Tiling(32, 32, 1, 4, 4, 0.7)),
}


class Schedule(NamedTuple):
    bundles: Bundles
    instruction: str
    tiling: Tiling
    slices: int = 1

    @property
    def steps(self) -> int:
        conv = self.bundles.problem.conv
        return ceil_div(conv.outputs[0].nbytes // conv.geometry.out_channels, _STEP_BYTES)

    @property
    def tile_counts(self) -> tuple[int, int, int]:
        """Along the filters, the columns and the bundles."""
        bundles, tiling = self.bundles, self.tiling
        columns = bundles.taps * bundles.channels
        return ceil_div(bundles.filters, tiling.filters), ceil_div(columns, tiling.columns), bundles.number


def plan_mma(problem: WeightGradient, target: Target) -> Program | None:
    return _plan(problem, target, "MMA") if uses_tensor_cores(problem.conv, target) else None


def plan_dmma(problem: WeightGradient, target: Target) -> Program | None:
    return _plan(problem, target, "DMMA") if uses_float64_cores(problem.conv, target) else None


def plan_fma(problem: WeightGradient, target: Target) -> Program | None:
    fits = problem.conv.data_dtype == FLOAT32 and target.capability >= 80 and fits_32_bits(problem.conv)
    return _plan(problem, target, "FMA") if fits else None


def _plan(problem: WeightGradient, target: Target, instruction: str) -> Program | None:
    def cost(s: Schedule) -> float:
        tiling, blocks = s.tiling, math.prod(s.tile_counts) * s.slices
        queue = max(ceil_div(blocks, target.multiprocessors), 1.5)  # One block cannot keep a multiprocessor busy.
        steps = ceil_div(s.steps, s.slices) + _STEPS_AT_THE_ENDS
        return queue * steps * tiling.filters * tiling.columns / tiling.efficiency

    return plan_schedule(min(schedules(problem, target, instruction), key=cost))


def schedules(problem: WeightGradient, target: Target, instruction: str) -> Iterator[Schedule]:
    bundles = bundle(problem, _BUNDLE_SIDE)
    for tiling in TILINGS[instruction]:
        s = Schedule(bundles, instruction, tiling)
        for waves in (1, 2, 3):
            wanted = max(waves * tiling.blocks * target.multiprocessors // math.prod(s.tile_counts), 1)
            yield s._replace(slices=ceil_div(s.steps, ceil_div(s.steps, wanted)))


def plan_schedule(s: Schedule) -> Program | None:
    bundles, tiling, program = s.bundles, s.tiling, Program()
    if (packed := bundles.pack(program)) is None:
        return None
    problem, dtype = bundles.problem, bundles.problem.conv.data_dtype
    _, h, w = axes = padded_axes(bundles.axes)
    fields = struct(
        np.int32,
        *pixel_grid(problem.conv.geometry.batch, tuple(axis.outputs for axis in axes)),
        *(field for axis in axes for field in (axis.size, axis.stride, axis.dilation, axis.before)),
        *(s.steps, ceil_div(s.steps, s.slices), bundles.number, bundles.filters),
        *(field for value in (bundles.channels, w.taps, h.taps, *s.tile_counts[:2]) for field in divisor(value)),
        *bundles.fields,
    )
    code = source(
        "weight_grad_tiled.cu",
        IN=dtype,
        RUN=bundles.run,
        INSTRUCTION=s.instruction,
        WARP_FILTERS=tiling.warp_filters,
        WARP_COLUMNS=tiling.warp_columns,
        FILTER_WARPS=tiling.filter_warps,
        COLUMN_WARPS=tiling.column_warps,
        STAGES=_STAGES,
        BLOCKS=tiling.blocks,
    )
    skew = 16 if dtype.itemsize == 2 else 32
    shared = _STAGES * _STEP_BYTES * (tiling.filters + tiling.columns + 2 * skew // dtype.itemsize)
    sums = program.scratch(s.slices * problem.slice_bytes)
    grid, threads = (math.prod(s.tile_counts), s.slices), 32 * tiling.filter_warps * tiling.column_warps
    multiply = Launch(code, "weight_grad_tiled", grid, threads, (*packed, sums, fields), shared)
    program.launches += [multiply, finish(problem, sums, s.slices)]
    return program
