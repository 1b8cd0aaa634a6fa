"""Plans conv_stem.cu."""

import math

import numpy as np

from kernelproof._dtypes import FLOAT32
from kernelproof._expression import walk
from kernelproof._ops import Conv
from kernelproof._signature import Signature

from ..program import Launch, Program, Target, ceil_div, divisor, round_up, struct
from .output import conv_source, longest_store_run, output_record
from .patch import cut_plane
from .shapes import W, X, fits_fast_kernels, padded_axes, uses_float64_cores, uses_tensor_cores

_THREADS = 256  # and pixels in a tile
_STAGING_BYTES = 8 * 32 * 40 * 4
_MOST_CHANNELS = 4
_MOST_UNSTAGED_NODES = 4  # of an epilogue, since a direct store has a copy of it for each of a thread's 64 sums
_MOST_FILTERS = 256  # every 64 load x again; with more, a packed copy of x pays


def plan_stem(signature: Signature[Conv], target: Target) -> Program | None:
    geometry, itemsize = signature.geometry, signature.data_dtype.itemsize
    if not fits_fast_kernels(signature):
        return None
    if (instruction := _instruction(signature, target)) is None:
        return None
    if geometry.groups > 1 or geometry.channels > _MOST_CHANNELS or geometry.out_channels > _MOST_FILTERS:
        return None
    d, h, w = axes = padded_axes(geometry.axes)
    taps, staged = d.taps * h.taps * w.taps, _is_staged(signature)
    filters = 64 if round_up(geometry.out_channels, 32) % 64 == 0 and instruction != "DMMA" else 32
    blocks = 2 if filters == 64 or instruction == "DMMA" else 3  # resident on a multiprocessor
    cell_bytes = _MOST_CHANNELS * itemsize
    fixed_bytes = (
        staged * _STAGING_BYTES + 4 * filters + round_up(taps, 4) * (4 + (filters + 8 // itemsize) * cell_bytes)
    )
    fixed_bytes += 16 + cell_bytes  # the shifts of one more step, and the cell of zeros
    most_cells = (target.shared_bytes - fixed_bytes) // (cell_bytes * d.taps)
    if (cut := cut_plane(h, w, _THREADS, most_cells, 1 if geometry.channels_last else 4)) is None:
        return None
    rows, columns = cut
    tiles, cells = geometry.batch * d.outputs * rows.pieces * columns.pieces, d.taps * rows.cells * columns.cells
    divisors = (columns.outputs, columns.cells, rows.cells, w.taps, h.taps, columns.pieces, rows.pieces, d.outputs)
    problem = struct(
        np.int32,
        *(field for a in axes for field in (a.size, a.stride, a.dilation, a.before, a.outputs)),
        *(tiles, rows.outputs, cells, taps, math.prod(axis.size for axis in axes)),
        *(field for value in divisors for field in divisor(value)),
    )
    code = conv_source(
        "conv_stem.cu",
        signature,
        longest_store_run(signature, columns.outputs),
        IN_CHANNELS=geometry.channels,
        FILTERS=filters,
        INSTRUCTION=instruction,
        STAGED=staged,
        BLOCKS=blocks,
    )
    filter_tiles = ceil_div(geometry.out_channels, filters)
    grid = (min(tiles, max(blocks * target.multiprocessors // filter_tiles, 1)), filter_tiles)
    arguments = (X, W, problem, output_record(signature))
    return Program([Launch(code, "conv_stem", grid, _THREADS, arguments, fixed_bytes + cells * cell_bytes)])


def _instruction(signature: Signature[Conv], target: Target) -> str | None:
    if uses_tensor_cores(signature, target):
        return "WGMMA" if target.capability == 90 else "MMA"
    if signature.data_dtype != FLOAT32:
        return None
    return "DMMA" if uses_float64_cores(signature, target) else "FMA"


def _is_staged(signature: Signature[Conv]) -> bool:
    """Whether outputs pass through shared memory. Stores straight from registers are faster, but must be whole."""
    nodes = 0 if signature.tree is None else sum(1 for _ in walk(signature.tree))
    has_extras = len(signature.inputs) > 3
    run = longest_store_run(signature, spare=4)  # a tile's rows are multiples of 4 wide, and a run cannot leave its row
    return has_extras or nodes > _MOST_UNSTAGED_NODES or run < 4
