"""Plans conv_grouped.cu."""

import numpy as np

from kernelproof._ops import Conv
from kernelproof._ops.window import Axis
from kernelproof._signature import Signature

from ..program import Launch, Program, Target, ceil_div, divisor, struct
from .output import conv_source, longest_store_run, output_record, output_tile_bytes
from .packing import pack
from .shapes import CHUNK_BYTES, padded_axes, uses_tensor_cores

_THREADS, _PIXELS, _CHANNELS = 256, 128, 64
_GROUP_SIZES = (2, 4, 8, 16, 32)
_TILE_WIDTHS = (128, 64, 32, 16, 8)


def plan_grouped(signature: Signature[Conv], target: Target, blocks: int = 4) -> Program | None:
    geometry, itemsize = signature.geometry, signature.data_dtype.itemsize
    channels, group = geometry.channels, geometry.channels // geometry.groups
    if not uses_tensor_cores(signature, target) or len(geometry.axes) > 2 or geometry.groups == 1:
        return None
    if group not in _GROUP_SIZES or geometry.out_channels != channels or channels % 8:
        return None
    h, w = padded_axes(geometry.axes, 2)
    pixel_bytes = _CHANNELS * itemsize + CHUNK_BYTES
    tiles = [tile for tile in _tiles(h, w) if _patch(h, w, tile) * pixel_bytes <= target.shared_bytes // 2]
    program = Program()
    if not tiles or (operands := pack(program, signature, group)) is None:
        return None
    height, width = tile = min(tiles, key=lambda tile: _count(h, w, tile) * (2 * _PIXELS + _patch(h, w, tile)))
    channel_tiles = ceil_div(channels, _CHANNELS)
    divisors = (width, _span(w, width), w.taps, channel_tiles, ceil_div(w.outputs, width), ceil_div(h.outputs, height))
    problem = struct(
        np.int32,
        *(field for a in (h, w) for field in (a.size, a.taps, a.stride, a.dilation, a.before, a.outputs)),
        *(channels, height, _patch(h, w, tile)),
        *(field for value in divisors for field in divisor(value)),
    )
    code = conv_source(
        "conv_grouped.cu", signature, longest_store_run(signature, width, channels), GROUP=group, BLOCKS=blocks
    )
    shared = max(_patch(h, w, tile) * pixel_bytes, output_tile_bytes(signature, _PIXELS, _CHANNELS))
    grid, arguments = (
        geometry.batch * _count(h, w, tile) * channel_tiles,
        (*operands, problem, output_record(signature)),
    )
    program.launches.append(Launch(code, "conv_grouped", grid, _THREADS, arguments, shared))
    return program


def _tiles(h: Axis, w: Axis) -> list[tuple[int, int]]:
    widths = [_evened(w.outputs, most) for most in _TILE_WIDTHS]
    return [
        (_evened(h.outputs, max(pixels // width, 1)), width) for width in widths for pixels in (_PIXELS, _PIXELS // 2)
    ]


def _evened(size: int, most: int) -> int:
    return ceil_div(size, ceil_div(size, most))


def _span(axis: Axis, outputs: int) -> int:
    return (outputs - 1) * axis.stride + axis.span


def _patch(h: Axis, w: Axis, tile: tuple[int, int]) -> int:
    return _span(h, tile[0]) * _span(w, tile[1])


def _count(h: Axis, w: Axis, tile: tuple[int, int]) -> int:
    return ceil_div(h.outputs, tile[0]) * ceil_div(w.outputs, tile[1])
