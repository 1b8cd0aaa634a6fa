"""Plans TopK. Every kernel gives the same answer: sorted, even if that is not asked for, with ties by lowest index."""

from math import isqrt

from kernelproof._ops import TopK
from kernelproof._signature import Signature

from ..program import Planner, Program, Target
from ..teams import power_of_two_below
from .steps import Steps

SHORTEST_GROUPED_ROW = 2**15
GROUPS_PER_RESULT = 4  # with fewer, most groups hold a result, and little is thinned out
SMALLEST_GROUP = 16
GROUP_SCALE = 16


def grouped(signature: Signature[TopK], target: Target) -> Program | None:
    """Long rows: the whole GPU reads x once and thins it, and a block selects among what is left of each row."""
    steps = Steps(signature, target)
    ratio = steps.length // steps.k
    # A block reads length / size maxima, then up to k * size candidates, though seldom many more than k.
    size = power_of_two_below(min(isqrt(GROUP_SCALE * ratio), ratio // GROUPS_PER_RESULT))
    if steps.length < SHORTEST_GROUPED_ROW or size < SMALLEST_GROUP or steps.rows * steps.length // size >= 2**30:
        return None
    candidates = steps.thin(size)
    return steps.finish_in_block(candidates) if steps.fits_a_block else steps.finish_by_merging(candidates)


def block(signature: Signature[TopK], target: Target) -> Program | None:
    """One launch: a block, which may be a single warp, selects from a row and sorts in shared memory."""
    steps = Steps(signature, target)
    return steps.finish_in_block(steps.whole_rows) if steps.fits_a_block else None


def plain(signature: Signature[TopK], target: Target) -> Program:
    """Any k: a block selects from a row, and the whole GPU sorts."""
    steps = Steps(signature, target)
    return steps.finish_by_merging(steps.whole_rows)


KERNELS: dict[str, Planner] = {"grouped": grouped, "block": block, "plain": plain}
