"""Plans pool_sliding.cu, which is compiled for one window."""

from math import gcd, prod

import numpy as np

from kernelproof._ops import Pool
from kernelproof._ops.window import Axis
from kernelproof._signature import Signature

from ..program import Launch, Program, Target, ceil_div, divisor, struct
from ..teams import pack_lanes, power_of_two_below, resident_threads
from .problem import LARGE_WINDOW, POINT, THREADS, Images, axis_fields, counted_cells, images_of, pool_source, tensors

WORTH_A_COMPILE = 2**21  # taps in all; below this the plain kernel takes microseconds, whatever the window
MAX_UNROLLED_TAPS = 256
MAX_SPAN = 256
MAX_ROWS = 8
TILE_OUTPUTS = 56  # each takes a register
TILE_TAPS = 400  # over all lanes; more would spill registers, and take seconds to compile
SMALL_WINDOW = 27  # taps


def sliding(signature: Signature[Pool], target: Target) -> Program | None:
    op, images = signature.op, _rearranged(signature.op, images_of(signature))
    outputs = signature.outputs[0].size
    if outputs * images.taps < WORTH_A_COMPILE and not _is_common(signature.geometry.axes):
        return None
    if images.taps >= LARGE_WINDOW and outputs < resident_threads(target) // 4:
        return None  # too few threads would each have too much to do
    depth, height, width = images.axes
    if height.taps * width.taps > MAX_UNROLLED_TAPS or max(height.span, width.span) > MAX_SPAN:
        return None

    channels_last = images.channels > 1
    rows, lanes, pack = _tile(signature, images, target)
    columns = 1 if channels_last else lanes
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


def _tile(signature: Signature[Pool], images: Images, target: Target) -> tuple[int, int, int]:
    """A thread's rows and lanes of outputs, and the cells that it takes with one load."""
    _, height, width = images.axes
    # Tall enough that the rows which the next tile loads again are a quarter of those that it does not.
    rows = min(max(4 * (height.span - height.stride) // height.stride, 2), MAX_ROWS)
    rows = min(rows, (MAX_SPAN - height.span) // height.stride + 1)
    tile_taps = min(rows * height.taps, (rows - 1) * height.stride + height.span) * width.taps
    cost = 1 + signature.op.return_indices
    most_outputs = TILE_OUTPUTS // cost
    if images.taps > SMALL_WINDOW:  # then a few threads would take long
        most_outputs = min(most_outputs, signature.outputs[0].size // resident_threads(target))

    widest = pack_lanes(signature.data_dtype)
    most_lanes = power_of_two_below(max(min(TILE_TAPS // (cost * tile_taps), 2 * most_outputs), widest // 4))
    if images.channels > 1:
        lanes = pack = gcd(images.channels, widest, most_lanes, 8 // cost)  # so that a warp's indices lie closer
    else:
        most_columns = 2 * most_lanes if width.stride <= MAX_SPAN // widest else 1
        pack = gcd(width.size, widest, most_columns * width.stride)
        lanes = pack // gcd(pack, width.stride)
    rows = max(min(rows, most_outputs // lanes), 1)
    return ceil_div(height.outputs, ceil_div(height.outputs, rows)), lanes, pack  # as many tiles, with least overhang


def _reach(axis: Axis, tile: int) -> int:
    """More than any coordinate that a tile computes on this axis."""
    return axis.before + axis.size + axis.after + tile * axis.stride + axis.span


def _window(axis: Axis) -> str:
    return f"{axis.taps}, {axis.stride}, {axis.dilation}"
