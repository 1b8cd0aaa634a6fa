"""Plans conv_line.cu."""

import numpy as np

from kernelproof._ops import Conv
from kernelproof._ops.window import Axis
from kernelproof._signature import Signature

from ..program import Launch, Program, Target, ceil_div, divisor, struct
from .output import conv_source, output_record
from .shapes import W, X, padded_axes
from .window import Window, is_worth_a_compile, suits_direct_sums

_WARPS = 4
_TILES = (1, 3, 7, 11, 15, 21)
_STRETCH_COST = 4  # of starting one, in outputs to a lane
_MOST_PASS_TAPS = 64
_MOST_CELLS = 1024  # that a warp stages
_MOST_STRIDE = 8
_SHORTEST_ROW = 32  # outputs


def plan_line(signature: Signature[Conv], target: Target) -> Program | None:
    geometry = signature.geometry
    if not suits_direct_sums(signature) or not is_worth_a_compile(signature):
        return None
    if geometry.channels_last and max(geometry.channels, geometry.out_channels) > 1:
        return None
    *others, axis = padded_axes(geometry.axes)
    if any((other.size, other.before, other.after) != (1, 0, 0) for other in others):
        return None
    if axis.stride > _MOST_STRIDE or axis.outputs < _SHORTEST_ROW:
        return None
    window = _choose_window(axis)
    filters, stretches = geometry.out_channels, ceil_div(window.tiles, 32)
    problem = struct(
        np.int32,
        *(axis.size, axis.before, axis.outputs, geometry.batch, geometry.channels),
        *(field for value in (filters // geometry.groups, stretches, filters) for field in divisor(value)),
    )
    code = conv_source(
        "conv_line.cu", signature, GROUP_CHANNELS=geometry.channels // geometry.groups, WINDOW=window.define
    )
    grid = ceil_div(geometry.batch * filters * stretches, _WARPS)
    return Program([Launch(code, "conv_line", grid, 32 * _WARPS, (X, W, problem, output_record(signature)))])


def _choose_window(axis: Axis) -> Window:
    tiles = [tile for tile in _TILES if 32 * tile * axis.stride < _MOST_CELLS]
    tile = min(tiles, key=lambda tile: ceil_div(axis.outputs, 32 * tile) * (tile + _STRETCH_COST))
    room = _MOST_CELLS - 32 * tile * axis.stride
    return Window(axis, tile, min(1 + room // axis.dilation, _MOST_PASS_TAPS))
