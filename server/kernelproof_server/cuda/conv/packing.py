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


class _Copy(NamedTuple):
    blocks: int
    elements: int
    fields: tuple[int, ...]


def pack(program: Program, signature: Signature[Conv], channels: int) -> tuple[Buffer, Buffer] | None:
    """x and w with `channels` a group, copied only if they are not so already. None if the copy is too large."""
    geometry = signature.geometry
    of_x = _plan_copy(signature.input(0), geometry.channels_last, geometry.groups, channels, may_transpose=True)
    of_w = _plan_copy(signature.input(1), geometry.channels_last, 1, channels, may_transpose=False)
    if max(of_x.elements, of_w.elements) >= INDEX_LIMIT:
        return None
    return _launch(program, signature, of_x, of_w)


def transpose_weights(program: Program, signature: Signature[Conv]) -> Buffer:
    """A copy of w in which the filter runs fastest."""
    (filters, *rest), dtype = signature.input(1)
    as_image = TensorSpec((1, filters, math.prod(rest)), dtype)
    of_w = _plan_copy(as_image, channels_last=False, groups=1, padded=filters, may_transpose=False)
    return _launch(program, signature, of_w._replace(blocks=0), of_w)[1]


def pack_image(program: Program, image: Buffer, spec: TensorSpec, channels_last: bool, channels: int) -> Buffer:
    """A channels-last copy of any one tensor, padded to `channels`. It must not be so already."""
    copy = _plan_copy(spec, channels_last, 1, channels, may_transpose=True)
    packed, itemsize = program.scratch(round_up(copy.elements * spec.dtype.itemsize, CHUNK_BYTES)), spec.dtype.itemsize
    run = 1 if channels_last else math.gcd(CHUNK_BYTES // itemsize, math.prod(spec.shape[2:]))
    code = source("conv_pack.cu", WORD=f"u{8 * itemsize}", RUN=run)
    no_w = (NULL, NULL, struct(np.int32, *[0] * len(copy.fields)))
    arguments = (*no_w, image, packed, struct(np.int32, *copy.fields))
    program.launches.append(Launch(code, "conv_pack", copy.blocks, _THREADS, arguments))
    return packed


def _launch(program: Program, signature: Signature[Conv], of_x: _Copy, of_w: _Copy) -> tuple[Buffer, Buffer]:
    geometry, itemsize = signature.geometry, signature.data_dtype.itemsize
    x = program.scratch(of_x.elements * itemsize) if of_x.blocks else X
    w = program.scratch(round_up(of_w.elements * itemsize, CHUNK_BYTES)) if of_w.blocks else W
    if of_x.blocks or of_w.blocks:
        run = math.gcd(CHUNK_BYTES // itemsize, math.prod(axis.size for axis in geometry.axes))
        code = source("conv_pack.cu", WORD=f"u{8 * itemsize}", RUN=1 if geometry.channels_last else run)
        arguments = (W, w if of_w.blocks else NULL, struct(np.int32, *of_w.fields))
        arguments_x = (X, x if of_x.blocks else NULL, struct(np.int32, *of_x.fields))
        program.launches.append(Launch(code, "conv_pack", of_x.blocks + of_w.blocks, _THREADS, arguments + arguments_x))
    return x, w


def _plan_copy(spec: TensorSpec, channels_last: bool, groups: int, padded: int, *, may_transpose: bool) -> _Copy:
    outer, channels, sizes = split_layout(spec.shape, channels_last)
    plane, chunk = math.prod(sizes), CHUNK_BYTES // spec.dtype.itemsize
    elements, same_channels = outer * plane * groups * padded, groups * padded == channels
    wide = channels >= _FEWEST_CHANNELS_TO_TRANSPOSE and groups * padded % chunk == 0
    transposes = may_transpose and wide and not channels_last and (same_channels or groups == 1)
    if same_channels and (channels_last or plane == 1):
        blocks = 0
    elif transposes:
        blocks = ceil_div(outer * plane, 8 * chunk) * ceil_div(groups * padded, _TILE_CHANNELS)
    else:
        blocks = ceil_div(elements, _THREADS * chunk)
    fields = (
        *(blocks, transposes, outer * plane if transposes else elements, channels // groups),
        *(channels * plane, *((channels, 1) if channels_last else (1, plane))),
        *(*divisor(plane), *divisor(groups), *divisor(padded)),
    )
    return _Copy(blocks, elements, fields)
