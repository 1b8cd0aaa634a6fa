"""Plans pool_global.cu, for a window that is the whole image."""

from math import gcd
from typing import Any

import numpy as np

from kernelproof._ops import Pool
from kernelproof._signature import Signature

from ..program import NULL, Launch, Program, Target, ceil_div, divisor, struct
from ..teams import pack_lanes, power_of_two_below, resident_threads
from .problem import THREADS, images_of, pool_source, tensors, widest_team

FEWEST_LOADS = 4  # that are worth giving to a thread
LOADS_IN_PIECE = 16  # a thread's, before a second launch pays
PARTIAL_BYTES = 16  # at most


def whole_image(signature: Signature[Pool], target: Target) -> Program | None:
    images = images_of(signature)
    if any((axis.taps, axis.dilation, axis.before, axis.outputs) != (axis.size, 1, 0, 1) for axis in images.axes):
        return None
    contiguous = images.channels == 1
    lanes = gcd(images.channels, pack_lanes(signature.data_dtype))
    packs = images.channels // lanes
    loads = ceil_div(images.cells * signature.data_dtype.itemsize, 16) if contiguous else images.cells

    # A team is as wide as it takes to fill the GPU, and to make a warp's loads adjacent.
    wanted = max(resident_threads(target) // (images.number * packs), 32 // packs)
    team = power_of_two_below(min(wanted, widest_team(packs), ceil_div(loads, FEWEST_LOADS)))
    pieces = max(min(wanted // team, loads // (team * LOADS_IN_PIECE)), ceil_div(images.cells, 2**30))
    piece_cells = ceil_div(images.cells, pieces)
    pieces = ceil_div(images.cells, piece_cells)
    if images.number * pieces * images.channels >= 2**31 - THREADS:
        return None

    kernel = pool_source(
        "pool_global.cu",
        signature,
        "i64",
        signature.compute_dtype,
        CONTIGUOUS=contiguous,
        LANES=lanes,
        THREADS=THREADS,
        IN_FLIGHT=8 if loads > 4 * team else 4,
        READ_ONCE=True,
    )
    program = Program()
    x, *outputs = tensors(signature.op)
    partials = program.scratch(images.number * pieces * images.channels * PARTIAL_BYTES) if pieces > 1 else NULL
    cells = struct(np.int64, images.cells, piece_cells)

    def blocks_and_shape(team: int, packs: int, pieces: int) -> tuple[int, Any]:
        units = images.number * pieces * packs
        shape = struct(np.int32, units, team, images.channels, *divisor(packs), *divisor(pieces))
        return ceil_div(units * team, THREADS), shape

    blocks, shape = blocks_and_shape(team, packs, pieces)
    program.launches.append(Launch(kernel, "pool", blocks, THREADS, (x, *outputs, partials, shape, cells)))
    if pieces > 1:
        blocks, shape = blocks_and_shape(power_of_two_below(min(pieces, THREADS)), images.channels, 1)
        arguments = (partials, *outputs, shape, np.int32(pieces), cells)
        program.launches.append(Launch(kernel, "pool_pieces", blocks, THREADS, arguments))
    return program
