"""Plans conv_narrow.cu."""

import math

import numpy as np

from kernelproof._ops import Conv
from kernelproof._signature import Signature

from ..program import Launch, Program, Target, ceil_div, divisor, struct
from ..teams import power_of_two_above
from .output import conv_source, longest_store_run, output_record, output_tile_bytes
from .packing import pack
from .patch import Cut, cut_plane
from .shapes import CHUNK_BYTES, is_planar_product, padded_axes, uses_tensor_cores

_WARPS = 4
_MOST_CHUNKS = 16  # of a group's channels
_GEMM_SIZE = 128  # a group's chunks times its filters; from here on, the GEMM kernels are as fast
_WIDEST_FILTER_TILE = 32
_FEWEST_PIXELS = 128


def plan_narrow(signature: Signature[Conv], target: Target) -> Program | None:
    geometry, chunk = signature.geometry, CHUNK_BYTES // signature.data_dtype.itemsize
    if not uses_tensor_cores(signature, target) or is_planar_product(signature):
        return None
    group_filters = geometry.out_channels // geometry.groups
    chunks = ceil_div(geometry.channels // geometry.groups, chunk)
    if chunks > _MOST_CHUNKS or chunks * group_filters >= _GEMM_SIZE:
        return None
    d, h, w = axes = padded_axes(geometry.axes)
    filters = min(max(power_of_two_above(group_filters), 8), _WIDEST_FILTER_TILE)
    filter_chunks = chunks * math.prod(axis.taps for axis in axes)
    cell_pitch, filter_pitch = CHUNK_BYTES * (chunks | 1), CHUNK_BYTES * (filter_chunks | 1)
    most_cells = (target.shared_bytes // 2 - filters * filter_pitch) // (cell_pitch * d.taps)
    tiling, program = _choose_tiling(signature, target, filters, most_cells), Program()
    if tiling is None or (operands := pack(program, signature, chunks * chunk)) is None:
        return None
    pixels, rows, columns = tiling
    cells = d.taps * rows.cells * columns.cells
    tiles = (ceil_div(group_filters, filters), geometry.groups, columns.pieces, rows.pieces, d.outputs)
    divisors = (chunks, filter_chunks, columns.outputs, columns.cells, rows.cells, w.taps, h.taps, *tiles)
    problem = struct(
        np.int32,
        *(field for a in axes for field in (a.size, a.stride, a.dilation, a.before, a.outputs)),
        *(rows.outputs, cells, group_filters, cell_pitch, filter_pitch),
        *(field for value in divisors for field in divisor(value)),
    )
    run = longest_store_run(signature, columns.outputs)
    code = conv_source("conv_narrow.cu", signature, run, WARP_PIXELS=pixels // _WARPS, WARP_FILTERS=filters)
    shared = max(cells * cell_pitch + filters * filter_pitch, output_tile_bytes(signature, pixels, filters))
    grid, arguments = geometry.batch * math.prod(tiles), (*operands, problem, output_record(signature))
    program.launches.append(Launch(code, "conv_narrow", grid, 32 * _WARPS, arguments, shared))
    return program


def _choose_tiling(
    signature: Signature[Conv], target: Target, filters: int, most_cells: int
) -> tuple[int, Cut, Cut] | None:
    """A block's pixels, and its rows and columns: the most that leave neither its warps nor the GPU idle."""
    geometry = signature.geometry
    d, h, w = padded_axes(geometry.axes)
    for pixels in (512, 256, _FEWEST_PIXELS) if filters < _WIDEST_FILTER_TILE else (256, _FEWEST_PIXELS):
        if (cut := cut_plane(h, w, pixels, most_cells, 1 if geometry.channels_last else 4)) is None:
            return None
        rows, columns = cut
        pieces, outputs = rows.pieces * columns.pieces, h.outputs * w.outputs
        if rows.cells * columns.cells > rows.outputs * columns.outputs * h.taps * w.taps:
            continue  # the patch would hold more cells than the taps read
        used, blocks = outputs / (pieces * pixels), geometry.batch * geometry.groups * d.outputs * pieces
        if (used >= 2 / 3 and blocks >= 4 * target.multiprocessors) or (pixels == _FEWEST_PIXELS and used >= 1 / 3):
            return pixels, rows, columns
    return None
