"""Plans conv_grouped.cu."""

import numpy as np

from kernelproof._ops import Conv
from kernelproof._signature import Signature

from ..program import Launch, Program, Target, ceil_div, divisor, struct
from .narrow import plan_narrow
from .output import conv_source, longest_store_run, output_record, output_tile_bytes
from .packing import pack
from .patch import cut_plane
from .shapes import CHUNK_BYTES, padded_axes, uses_tensor_cores

_THREADS, _PIXELS, _CHANNELS = 256, 128, 64
_GROUP_SIZES = (2, 4, 8, 16)


def plan_grouped(signature: Signature[Conv], target: Target) -> Program | None:
    geometry, itemsize = signature.geometry, signature.data_dtype.itemsize
    channels, group = geometry.channels, geometry.channels // geometry.groups
    if not uses_tensor_cores(signature, target) or len(geometry.axes) > 2 or geometry.groups == 1:
        return None
    if group not in _GROUP_SIZES or geometry.out_channels != channels or channels % 8:
        return None
    if group == _GROUP_SIZES[-1] and plan_narrow(signature, target) is not None:
        return None  # Such a group has enough weights that keeping them in shared memory pays.
    h, w = padded_axes(geometry.axes, 2)
    pixel_bytes = _CHANNELS * itemsize + CHUNK_BYTES
    cut, program = cut_plane(h, w, _PIXELS, target.shared_bytes // 2 // pixel_bytes), Program()
    if cut is None or (operands := pack(program, signature, group)) is None:
        return None
    (rows, columns), channel_tiles = cut, ceil_div(channels, _CHANNELS)
    divisors = (columns.outputs, columns.cells, w.taps, channel_tiles, columns.pieces, rows.pieces)
    problem = struct(
        np.int32,
        *(field for a in (h, w) for field in (a.size, a.taps, a.stride, a.dilation, a.before, a.outputs)),
        *(channels, rows.outputs, rows.cells * columns.cells),
        *(field for value in divisors for field in divisor(value)),
    )
    code = conv_source(
        "conv_grouped.cu", signature, longest_store_run(signature, columns.outputs, channels), GROUP=group
    )
    shared = max(rows.cells * columns.cells * pixel_bytes, output_tile_bytes(signature, _PIXELS, _CHANNELS))
    grid = geometry.batch * rows.pieces * columns.pieces * channel_tiles
    arguments = (*operands, problem, output_record(signature))
    program.launches.append(Launch(code, "conv_grouped", grid, _THREADS, arguments, shared))
    return program
