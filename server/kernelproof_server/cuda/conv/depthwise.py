"""Plans conv_depthwise.cu."""

import math
from typing import NamedTuple

import numpy as np

from kernelproof._ops import Conv
from kernelproof._signature import Signature

from ..program import Launch, Program, Target, ceil_div, divisor, struct
from .output import conv_source, output_record
from .shapes import W, X, fits_fast_kernels, padded_axes

_THREADS = 128
_MOST_TAPS = 121  # the weights must fit in registers
_MOST_SPAN = 64


class Tile(NamedTuple):
    """What one thread computes."""

    channels: int
    height: int
    width: int
    blocks: int  # resident on a multiprocessor, which caps the registers


def plan_depthwise(signature: Signature[Conv], target: Target) -> Program | None:
    geometry = signature.geometry
    if geometry.channels != geometry.groups or len(geometry.axes) > 2 or not fits_fast_kernels(signature):
        return None
    if geometry.groups == 1 and geometry.out_channels >= 32:
        return None  # a dense Conv of one channel, which has work enough for a GEMM
    if math.prod(axis.taps for axis in geometry.axes) > _MOST_TAPS:
        return None
    if any(axis.span > _MOST_SPAN or axis.stride > 4 for axis in geometry.axes):
        return None
    tile, filters = _choose_tile(signature), geometry.out_channels
    h, w = padded_axes(geometry.axes, 2)
    tiles_h, tiles_w = ceil_div(h.outputs, tile.height), ceil_div(w.outputs, tile.width)
    tiles, vectors = geometry.batch * tiles_h * tiles_w, filters // tile.channels
    filter_blocks = ceil_div(vectors, 32)
    lanes = ceil_div(vectors, filter_blocks)
    grid = ceil_div(tiles * filters, _THREADS)
    if geometry.channels_last:
        grid = ceil_div(tiles, _THREADS // lanes) * filter_blocks
    divisors = (filters // geometry.groups, tiles_w, tiles_h, filters, lanes, filter_blocks)
    problem = struct(
        np.int32,
        *(h.size, h.before, h.outputs, w.size, w.before, w.outputs, geometry.batch, geometry.channels),
        *(field for value in divisors for field in divisor(value)),
    )
    code = conv_source(
        "conv_depthwise.cu",
        signature,
        VECTOR=tile.channels,
        TILE_H=tile.height,
        TILE_W=tile.width,
        TAPS_H=h.taps,
        TAPS_W=w.taps,
        STRIDE_H=h.stride,
        STRIDE_W=w.stride,
        DILATION_H=h.dilation,
        DILATION_W=w.dilation,
        BLOCKS=tile.blocks,
    )
    return Program([Launch(code, "conv_depthwise", grid, _THREADS, (X, W, problem, output_record(signature)))])


def _choose_tile(signature: Signature[Conv]) -> Tile:
    geometry = signature.geometry
    h, w = padded_axes(geometry.axes, 2)
    taps = h.taps * w.taps
    blocks = 3 if taps <= 49 else 1
    if not geometry.channels_last:
        return Tile(1, 7, 2, blocks + 1) if h.outputs > 1 else Tile(1, 1, 8, blocks)
    widest = 1 if geometry.out_channels != geometry.channels else 4 if taps <= 9 else 2 if taps <= 32 else 1
    channels = math.gcd(widest, geometry.channels)
    if h.outputs == 1:
        return Tile(channels, 1, 32 // channels, blocks)
    return Tile(channels, 4, {4: 2, 2: 4, 1: 7}[channels], blocks)
