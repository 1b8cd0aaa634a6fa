"""The launches that TopK's kernels are put together from."""

from math import gcd

import numpy as np

from ..program import NULL, Argument, Buffer, Program, Record, ceil_div, divisor, round_up, struct
from ..teams import power_of_two_above, power_of_two_below, resident_threads
from .draft import LOADS_IN_FLIGHT, OUTPUTS, THREADS, Draft, Rows

HELD = 8  # entries in a thread's registers
MOST_KEYS = 32  # in a thread's registers, without their indices
GROUPS = 4  # that a thread deals those into
SMALLEST_TEAM = 4
MAX_BLOCK_K = 8192  # above this, many blocks sort a row sooner than one
ELEMENTS_PER_THREAD = 32
STRETCH = 5  # entries that a thread merges; an odd number spreads a warp over the banks of shared memory
FIRST_RUN = 6 * STRETCH

# Sizes that follow from the CUDA source.
HISTOGRAM_BYTES_PER_THREAD = 32
PASS_BYTES = THREADS * HISTOGRAM_BYTES_PER_THREAD + 64
SHORTLIST_BYTES = 32  # at most
STATIC_SHARED_BYTES = 1024  # at most


def finish_in_registers(draft: Draft) -> Program:
    team = power_of_two_above(max(ceil_div(draft.length, HELD), draft.k))
    kernel = draft.source("topk_registers.cu", THREADS=THREADS, HELD=HELD, TEAM=team)
    blocks = ceil_div(draft.rows * team, THREADS)
    draft.launch(kernel, "select_in_registers", blocks, *draft.x_and_outputs, draft.problem)
    return draft.program


def finish_by_threshold(draft: Draft) -> Program:
    widest = 16 // draft.dtype.itemsize
    lanes = gcd(draft.length, widest)  # Every row starts on a whole load.
    # With under two groups for each result, the threshold would let too many keys pass.
    team = power_of_two_above(max(ceil_div(draft.length, MOST_KEYS), ceil_div(2 * draft.k, GROUPS), SMALLEST_TEAM))
    threads, packs = max(team, 32), ceil_div(draft.length, team * lanes)
    # The threshold is the lowest of the warps' own, so each warp adds to the number that pass.
    capacity = 2 * draft.k + team // 2 + 1
    kernel = draft.source(
        "topk_threshold.cu", THREADS=threads, TEAM=team, SPACING=1, LANES=lanes, PACKS=packs, GROUPS=GROUPS
    )
    arguments: tuple[Argument, ...] = (*draft.x_and_outputs, draft.problem, np.int32(capacity))
    blocks, shared = ceil_div(draft.rows * team, threads), threads // team * capacity * draft.entry_bytes
    draft.launch(kernel, "select_by_threshold", blocks, *arguments, threads=threads, shared=shared)
    return draft.program


def finish_in_columns(draft: Draft) -> Program:
    kernel = draft.source("topk_columns.cu", in_flight=8, THREADS=THREADS, K=draft.k)
    draft.launch(kernel, "select_in_columns", ceil_div(draft.rows, THREADS), Buffer("input"), *OUTPUTS, draft.problem)
    return draft.program


def fits_a_block(draft: Draft) -> bool:
    most_bytes = _sorting_bytes(draft, threads=1024) + STATIC_SHARED_BYTES
    return draft.k <= MAX_BLOCK_K and most_bytes <= draft.target.shared_bytes


def finish_in_block(draft: Draft, rows: Rows) -> Program:
    capacity = _capacity(draft)
    threads = _block_threads(draft, rows, capacity)
    _select(draft, "select_and_sort", rows, capacity, threads, _sorting_bytes(draft, threads), *draft.x_and_outputs)
    return draft.program


def finish_in_pieces(draft: Draft, rows: Rows) -> Program:
    lists, spare = _best_of_pieces(draft, rows), draft.lists(draft.k)
    tile = FIRST_RUN * 512 // draft.entry_bytes  # twice this fits in static shared memory
    tiles = ceil_div(draft.k, tile)
    kernel = draft.source("topk_merge.cu", TILE=tile, STRETCH=STRETCH, FIRST_RUN=FIRST_RUN)
    blocks, threads = draft.rows * tiles, tile // STRETCH
    draft.launch(kernel, "sort_tiles", blocks, lists, draft.problem, threads=threads)

    doublings = max((tiles - 1).bit_length(), 1)
    for doubling in range(doublings):
        merged = spare if doubling < doublings - 1 else NULL
        arguments = (lists, merged, draft.problem, np.int32(doubling))
        draft.launch(kernel, "merge_runs", blocks, *arguments, *draft.x_and_outputs, threads=threads)
        lists, spare = spare, lists
    return draft.program


