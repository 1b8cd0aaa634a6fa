"""Plans TopK. Every kernel gives the same answer: sorted, even if that is not asked for, with ties by lowest index."""

from math import isqrt

from kernelproof._ops import TopK
from kernelproof._signature import Signature

from ..program import Planner, Program, Target, ceil_div
from ..teams import power_of_two_below, resident_threads
from . import steps
from .draft import Draft

MAX_REGISTER_K = 16
MAX_THRESHOLD_K = 64  # Ranking by counting costs the square of k.
# A shorter row has too few keys for a threshold to thin, and a longer one leaves room for one block a multiprocessor.
THRESHOLD_ROWS = range(33, 2**14 + 1)
SHORTEST_GROUPED_ROW = 2**15
GROUPED_WORK = 2**16  # elements that one multiprocessor would have to read; below this, more launches do not pay
GROUPS_PER_RESULT = 4  # with fewer, most groups hold a result, and little is thinned out
SMALLEST_GROUP = 16
MOST_GROUPS = 2**18  # of a row: one block selects among them
GROUP_SCALE = 8


def columns(signature: Signature[TopK], target: Target) -> Program | None:
    """Small k along an axis that is not the last, if there are rows enough: a thread to a row, with no copy of x."""
    draft = Draft(signature, target)
    fewest_rows = resident_threads(target) // (4 if draft.k <= MAX_REGISTER_K // 2 else 2)
    if draft.k > MAX_REGISTER_K or draft.rows < fewest_rows or not 1 < draft.spacing < 2**31:
        return None
    return steps.finish_in_columns(draft)


def threshold(signature: Signature[TopK], target: Target) -> Program | None:
    """Rows that fit in a block's registers, and a small k: x is read once."""
    draft = Draft(signature, target)
    if draft.length not in THRESHOLD_ROWS or draft.k > MAX_THRESHOLD_K or draft.dtype.itemsize > 4:
        return None
    return steps.finish_by_threshold(draft) if draft.rows < 2**31 else None


def registers(signature: Signature[TopK], target: Target) -> Program | None:
    """Short rows and small k: part of a warp to a row."""
    draft = Draft(signature, target)
    if draft.length > 32 * steps.HELD or draft.k > MAX_REGISTER_K:
        return None
    return steps.finish_in_registers(draft)


def grouped(signature: Signature[TopK], target: Target) -> Program | None:
    """Long rows: the whole GPU reads x once and thins it, and the selection is made among what is left."""
    draft = Draft(signature, target)
    if (
        draft.length < SHORTEST_GROUPED_ROW
        or draft.length * ceil_div(draft.rows, target.multiprocessors) < GROUPED_WORK
    ):
        return None
    # A block reads length / size maxima, then up to k * size candidates, though seldom many more than k.
    ratio = draft.length // draft.k
    size = power_of_two_below(min(isqrt(GROUP_SCALE * ratio), ratio // GROUPS_PER_RESULT))
    if size < SMALLEST_GROUP or draft.length // size > MOST_GROUPS:
        return None
    finish = steps.finish_in_block if steps.fits_a_block(draft) else steps.finish_in_pieces
    return finish(draft, steps.thin(draft, size))


def block(signature: Signature[TopK], target: Target) -> Program | None:
    """One launch: a block, which may be a single warp, selects from a row and sorts in shared memory."""
    draft = Draft(signature, target)
    return steps.finish_in_block(draft, draft.whole_rows) if steps.fits_a_block(draft) else None


def plain(signature: Signature[TopK], target: Target) -> Program:
    """Any k: the whole GPU selects, a digit to a launch, and sorts."""
    draft = Draft(signature, target)
    return steps.finish_in_pieces(draft, draft.whole_rows)


KERNELS: dict[str, Planner] = {
    "columns": columns,
    "threshold": threshold,
    "registers": registers,
    "grouped": grouped,
    "block": block,
    "plain": plain,
}
