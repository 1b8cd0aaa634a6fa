"""Plans conv_tiled.cu: mma.sync for GPUs and problems that wgmma does not serve, and FMA for IEEE float32."""

import math
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import FLOAT32
from kernelproof._ops import Conv
from kernelproof._signature import Signature

from ..program import Launch, Program, Target, ceil_div, divisor, round_up, struct
from .output import conv_source, longest_store_run, output_record, output_tile_bytes, pixel_grid
from .packing import pack
from .shapes import CHUNK_BYTES, W, X, fits_fast_kernels, is_planar_product, padded_axes, uses_tensor_cores

_ROW_BYTES = 80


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
FMA_TILINGS = (
    Tiling(64, 64, 4, 1, 3, 2, 1.0),
    Tiling(32, 64, 2, 1, 3, 6, 0.96),
    Tiling(16, 32, 4, 1, 3, 4, 0.7),
    Tiling(32, 8, 4, 1, 3, 4, 0.35),
)


def plan_mma(signature: Signature[Conv], target: Target) -> Program | None:
    if not uses_tensor_cores(signature, target):
        return None
    return _plan(signature, _best(signature, target, MMA_TILINGS), tensor_cores=True)


def plan_fma(signature: Signature[Conv], target: Target) -> Program | None:
    if signature.data_dtype != FLOAT32 or target.capability < 80 or not fits_fast_kernels(signature):
        return None
    return _plan(signature, _best(signature, target, FMA_TILINGS), tensor_cores=False)


def _plan(signature: Signature[Conv], tiling: Tiling, *, tensor_cores: bool) -> Program | None:
    geometry, chunk = signature.geometry, CHUNK_BYTES // signature.data_dtype.itemsize
    channels, filters = round_up(geometry.channels // geometry.groups, chunk), geometry.out_channels // geometry.groups
    program, axes = Program(), padded_axes(geometry.axes)
    planar = signature.data_dtype == FLOAT32 and is_planar_product(signature)
    if (operands := (X, W) if planar else pack(program, signature, channels)) is None:
        return None
    chunks = channels // chunk
    divisors = (chunks, axes[2].taps, axes[1].taps, ceil_div(filters, tiling.filters), geometry.groups)
    problem = struct(
        np.int32,
        *pixel_grid(geometry.batch, tuple(axis.outputs for axis in axes)),
        *(field for axis in axes for field in (axis.size, axis.stride, axis.dilation, axis.before)),
        *(chunks * geometry.groups, chunks * math.prod(axis.taps for axis in axes), filters),
        math.prod(axis.size for axis in axes),
        *(field for value in divisors for field in divisor(value)),
    )
    code = conv_source(
        "conv_tiled.cu",
        signature,
        longest_store_run(signature),
        TENSOR_CORES=tensor_cores,
        WARP_PIXELS=tiling.warp_pixels,
        WARP_FILTERS=tiling.warp_filters,
        PIXEL_WARPS=tiling.pixel_warps,
        FILTER_WARPS=tiling.filter_warps,
        STAGES=tiling.stages,
        BLOCKS=tiling.blocks,
        X_PLANAR=planar,
    )
    stages_bytes = tiling.stages * (tiling.pixels + tiling.filters) * _ROW_BYTES
    shared = max(stages_bytes, output_tile_bytes(signature, tiling.pixels, tiling.filters))
    threads, arguments = 32 * tiling.pixel_warps * tiling.filter_warps, (*operands, problem, output_record(signature))
    program.launches.append(Launch(code, "conv_tiled", _tiles(signature, tiling), threads, arguments, shared))
    return program


def _best(signature: Signature[Conv], target: Target, tilings: tuple[Tiling, ...]) -> Tiling:
    def busiest_multiprocessor(tiling: Tiling) -> float:
        # A block that has a multiprocessor to itself cannot keep it busy.
        tiles = round_up(ceil_div(_tiles(signature, tiling), target.multiprocessors), 2)
        return tiles * tiling.pixels * tiling.filters / tiling.efficiency

    return min(tilings, key=busiest_multiprocessor)


def _tiles(signature: Signature[Conv], tiling: Tiling) -> int:
    geometry = signature.geometry
    pixel_tiles = ceil_div(signature.outputs[0].size // geometry.out_channels, tiling.pixels)
    return pixel_tiles * geometry.groups * ceil_div(geometry.out_channels // geometry.groups, tiling.filters)
