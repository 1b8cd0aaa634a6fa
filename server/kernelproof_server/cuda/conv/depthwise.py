"""Plans conv_depthwise.cu."""

import math

import numpy as np

from kernelproof._ops import Conv
from kernelproof._signature import Signature

from ..program import Launch, Program, Target, ceil_div, divisor, struct
from .depthwise_tile import choose_tile
from .output import conv_source, output_record
from .packing import transpose_weights
from .shapes import INDEX_LIMIT, W, X, padded_axes
from .window import Window, is_worth_a_compile, suits_direct_sums

_THREADS = 128


def plan_depthwise(signature: Signature[Conv], target: Target) -> Program | None:
    if not suits_direct_sums(signature):
        return None
    geometry, program, tile = signature.geometry, Program(), choose_tile(signature, target)
    one_pass = math.prod(signature.input(1).shape[1:]) == tile.height.pass_taps * tile.width.pass_taps
    if not one_pass and not is_worth_a_compile(signature):
        return None
    axes, filters = padded_axes(geometry.axes), geometry.out_channels
    windows = depth, height, width = Window(axes[0], 1, 1), tile.height, tile.width
    cell_bytes = signature.data_dtype.itemsize * (geometry.channels if geometry.channels_last else 1)
    if max(depth.reach, height.reach, width.reach * cell_bytes) >= INDEX_LIMIT:
        return None
    tiles, vectors = geometry.batch * math.prod(window.tiles for window in windows), filters // tile.filters
    filter_blocks = ceil_div(vectors, 32)
    lanes = ceil_div(vectors, filter_blocks)
    grid, weights = ceil_div(tiles * filters, _THREADS), W
    if geometry.channels_last:
        grid = ceil_div(tiles, _THREADS // lanes) * filter_blocks
        weights = W if one_pass else transpose_weights(program, signature)
    divisors = (filters // geometry.groups, width.tiles, height.tiles, depth.tiles, filters, lanes, filter_blocks)
    problem = struct(
        np.int32,
        *(field for axis in axes for field in (axis.size, axis.before, axis.outputs)),
        *(geometry.batch, geometry.channels),
        *(field for value in divisors for field in divisor(value)),
    )
    code = conv_source(
        "conv_depthwise.cu",
        signature,
        VECTOR=tile.filters,
        GROUP_CHANNELS=geometry.channels // geometry.groups,
        HAS_DEPTH=len(geometry.axes) == 3,
        WINDOW_D=depth.define,
        WINDOW_H=height.define,
        WINDOW_W=width.define,
        BLOCKS=tile.blocks,
    )
    arguments = (X, weights, problem, output_record(signature))
    program.launches.append(Launch(code, "conv_depthwise", grid, _THREADS, arguments))
    return program
