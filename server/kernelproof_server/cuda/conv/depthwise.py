"""Plans conv_depthwise.cu."""

import math
from typing import NamedTuple

import numpy as np

from kernelproof._ops import Conv
from kernelproof._signature import Signature

from ..program import Argument, Launch, Program, Target, ceil_div, divisor, struct
from .depthwise_tile import Tile, choose_tile
from .output import conv_source, output_record
from .packing import transpose_weights
from .shapes import INDEX_LIMIT, W, X, padded_axes
from .window import Window, is_worth_a_compile, suits_direct_sums

THREADS = 128


class Walk(NamedTuple):
    """The host side of conv_depthwise.cuh."""

    tile: Tile
    problem: Argument
    defines: dict[str, int | str]
    tiles: int  # for each filter
    passes: int
    lanes: int  # threads of a block that have filters of their own
    filter_blocks: int


def plan_depthwise(signature: Signature[Conv], target: Target) -> Program | None:
    if not suits_direct_sums(signature) or (walk := plan_walk(signature, target)) is None:
        return None
    geometry, program = signature.geometry, Program()
    grid, weights = ceil_div(walk.tiles * geometry.out_channels, THREADS), W
    if geometry.channels_last:
        grid = ceil_div(walk.tiles, THREADS // walk.lanes) * walk.filter_blocks
        weights = W if walk.passes == 1 else transpose_weights(program, signature)
    code = conv_source("conv_depthwise.cu", signature, 1, 1, **walk.defines)
    arguments = (X, weights, walk.problem, output_record(signature))
    program.launches.append(Launch(code, "conv_depthwise", grid, THREADS, arguments))
    return program


def plan_walk(signature: Signature[Conv], target: Target) -> Walk | None:
    geometry, tile = signature.geometry, choose_tile(signature, target)
    axes, filters, channels = padded_axes(geometry.axes), geometry.out_channels, geometry.channels // geometry.groups
    windows = depth, height, width = Window(axes[0], 1, 1), tile.height, tile.width
    passes = channels * math.prod(ceil_div(window.axis.taps, window.pass_taps) for window in windows)
    if passes > 1 and not is_worth_a_compile(signature):
        return None
    cell_bytes = signature.data_dtype.itemsize * (geometry.channels if geometry.channels_last else 1)
    if max(depth.reach, height.reach, width.reach * cell_bytes) >= INDEX_LIMIT:
        return None
    vectors = filters // tile.filters
    filter_blocks = ceil_div(vectors, 32) if geometry.channels_last else vectors
    lanes = ceil_div(vectors, filter_blocks)
    divisors = (filters // geometry.groups, width.tiles, height.tiles, depth.tiles, filters, lanes, filter_blocks)
    problem = struct(
        np.int32,
        *(field for axis in axes for field in (axis.size, axis.before, axis.outputs)),
        *(geometry.batch, geometry.channels),
        *(field for value in divisors for field in divisor(value)),
    )
    defines: dict[str, int | str] = {
        "VECTOR": tile.filters,
        "GROUP_CHANNELS": channels,
        "HAS_DEPTH": len(geometry.axes) == 3,
        "WINDOW_D": depth.define,
        "WINDOW_H": height.define,
        "WINDOW_W": width.define,
        "BLOCKS": tile.blocks,
    }
    tiles = geometry.batch * math.prod(window.tiles for window in windows)
    return Walk(tile, problem, defines, tiles, passes, lanes, filter_blocks)
