"""The launches that TopK's kernels are put together from."""

from math import prod
from typing import NamedTuple

import numpy as np

from kernelproof._ops import TopK
from kernelproof._signature import Signature

from ..program import (
    NULL,
    Argument,
    Buffer,
    Launch,
    Program,
    Source,
    Target,
    ceil_div,
    divisor,
    round_up,
    source,
    struct,
)
from ..teams import power_of_two_above, power_of_two_below, resident_threads

THREADS = 256
TILE = 1024  # elements to a block, when transposing and when sorting
MAX_BLOCKS = 2**30
HISTOGRAM_BYTES_PER_THREAD = 32
SHORTLIST_BYTES = 32  # at most
STATIC_SHARED_BYTES = 1024  # at most
MAX_BLOCK_K = 4096  # above this, many blocks sort a row sooner than one
ELEMENTS_PER_THREAD = 32
LOADS_IN_FLIGHT = 4
# How many leading bits of a key can differ. The 16-bit floats are keyed as float32.
_KEY_BITS = {"float16": 19, "bfloat16": 16}
_OUTPUTS = (Buffer("output", 0), Buffer("output", 1))


class Rows(NamedTuple):
    """What a block selects from: rows of x, or lists of entries."""

    element: str
    data: Buffer
    pitch: int
    usual_length: int
    lengths: Buffer = NULL  # of each row, if they are not all `pitch` long


