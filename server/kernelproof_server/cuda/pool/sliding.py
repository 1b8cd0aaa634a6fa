"""Plans pool_sliding.cu, which is compiled for one window."""

from math import gcd, prod

import numpy as np

from kernelproof._ops import Pool
from kernelproof._ops.window import Axis
from kernelproof._signature import Signature

from ..program import Launch, Program, Target, ceil_div, divisor, struct
from ..teams import pack_lanes, resident_threads
from .problem import POINT, THREADS, Images, axis_fields, counted_cells, images_of, pool_source, tensors

WORTH_A_COMPILE = 2**21  # taps in all; below this the plain kernel takes microseconds, whatever the window
MAX_UNROLLED_TAPS = 256
MAX_SPAN = 256
MAX_ROWS = 8
MIN_BLOCKS = 3
TILE_OUTPUTS = 32  # each takes a register
TILE_REGISTERS = 64  # that a tile's loads may fill


def sliding(signature: Signature[Pool], target: Target) -> Program | None:
    op, images = signature.op, _rearranged(signature.op, images_of(signature))
    taps = signature.outputs[0].size * prod(axis.taps for axis in images.axes)
    if taps < WORTH_A_COMPILE and not _is_common(signature.geometry.axes):
        return None
    depth, height, width = images.axes
    if height.taps * width.taps > MAX_UNROLLED_TAPS or max(height.span, width.span) > MAX_SPAN:
        return None

    channels_last = images.channels > 1
    widest = pack_lanes(signature.data_dtype)
    if channels_last:
        lanes = pack = gcd(images.channels, widest)
        columns, loads = 1, width.taps
    else:
        pack = gcd(width.size, widest) if width.stride <= MAX_SPAN // widest else 1
        lanes = columns = pack // gcd(pack, width.stride)
        loads = ceil_div((lanes - 1) * width.stride + width.span, pack)
    row_tiles_across = images.channels * ceil_div(width.outputs, columns) * columns // lanes
    rows = _tile_rows(
        height,
        most=TILE_OUTPUTS // lanes // (1 + op.return_indices),
        row_registers=loads * ceil_div(pack * signature.data_dtype.itemsize, 4),
        threads_to_spare=images.number * depth.outputs * height.outputs * row_tiles_across // resident_threads(target),
    )
    counts = (images.channels * columns // lanes, ceil_div(width.outputs, columns), ceil_div(height.outputs, rows))
    tiles = images.number * depth.outputs * prod(counts)
    reach = _reach(depth, 1) * _reach(height, rows) * _reach(width, columns) * images.channels
    if max(tiles, reach) >= 2**31:
        return None

    kernel = pool_source(
        "pool_sliding.cu",
        signature,
        index="int",
        total=signature.compute_dtype,
        DEPTH=_window(depth),
        HEIGHT=_window(height),
        WIDTH=_window(width),
        CHANNELS_LAST=channels_last,
        ROWS=rows,
        LANES=lanes,
        THREADS=THREADS,
        MIN_BLOCKS=MIN_BLOCKS,
        ALL_COUNTED=op.kind != "avg" or all(_counts_every_tap(op, axis) for axis in images.axes),
        PACK=pack,
        SHIFT=0 if channels_last else -width.before % pack,
        RAGGED=width.outputs % columns != 0,
    )
    divisors = [field for count in (*counts, depth.outputs) for field in divisor(count)]
    shape = struct(np.int32, tiles, images.channels, *divisors, *axis_fields(op, images))
    return Program([Launch(kernel, "pool", ceil_div(tiles, THREADS), THREADS, (*tensors(op), shape))])


def _rearranged(op: Pool, images: Images) -> Images:
    """The same problem, with its axes where the kernel does best: it tiles the height and loops over the depth."""
    number, channels, depth, height, width = images
    if height == POINT == depth and channels > 1:
        height, width = width, POINT
    elif height == POINT == depth and not op.return_indices and number * width.size < 2**28:
        number, height = 1, POINT._replace(size=number)
    if depth == POINT and (height.taps * width.taps > MAX_UNROLLED_TAPS or height.span > MAX_SPAN // 8):
        depth, height = height, POINT
    return Images(number, channels, depth, height, width)


def _is_common(axes: tuple[Axis, ...]) -> bool:
    windows = {(axis.taps, axis.stride, axis.dilation) for axis in axes}
    return windows in ({(2, 2, 1)}, {(3, 2, 1)}, {(3, 1, 1)})


def _counts_every_tap(op: Pool, axis: Axis) -> bool:
    low, high = counted_cells(op, axis)
    return low <= -axis.before and (axis.outputs - 1) * axis.stride - axis.before + axis.span <= high


def _tile_rows(height: Axis, most: int, row_registers: int, threads_to_spare: int) -> int:
    """Taller tiles load fewer rows twice, but take registers, and leave a small problem with too few threads."""
    input_rows = TILE_REGISTERS // row_registers
    if height.span > height.stride:
        input_rows = max(input_rows, height.span + height.stride)
    fitting = (min(input_rows, MAX_SPAN) - height.span) // height.stride + 1
    rows = max(min(MAX_ROWS, most, fitting, max(threads_to_spare, 2)), 1)
    return ceil_div(height.outputs, ceil_div(height.outputs, rows))  # as many tiles, with the least overhang


def _reach(axis: Axis, tile: int) -> int:
    """More than any coordinate that a tile computes on this axis."""
    return axis.before + axis.size + axis.after + tile * axis.stride + axis.span


def _window(axis: Axis) -> str:
    return f"{axis.taps}, {axis.stride}, {axis.dilation}"
