"""Plans conv_tiled.cu: mma.sync for GPUs and problems that wgmma does not serve, and IEEE float32 and float64."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import FLOAT32
from kernelproof._ops import Conv
from kernelproof._signature import Signature

from ..program import Launch, Program, Target, ceil_div, divisor, round_up, struct
from .output import conv_source, longest_store_run, output_tile_bytes, pixel_grid
from .packing import pack
from .shapes import (
    CHUNK_BYTES,
    W,
    X,
    fits_fast_kernels,
    is_planar_product,
    padded_axes,
    uses_float64_cores,
    uses_tensor_cores,
)
from .slices import destination

_STEP_CHUNKS = 4
_SCHEDULERS = 4  # of warps, on a multiprocessor
_SLICES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)


class Tiling(NamedTuple):
    warp_pixels: int
    warp_filters: int
    pixel_warps: int
    filter_warps: int
    stages: int
    blocks: int  # resident on one multiprocessor
    efficiency: float  # of a full tile, relative to the others in its table

    @property
    def pixels(self) -> int:
        return self.warp_pixels * self.pixel_warps

    @property
    def filters(self) -> int:
        return self.warp_filters * self.filter_warps


MMA_TILINGS = (
    Tiling(64, 64, 2, 2, 4, 2, 1.0),
    Tiling(64, 32, 2, 2, 4, 3, 0.8),
    Tiling(32, 32, 4, 1, 3, 4, 0.45),
    Tiling(32, 8, 4, 1, 3, 4, 0.15),
)
DMMA_TILINGS = (
    Tiling(32, 32, 2, 2, 3, 3, 1.0),
    Tiling(32, 32, 4, 1, 3, 3, 0.97),
    Tiling(32, 16, 4, 1, 3, 4, 0.85),
    Tiling(32, 8, 4, 1, 3, 4, 0.62),
)
FMA_TILINGS = (
    Tiling(64, 64, 4, 1, 3, 2, 1.0),
    Tiling(32, 64, 2, 1, 3, 6, 0.96),
    Tiling(16, 32, 4, 1, 3, 4, 0.7),
    Tiling(32, 8, 4, 1, 3, 4, 0.35),
)


def plan_mma(signature: Signature[Conv], target: Target) -> Program | None:
    if not uses_tensor_cores(signature, target):
        return None
    return _plan(signature, *_best(signature, target, MMA_TILINGS, gathering=2), "MMA")


def plan_dmma(signature: Signature[Conv], target: Target) -> Program | None:
    if not uses_float64_cores(signature, target):
        return None
    return _plan(signature, *_best(signature, target, DMMA_TILINGS, gathering=0.6, in_pairs=False), "DMMA")


def plan_fma(signature: Signature[Conv], target: Target) -> Program | None:
    if signature.data_dtype != FLOAT32 or target.capability < 80 or not fits_fast_kernels(signature):
        return None
    return _plan(signature, *_best(signature, target, FMA_TILINGS, gathering=0.6), "FMA")


def _plan(signature: Signature[Conv], tiling: Tiling, slices: int, instruction: str) -> Program | None:
    geometry, chunk = signature.geometry, CHUNK_BYTES // signature.data_dtype.itemsize
    channels, filters = round_up(geometry.channels // geometry.groups, chunk), geometry.out_channels // geometry.groups
    program, axes = Program(), padded_axes(geometry.axes)
    planar = signature.data_dtype == FLOAT32 and is_planar_product(signature)
    if (operands := (X, W) if planar else pack(program, signature, channels)) is None:
        return None
    chunks, slice_steps = channels // chunk, ceil_div(_steps(signature), slices)
    tiles, slices = _tiles(signature, tiling), ceil_div(_steps(signature), slice_steps)
    divisors = (chunks, axes[2].taps, axes[1].taps, ceil_div(filters, tiling.filters), geometry.groups)
    problem = struct(
        np.int32,
        *pixel_grid(geometry.batch, tuple(axis.outputs for axis in axes)),
        *(field for axis in axes for field in (axis.size, axis.stride, axis.dilation, axis.before)),
        *(chunks * geometry.groups, chunks * math.prod(axis.taps for axis in axes), filters),
        math.prod(axis.size for axis in axes),
        slice_steps,
        *(field for value in divisors for field in divisor(value)),
    )
    to = destination(program, signature, slices)
    code = conv_source(
        "conv_tiled.cu",
        to.signature,
        longest_store_run(to.signature),
        slices,
        INSTRUCTION=instruction,
        WARP_PIXELS=tiling.warp_pixels,
        WARP_FILTERS=tiling.warp_filters,
        PIXEL_WARPS=tiling.pixel_warps,
        FILTER_WARPS=tiling.filter_warps,
        STAGES=tiling.stages,
        BLOCKS=tiling.blocks,
        X_PLANAR=planar,
    )
    row_bytes = CHUNK_BYTES * (_STEP_CHUNKS + (instruction != "DMMA"))
    x_bytes = CHUNK_BYTES * _STEP_CHUNKS * (tiling.pixels + 8) if planar else tiling.pixels * row_bytes
    stages_bytes = tiling.stages * (x_bytes + tiling.filters * row_bytes)
    shared = max(stages_bytes, output_tile_bytes(signature, tiling.pixels, tiling.filters))
    threads, arguments = 32 * tiling.pixel_warps * tiling.filter_warps, (*operands, problem, to.record)
    program.launches += [Launch(code, "conv_tiled", (tiles, slices), threads, arguments, shared), *to.finish]
    return program


def _best(
    signature: Signature[Conv], target: Target, tilings: tuple[Tiling, ...], gathering: float, in_pairs: bool = True
) -> tuple[Tiling, int]:
    """A tiling, and how many blocks share each sum.

    `gathering` is the cost, in steps, of adding one block's slice. `in_pairs` says that a last block which runs alone
    takes as long as two.
    """
    steps = _steps(signature)

    def busiest_multiprocessor(choice: tuple[Tiling, int]) -> float:
        tiling, slices = choice
        blocks = ceil_div(_tiles(signature, tiling) * slices, target.multiprocessors)
        blocks = round_up(blocks, 2) if in_pairs and blocks > tiling.blocks else blocks
        warps = tiling.pixel_warps * tiling.filter_warps
        queue = max(ceil_div(blocks * warps, _SCHEDULERS), 1.25)  # one warp cannot keep its scheduler busy
        time = queue * (ceil_div(steps, slices) + 1) + (slices > 1) * (queue + gathering * slices)
        return time * tiling.warp_pixels * tiling.warp_filters / tiling.efficiency

    choices = [
        (tiling, slices)
        for tiling, slices in itertools.product(tilings, _SLICES)
        if slices == 1 or (3 * slices <= steps and _tiles(signature, tiling) * slices <= 16 * target.multiprocessors)
    ]
    return min(choices, key=busiest_multiprocessor)


def _steps(signature: Signature[Conv]) -> int:
    geometry = signature.geometry
    chunks = ceil_div(geometry.channels // geometry.groups * signature.data_dtype.itemsize, CHUNK_BYTES)
    return ceil_div(chunks * math.prod(axis.taps for axis in geometry.axes), _STEP_CHUNKS)


def _tiles(signature: Signature[Conv], tiling: Tiling) -> int:
    geometry = signature.geometry
    pixel_tiles = ceil_div(signature.outputs[0].size // geometry.out_channels, tiling.pixels)
    return pixel_tiles * geometry.groups * ceil_div(geometry.out_channels // geometry.groups, tiling.filters)
