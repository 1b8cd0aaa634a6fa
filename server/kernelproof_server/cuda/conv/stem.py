"""Plans conv_stem.cu."""

import math

import numpy as np

from kernelproof._dtypes import FLOAT32
from kernelproof._ops import Conv
from kernelproof._signature import Signature

from ..program import Launch, Program, Target, ceil_div, divisor, round_up, struct
from .output import conv_source, longest_store_run, output_record
from .patch import cut_plane
from .shapes import W, X, fits_fast_kernels, padded_axes, uses_tensor_cores

_THREADS = 256  # and pixels in a tile
_STAGING_BYTES = 8 * 32 * 40 * 4
_MOST_CHANNELS = 4
_MOST_FILTERS = 256  # every 64 load x again; with more, a packed copy of x pays


def plan_stem(signature: Signature[Conv], target: Target) -> Program | None:
    geometry, itemsize = signature.geometry, signature.data_dtype.itemsize
    tensor_cores = uses_tensor_cores(signature, target)
    if not (tensor_cores or (signature.data_dtype == FLOAT32 and fits_fast_kernels(signature))):
        return None
    if geometry.groups > 1 or geometry.channels > _MOST_CHANNELS or geometry.out_channels > _MOST_FILTERS:
        return None
    d, h, w = axes = padded_axes(geometry.axes)
    taps, filters = d.taps * h.taps * w.taps, 64 if round_up(geometry.out_channels, 32) % 64 == 0 else 32
    blocks = 2 if filters == 64 else 3  # resident on a multiprocessor
    cell_bytes = _MOST_CHANNELS * itemsize
    fixed_bytes = _STAGING_BYTES + 4 * filters + round_up(taps, 4) * (4 + (filters + 8 // itemsize) * cell_bytes)
    most_cells = (target.shared_bytes - fixed_bytes) // (cell_bytes * d.taps)
    if (cut := cut_plane(h, w, _THREADS, most_cells, 1 if geometry.channels_last else 4)) is None:
        return None
    rows, columns = cut
    tiles, cells = geometry.batch * d.outputs * rows.pieces * columns.pieces, d.taps * rows.cells * columns.cells
    plane = math.prod(axis.size for axis in axes)
    divisors = (columns.outputs, columns.cells, rows.cells, w.taps, h.taps, columns.pieces, rows.pieces, d.outputs)
    problem = struct(
        np.int32,
        *(field for a in axes for field in (a.size, a.stride, a.dilation, a.before, a.outputs)),
        *(tiles, rows.outputs, cells, taps, geometry.channels * plane),
        *((1, geometry.channels, 1, geometry.channels) if geometry.channels_last else (plane, 1, taps, 1)),
        *(field for value in divisors for field in divisor(value)),
    )
    code = conv_source(
        "conv_stem.cu",
        signature,
        longest_store_run(signature, columns.outputs),
        IN_CHANNELS=geometry.channels,
        FILTERS=filters,
        TENSOR_CORES=tensor_cores,
        BLOCKS=blocks,
    )
    filter_tiles = ceil_div(geometry.out_channels, filters)
    grid = (min(tiles, max(blocks * target.multiprocessors // filter_tiles, 1)), filter_tiles)
    arguments = (X, W, problem, output_record(signature))
    return Program([Launch(code, "conv_stem", grid, _THREADS, arguments, fixed_bytes + cells * cell_bytes)])
