"""Plans weight_grad_depthwise.cu."""

import numpy as np

from ..conv.depthwise import THREADS, plan_walk
from ..conv.window import is_worth_a_compile, prefers_direct_sums
from ..program import Launch, Program, Target, ceil_div, source
from .weights import DY, WeightGradient, X, finish


def plan_depthwise(problem: WeightGradient, target: Target) -> Program | None:
    conv, program = problem.conv, Program()
    if not prefers_direct_sums(conv, target) or not is_worth_a_compile(conv):
        return None
    if (walk := plan_walk(conv, target)) is None:
        return None
    tile, blocks = walk.tile, walk.filter_blocks * walk.passes
    # All blocks are resident at once, and their threads have equally many tiles, give or take one.
    rounds = ceil_div(walk.tiles, THREADS // walk.lanes)
    slices = ceil_div(rounds, ceil_div(rounds, max(tile.blocks * target.multiprocessors // blocks, 1)))
    sums = program.scratch(slices * problem.slice_bytes)
    code = source(
        "weight_grad_depthwise.cu", None, IN=conv.data_dtype, CHANNELS_LAST=conv.geometry.channels_last, **walk.defines
    )
    shared = tile.filters * tile.height.pass_taps * tile.width.pass_taps * (THREADS + 1) * conv.compute_dtype.itemsize
    arguments = (X, DY, sums, walk.problem, np.int32(walk.tiles))
    multiply = Launch(code, "weight_grad_depthwise", (blocks, slices), THREADS, arguments, shared)
    program.launches += [multiply, finish(problem, sums, slices)]
    return program