class Steps:
    """Builds the program for one problem. If the axis is not the last, it starts with a transposed copy of x."""

    def __init__(self, signature: Signature[TopK], target: Target) -> None:
        op, (shape, dtype) = signature.op, signature.input(0)
        self.k, self.length = op.k, shape[op.axis]
        self.rows = prod(shape) // self.length
        self._target, self._dtype, self._out_dtype = target, dtype, signature.outputs[0].dtype
        self._program = Program()

        spacing = prod(shape[op.axis + 1 :])
        self._problem = struct(np.int64, self.rows, self.length, self.k, spacing, 0 if op.largest else -1)
        self._x = Buffer("input") if spacing == 1 else self._transposed(spacing)
        self.whole_rows = Rows("IN", self._x, self.length, self.length)

        self._index_bytes = 4 if self.length < 2**31 else 8
        self._entry_bytes = 2 * max(self._index_bytes, dtype.itemsize)
        # Room for more than k lets a search stop a pass early. It is even, to keep what follows a list aligned.
        self._capacity = round_up(min(self.k + min(max(self.k, 24), 128) + self.k // 4, self.length), 2)
        sort_bytes = 2 * self._capacity * self._entry_bytes + 1024 * HISTOGRAM_BYTES_PER_THREAD
        self.fits_a_block = self.k <= MAX_BLOCK_K and sort_bytes + STATIC_SHARED_BYTES <= target.shared_bytes

    def thin(self, group_size: int) -> Rows:
        """Lists, for each row, candidates among which its best k lie."""
        groups = ceil_div(self.length, group_size)
        team = min(power_of_two_below(group_size * self._dtype.itemsize // (16 * LOADS_IN_FLIGHT)), 32)
        kernel = self._source("topk_groups.cu", THREADS=THREADS)

        def launch(entry: str, in_row: int, *arguments: Argument) -> None:
            shape = struct(np.int32, group_size, team, self.rows * in_row, *divisor(in_row))
            blocks = ceil_div(self.rows * in_row * team, THREADS)
            self._launch(Launch(kernel, entry, blocks, THREADS, (self._x, self._problem, shape, *arguments)))

        maxima, lengths = self._lists(groups), self._program.scratch(self.rows * self._index_bytes)
        launch("group_maxima", groups, maxima, lengths)

        capacity = min(self._capacity, groups)
        shortlists = self._program.scratch(self.rows * SHORTLIST_BYTES)
        chosen = self._select_unsorted(Rows("Entry", maxima, groups, groups), capacity, shortlists)

        pitch = capacity * group_size
        candidates = self._lists(pitch)
        launch("gather_candidates", capacity, chosen, shortlists, candidates, lengths, np.int64(pitch))
        return Rows("Entry", candidates, pitch, capacity, lengths)

    def finish_in_block(self, rows: Rows) -> Program:
        threads = self._threads(rows, self._capacity)
        list_bytes = self._capacity * self._entry_bytes
        shared_bytes = list_bytes + max(list_bytes, threads * HISTOGRAM_BYTES_PER_THREAD)
        self._select("select_and_sort", rows, self._capacity, threads, shared_bytes, self._x, *_OUTPUTS)
        return self._program

    def finish_by_merging(self, rows: Rows) -> Program:
        lists = self._select_unsorted(rows, self.k, NULL)
        kernel = self._source("topk_merge.cu", TILE=TILE)
        tiles = min(self.rows * ceil_div(self.k, TILE), MAX_BLOCKS)
        threads = min(round_up(self.k, 32), TILE // 2)
        self._launch(Launch(kernel, "sort_tiles", tiles, threads, (lists, self._problem)))

        blocks = min(ceil_div(self.rows * self.k, THREADS), MAX_BLOCKS)
        spare = self._lists(self.k) if self.k > 2 * TILE else NULL
        for doubling in range(max((ceil_div(self.k, TILE) - 1).bit_length(), 1)):
            run = TILE << doubling
            merged = spare if 2 * run < self.k else NULL
            arguments = (lists, merged, self._problem, np.int64(run), self._x, *_OUTPUTS)
            self._launch(Launch(kernel, "merge_runs", blocks, THREADS, arguments))
            lists, spare = spare, lists
        return self._program

    def _transposed(self, width: int) -> Buffer:
        turned = self._program.scratch(self.rows * self.length * self._dtype.itemsize)
        tile_width = min(power_of_two_above(width), max(32, TILE // power_of_two_above(self.length)))
        batch = self.rows // width
        tiles = batch * ceil_div(self.length, TILE // tile_width) * ceil_div(width, tile_width)
        shape = struct(np.int64, batch, self.length, width, tile_width.bit_length() - 1)
        kernel = source("topk_transpose.cu", IN=self._dtype, THREADS=THREADS, TILE=TILE)
        self._launch(Launch(kernel, "transpose", min(tiles, MAX_BLOCKS), THREADS, (Buffer("input"), turned, shape)))
        return turned

    def _select_unsorted(self, rows: Rows, capacity: int, shortlists: Buffer) -> Buffer:
        lists, threads = self._lists(capacity), self._threads(rows, 0)
        shared_bytes = threads * HISTOGRAM_BYTES_PER_THREAD
        self._select("select_unsorted", rows, capacity, threads, shared_bytes, lists, shortlists)
        return lists

    def _select(self, entry: str, rows: Rows, capacity: int, threads: int, shared_bytes: int, *rest: Argument) -> None:
        kernel = self._source("topk_select.cu", ELEMENT=rows.element, SORTS=entry == "select_and_sort")
        blocks = min(self.rows, 64 * self._target.multiprocessors)  # starting a block costs as much as a short row
        arguments = (rows.data, rows.lengths, np.int64(rows.pitch), self._problem, np.int64(capacity), *rest)
        self._launch(Launch(kernel, entry, blocks, threads, arguments, shared_bytes + 16))

    def _threads(self, rows: Rows, sorted_entries: int) -> int:
        """Small blocks spend the least on each pass, so a block is large only for a long row or an idle GPU."""
        needed = max(rows.usual_length // ELEMENTS_PER_THREAD, sorted_entries // 4)
        idle = min(resident_threads(self._target) // self.rows, rows.pitch // 4)
        return min(max(power_of_two_below(max(needed, idle)), 32), 1024)

    def _lists(self, entries_in_row: int) -> Buffer:
        return self._program.scratch(self.rows * entries_in_row * self._entry_bytes)

    def _source(self, file: str, **defines: int | str) -> Source:
        return source(
            file,
            None,
            IN=self._dtype,
            OUT=self._out_dtype,
            KEY="u64" if self._dtype.itemsize == 8 else "u32",
            KEY_BITS=_KEY_BITS.get(self._dtype.name, 8 * self._dtype.itemsize),
            INDEX=f"u{8 * self._index_bytes}",
            **defines,
        )

    def _launch(self, launch: Launch) -> None:
        self._program.launches.append(launch)