def thin(draft: Draft, group_size: int) -> Rows:
    """Lists, for each row, candidates among which its best k lie."""
    groups = ceil_div(draft.length, group_size)
    team = min(power_of_two_below(group_size * draft.dtype.itemsize // (16 * LOADS_IN_FLIGHT)), 32)
    kernel = draft.source("topk_groups.cu", read_once=True, THREADS=THREADS)

    def launch(entry: str, in_row: int, *arguments: Argument) -> None:
        blocks = ceil_div(in_row * team, THREADS)
        shape = struct(np.int32, group_size, team, in_row, *divisor(blocks))
        draft.launch(kernel, entry, draft.rows * blocks, draft.x, draft.problem, shape, *arguments)

    maxima = Rows("Entry", draft.lists(groups), groups, groups)
    lengths = draft.program.scratch(draft.rows * draft.index_bytes)
    launch("group_maxima", groups, maxima.data, lengths)

    capacity, threads = min(_capacity(draft), groups), _block_threads(draft, maxima, 0)
    chosen, shortlists = draft.lists(capacity), draft.program.scratch(draft.rows * SHORTLIST_BYTES)
    _select(
        draft, "select_unsorted", maxima, capacity, threads, threads * HISTOGRAM_BYTES_PER_THREAD, chosen, shortlists
    )

    pitch = capacity * group_size
    candidates = draft.lists(pitch)
    launch("gather_candidates", capacity, chosen, shortlists, candidates, lengths, np.int64(pitch))
    return Rows("Entry", candidates, pitch, capacity, lengths)


def _best_of_pieces(draft: Draft, rows: Rows) -> Buffer:
    digit_bits = (THREADS * HISTOGRAM_BYTES_PER_THREAD // draft.index_bytes).bit_length() - 1
    digits = ceil_div(draft.key_bits, digit_bits) + ceil_div((draft.length - 1).bit_length(), digit_bits)
    filling = min(resident_threads(draft.target) // THREADS // draft.rows, rows.usual_length // (THREADS * 8))
    pieces = max(filling, ceil_div(rows.pitch, 2**30))
    kernel = draft.source("topk_pieces.cu", ELEMENT=rows.element, THREADS=THREADS)
    shared = (Record((rows.data, rows.lengths, rows.pitch, pieces)), draft.problem)

    pass_bytes = draft.rows * PASS_BYTES
    zeroed = draft.program.scratch(digits * pass_bytes + draft.rows * draft.index_bytes, zeroed=True)
    previous = NULL
    for digit in range(digits):
        passes = zeroed._replace(offset=digit * pass_bytes)
        draft.launch(kernel, "count_digits", draft.rows * pieces, *shared, previous, passes)
        previous = passes
    lists, listed = draft.lists(draft.k), zeroed._replace(offset=digits * pass_bytes)
    draft.launch(kernel, "list_best", draft.rows * pieces, *shared, previous, lists, listed)
    return lists


def _select(draft: Draft, entry: str, rows: Rows, capacity: int, threads: int, shared: int, *rest: Argument) -> None:
    # A load of narrow elements brings so much work that fewer in flight, and so less code, is faster.
    in_flight = 2 if rows.element == "IN" and draft.dtype.itemsize <= 2 else LOADS_IN_FLIGHT
    kernel = draft.source(
        "topk_block.cu",
        in_flight=in_flight,
        ELEMENT=rows.element,
        SORTS=entry == "select_and_sort",
        STRETCH=STRETCH,
        FIRST_RUN=FIRST_RUN,
    )
    blocks = min(draft.rows, 64 * draft.target.multiprocessors)  # starting a block costs as much as a short row
    arguments = (rows.data, rows.lengths, np.int64(rows.pitch), draft.problem, np.int32(capacity), *rest)
    draft.launch(kernel, entry, blocks, *arguments, threads=threads, shared=shared)


def _capacity(draft: Draft) -> int:
    """Room for more than k lets a search stop a pass early. It is even, to keep what follows a list aligned."""
    return round_up(min(draft.k + min(max(draft.k, 24), 128) + draft.k // 4, draft.length), 2)


def _sorting_bytes(draft: Draft, threads: int) -> int:
    list_bytes = _capacity(draft) * draft.entry_bytes
    return list_bytes + max(list_bytes, threads * HISTOGRAM_BYTES_PER_THREAD)


def _block_threads(draft: Draft, rows: Rows, sorted_entries: int) -> int:
    """Small blocks spend the least on each pass, so a block is large only for a long row or an idle GPU."""
    needed = max(rows.usual_length // ELEMENTS_PER_THREAD, sorted_entries // 4)
    idle = min(resident_threads(draft.target) // draft.rows, rows.pitch // 4)
    return min(max(power_of_two_below(max(needed, idle)), 32), 1024)
