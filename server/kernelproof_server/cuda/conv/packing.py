"""Plans the copy of x and w into the channels-last, padded form that a fast kernel reads (conv_pack.cu)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import DType
from kernelproof._ops import Conv
from kernelproof._ops.window import split_layout
from kernelproof._signature import Signature
from kernelproof._tensors import TensorSpec

from ..program import NULL, Argument, Buffer, Launch, Program, ceil_div, divisor, round_up, source, struct
from .lowered import LoweredConv, placements_of
from .shapes import CHUNK_BYTES, INDEX_LIMIT, W, X

_THREADS = 256
_TILE_CHANNELS = 64
_FEWEST_CHANNELS_TO_TRANSPOSE = 16


class _Copy(NamedTuple):
    origin: Buffer
    blocks: int
    elements: int
    run: int  # pixels in one aligned load, or 0 if it does not transpose
    fields: tuple[int, ...]


def pack(program: Program, signature: Signature[Conv], channels: int) -> tuple[Buffer, Buffer] | None:
    """x and w with `channels` a group, copied only if they are not so already. None if the copy is too large."""
    last = signature.geometry.channels_last or bool(placements_of(signature))
    w = W._replace(offset=signature.weights_offset) if isinstance(signature, LoweredConv) else W
    of_x = _plan_copy(X, signature.input(0), last, signature.geometry.groups, channels, may_transpose=True)
    of_w = _plan_copy(w, signature.input(1), last, 1, channels, may_transpose=False)
    packed = _launch(program, signature.data_dtype, of_x, of_w)
    return None if packed is None else (packed[0], packed[1])


def pack_images(
    program: Program, images: Sequence[tuple[Buffer, TensorSpec, int]], channels_last: bool, groups: int
) -> tuple[Buffer, ...] | None:
    """The same for one or two images, each of which is given with the channels that a group is to have."""
    copies = [
        _plan_copy(buffer, spec, channels_last, groups, channels, may_transpose=True)
        for buffer, spec, channels in images
    ]
    return _launch(program, images[0][1].dtype, *copies)


def pack_image(program: Program, image: Buffer, spec: TensorSpec, channels_last: bool, channels: int) -> Buffer:
    """The same for one tensor of one group, which is known to be small enough."""
    packed = pack_images(program, [(image, spec, channels)], channels_last, 1)
    assert packed is not None
    return packed[0]


def transpose_weights(program: Program, signature: Signature[Conv]) -> Buffer:
    """A copy of w in which its first axis runs fastest."""
    (filters, *rest), dtype = signature.input(1)
    return pack_image(program, W, TensorSpec((1, filters, math.prod(rest)), dtype), False, filters)


def _launch(program: Program, dtype: DType, *copies: _Copy) -> tuple[Buffer, ...] | None:
    """One launch makes one or two copies."""
    if max(copy.elements for copy in copies) >= INDEX_LIMIT:
        return None
    first, second = (*copies, copies[0]._replace(blocks=0, run=0))[:2]
    arguments: list[Argument] = []
    results = []
    for copy in (first, second):
        packed = program.scratch(round_up(copy.elements * dtype.itemsize, CHUNK_BYTES)) if copy.blocks else NULL
        arguments += [copy.origin, packed, struct(np.int32, copy.blocks, *copy.fields)]
        results.append(packed if copy.blocks else copy.origin)
    if blocks := first.blocks + second.blocks:
        code = source("conv_pack.cu", WORD=f"u{8 * dtype.itemsize}", FIRST_RUN=first.run, SECOND_RUN=second.run)
        program.launches.append(Launch(code, "conv_pack", blocks, _THREADS, tuple(arguments)))
    return tuple(results[: len(copies)])


def _plan_copy(
    origin: Buffer, spec: TensorSpec, channels_last: bool, groups: int, padded: int, *, may_transpose: bool
) -> _Copy:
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
        *(outer * plane if transposes else elements, channels // groups),
        *(channels * plane, *((channels, 1) if channels_last else (1, plane))),
        *(*divisor(plane), *divisor(groups), *divisor(padded)),
    )
    return _Copy(origin, blocks, elements, math.gcd(chunk, plane) if transposes else 0, fields)
