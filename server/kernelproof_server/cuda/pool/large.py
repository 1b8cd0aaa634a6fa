"""Plans pool_large.cu, for windows that are too large or too few to give each to one thread."""

from math import gcd, prod

import numpy as np

from kernelproof._ops import Pool
from kernelproof._signature import Signature

from ..program import Launch, Program, Target, ceil_div, divisor, struct
from ..teams import pack_lanes, power_of_two_below, resident_threads
from .problem import LARGE_WINDOW, THREADS, axis_fields, images_of, pool_source, tensors, widest_team

FEWEST_LOADS = 8  # that are worth giving to a thread
USUAL_LOADS = 48  # to a thread, in a team whose loads are adjacent


def large(signature: Signature[Pool], target: Target) -> Program | None:
    images = images_of(signature)
    depth, height, width = images.axes
    contiguous, lanes = images.channels == 1, gcd(images.channels, pack_lanes(signature.data_dtype))
    packs, units = images.channels // lanes, signature.outputs[0].size // lanes
    reach = images.channels * prod(axis.before + axis.size + axis.after + axis.stride - 1 for axis in images.axes)
    if images.taps < LARGE_WINDOW or max(units, reach, *(axis.dilation for axis in images.axes)) >= 2**30:
        return None

    # A team is as wide as it takes to fill the GPU, and to make a warp's loads adjacent.
    wanted = max(2 * resident_threads(target) // units, min(images.taps // USUAL_LOADS, 32) if contiguous else 1)
    team = power_of_two_below(min(wanted, widest_team(packs), images.taps // FEWEST_LOADS))
    kernel = pool_source(
        "pool_large.cu",
        signature,
        "int",
        signature.compute_dtype,
        CONTIGUOUS=contiguous,
        LANES=lanes,
        THREADS=THREADS,
    )
    counts = (packs, width.outputs, height.outputs, depth.outputs, width.taps, height.taps)
    divisors = [field for count in counts for field in divisor(count)]
    shape = struct(np.int32, units, team, images.channels, images.taps, *divisors, *axis_fields(signature.op, images))
    return Program([Launch(kernel, "pool", ceil_div(units * team, THREADS), THREADS, (*tensors(signature.op), shape))])
