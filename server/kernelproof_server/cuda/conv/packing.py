"""Plans the copy of x and w into the channels-last, padded form that a fast kernel reads (conv_pack.cu)."""

import math
from typing import NamedTuple

import numpy as np

from kernelproof._ops import Conv
from kernelproof._ops.window import split_layout
from kernelproof._signature import Signature
from kernelproof._tensors import TensorSpec

from ..program import NULL, Buffer, Launch, Program, ceil_div, divisor, round_up, source, struct
from .shapes import CHUNK_BYTES, INDEX_LIMIT, W, X

_THREADS = 256
_TILE_CHANNELS = 64
_FEWEST_CHANNELS_TO_TRANSPOSE = 16


class Rows(NamedTuple):
    """Pads the last spatial axis: `before` zeros, the row, then zeros, cut to `width` cells in all."""

    before: int
    width: int


class _Copy(NamedTuple):
    blocks: int
    elements: int
    fields: tuple[int, ...]


def pack(
    program: Program, signature: Signature[Conv], channels: int, x_rows: Rows | None = None, w_rows: Rows | None = None
) -> tuple[Buffer, Buffer] | None:
    """x and w with `channels` a group, copied only if they are not so already. None if the copy is too large."""
    geometry, itemsize = signature.geometry, signature.data_dtype.itemsize
    of_x = _plan_copy(signature.input(0), geometry.channels_last, geometry.groups, channels, x_rows, may_transpose=True)
    of_w = _plan_copy(signature.input(1), geometry.channels_last, 1, channels, w_rows, may_transpose=False)
    if max(of_x.elements, of_w.elements) >= INDEX_LIMIT:
        return None
    x = program.scratch(of_x.elements * itemsize) if of_x.blocks else X
    w = program.scratch(round_up(of_w.elements * itemsize, CHUNK_BYTES)) if of_w.blocks else W
    if of_x.blocks or of_w.blocks:
        run = math.gcd(CHUNK_BYTES // itemsize, math.prod(axis.size for axis in geometry.axes))
        code = source("conv_pack.cu", WORD=f"u{8 * itemsize}", RUN=1 if geometry.channels_last else run)
        arguments = (W, w if of_w.blocks else NULL, struct(np.int32, *of_w.fields))
        arguments_x = (X, x if of_x.blocks else NULL, struct(np.int32, *of_x.fields))
        program.launches.append(Launch(code, "conv_pack", of_x.blocks + of_w.blocks, _THREADS, arguments + arguments_x))
    return x, w


def _plan_copy(
    spec: TensorSpec, channels_last: bool, groups: int, padded: int, rows: Rows | None, *, may_transpose: bool
) -> _Copy:
    outer, channels, sizes = split_layout(spec.shape, channels_last)
    plane, chunk = math.prod(sizes), CHUNK_BYTES // spec.dtype.itemsize
    before, width = rows or (0, sizes[-1])
    elements = outer * math.prod(sizes[:-1]) * width * groups * padded
    same_rows, same_channels = (before, width) == (0, sizes[-1]), groups * padded == channels
    transposes = (
        may_transpose
        and not channels_last
        and same_rows
        and (same_channels or groups == 1)
        and channels >= _FEWEST_CHANNELS_TO_TRANSPOSE
        and groups * padded % chunk == 0
    )
    if same_rows and same_channels and (channels_last or plane == 1):
        blocks = 0
    elif transposes:
        blocks = ceil_div(outer * plane, 8 * chunk) * ceil_div(groups * padded, _TILE_CHANNELS)
    else:
        blocks = ceil_div(elements, _THREADS * chunk)
    fields = (
        *(blocks, transposes, outer * plane if transposes else elements, sizes[-1], before, channels // groups),
        *(channels * plane, *((channels, 1) if channels_last else (1, plane))),
        *(field for size in (math.prod(sizes[:-1]), width, groups, padded, plane) for field in divisor(size)),
    )
    return _Copy(blocks, elements, fields)
