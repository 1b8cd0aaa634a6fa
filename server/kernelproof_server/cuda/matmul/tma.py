"""Plans matmul_tma.cu: picks a tile, a cluster and a split of K by a model of their cost."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import FLOAT32
from kernelproof._ops import Matmul
from kernelproof._signature import Signature

from ..conv.output import conv_source, longest_store_run, pixel_grid
from ..conv.shapes import CHUNK_BYTES, INDEX_LIMIT, W, X
from ..conv.slices import destination
from ..program import Buffer, Launch, Program, Target, TensorMap, ceil_div, round_up, struct
from .as_conv import rows_as_pixels
from .views import View, operands

_STEP = 64  # One step's terms fill a swizzled row of shared memory.
_ROW_BYTES = 128
_MAX_STAGES = 16
_STAGING_BYTES = 16 * 1024  # Each warpgroup's results pass through this much shared memory.
_WIDTHS = (32, 64, 96, 128, 160, 192, 224, 256)
_CLUSTERS = ((1, 1), (2, 1), (1, 2), (2, 2), (4, 1))


class Costs(NamedTuple):
    """These are cycles, fitted to timings on an H200."""

    l2_row: float = 0.0085  # L2 serves one row of a step to any block.
    straddling: float = 3  # A row that straddles two lines costs this many more rows.
    latency: float = 1800  # A load arrives.
    memory_value: float = 0.0014  # A value comes from memory.
    stored_column: float = 9.9  # A block stores one column of its tile.
    cluster: float = 780  # A cluster starts and ends.
    gathering: float = 6000  # The launch that adds up slices starts and ends.
    slice: float = 28  # That launch reads one more slice.
    sliced_output: float = 0.0015  # One output of one slice is written and read.


_COSTS = Costs()


class Operand(NamedTuple):
    """An operand as TMA reads it: a number of matrices, each of `size` rows or columns of k terms."""

    stored: View
    matrices: int
    size: int
    k: int
    terms_last: bool

    @property
    def is_readable(self) -> bool:
        aligned = self.stored.shape[-1] * self.stored.dtype.itemsize % CHUNK_BYTES == 0
        return aligned and 0 < self.matrices * self.size * self.k < INDEX_LIMIT

    @property
    def load_cost(self) -> float:
        """Is 1 if each row that TMA loads is one line of the cache, and more for those that straddle two."""
        aligned_share = math.gcd(self.stored.shape[-1] * self.stored.dtype.itemsize, _ROW_BYTES) / _ROW_BYTES
        return 1 + _COSTS.straddling * (1 - aligned_share)

    def tensor_map(self, buffer: Buffer, tile: int, sharers: int) -> TensorMap:
        """Each of the blocks that share a tile loads an equal part of it for them all."""
        dtype = self.stored.dtype
        inner, outer = (self.k, self.size) if self.terms_last else (self.size, self.k)
        strides = (inner * dtype.itemsize, inner * outer * dtype.itemsize)
        box = (_STEP, (tile if self.terms_last else _STEP) // sharers, 1)
        return TensorMap(buffer, dtype, (inner, outer, self.matrices), strides, box, _ROW_BYTES)


@dataclass(frozen=True)
class Schedule:
    x: Operand
    w: Operand
    target: Target
    warpgroups: int
    columns: int
    cluster_rows: int
    cluster_columns: int
    slices: int = 1  # This many blocks share each sum.

    @property
    def rows(self) -> int:
        return 64 * self.warpgroups

    @property
    def loaded_rows(self) -> int:
        """Rows past the end of x are not loaded at all where that is simple, since TMA's cost goes by rows."""
        return (
            min(self.rows, round_up(self.x.size, 8)) if self.x.terms_last and self.cluster_columns == 1 else self.rows
        )

    @property
    def cluster(self) -> int:
        return self.cluster_rows * self.cluster_columns

    @property
    def clusters_down(self) -> int:
        return ceil_div(self.x.size, self.rows * self.cluster_rows)

    @property
    def clusters_across(self) -> int:
        return ceil_div(self.w.size, self.columns * self.cluster_columns)

    @property
    def tiles(self) -> int:
        return max(self.x.matrices, self.w.matrices) * self.clusters_down * self.clusters_across * self.cluster

    @property
    def resident(self) -> int:
        """A cluster lies within one of eight groups of multiprocessors, so clusters of 4 may leave 2 idle in each."""
        return max(self.target.multiprocessors - 16 * (self.cluster > 2), self.cluster) // self.cluster * self.cluster

    @property
    def blocks(self) -> int:
        """Counts the blocks of one slice."""
        return min(self.tiles, self.resident)

    @property
    def steps(self) -> int:
        return ceil_div(self.x.k, _STEP)

    @property
    def slice_steps(self) -> int:
        return ceil_div(self.steps, self.slices)

    @property
    def stage_bytes(self) -> int:
        return (self.rows + self.columns) * _ROW_BYTES

    @property
    def fixed_bytes(self) -> int:
        return self.warpgroups * _STAGING_BYTES + 16 * _MAX_STAGES

    @property
    def stages(self) -> int:
        return min((self.target.shared_bytes - self.fixed_bytes) // self.stage_bytes, _MAX_STAGES)


def plan_tma(signature: Signature[Matmul], target: Target) -> Program | None:
    best = min(schedules(signature, target), key=estimated_cycles, default=None)
    return None if best is None else plan_schedule(signature, best)


def schedules(signature: Signature[Matmul], target: Target) -> Iterator[Schedule]:
    if target.capability != 90 or signature.data_dtype.itemsize != 2 or signature.outputs[0].size >= INDEX_LIMIT:
        return
    x, w = _read_by_tma(signature)
    if not (x.is_readable and w.is_readable):
        return
    for warpgroups, columns, cluster in itertools.product((1, 2), _WIDTHS, _CLUSTERS):
        if w.terms_last or columns % _STEP == 0:
            schedule = Schedule(x, w, target, warpgroups, columns, *cluster)
            yield schedule
            yield from _sliced(schedule)


def _read_by_tma(signature: Signature[Matmul]) -> tuple[Operand, Operand]:
    batch = signature.op._sizes_of(signature.specs).batch

    def read(view: View) -> Operand:
        stored = view if view.is_contiguous else view.transposed()
        stored = stored if view.is_one_matrix else stored.repeated(batch)
        *_, size, k = view.shape
        return Operand(stored, math.prod(stored.shape[:-2]), size, k, terms_last=view.is_contiguous)

    x, w = map(read, operands(signature))
    if w.matrices == 1 and x.terms_last:  # The whole batch is then one tall matrix, which has fewer partial tiles.
        x = x._replace(matrices=1, size=x.matrices * x.size)
    return x, w


def _sliced(s: Schedule) -> Iterator[Schedule]:
    """Yields slices that fill the GPU, or half of it, with one tile to a block and none of them empty."""
    most = min(s.resident // s.tiles, s.steps)
    for wanted in (most, most // 2):
        if wanted > 1:
            yield replace(s, slices=ceil_div(s.steps, ceil_div(s.steps, wanted)))


def estimated_cycles(s: Schedule) -> float:
    running, matrices = s.blocks * s.slices, max(s.x.matrices, s.w.matrices)
    fetched_rows = s.x.load_cost * s.loaded_rows / s.cluster_columns + s.w.load_cost * s.columns / s.cluster_rows
    step = _slowest(
        2 * s.warpgroups * s.columns,  # The tensor cores take this long.
        s.warpgroups * (64 + s.columns) + s.loaded_rows + s.columns,  # Shared memory moves a row in a cycle.
        _COSTS.l2_row * running * fetched_rows,
        _COSTS.latency / (s.stages - 1),
    )
    tiles = ceil_div(s.tiles, s.blocks) * (s.slice_steps * step + _COSTS.stored_column * s.columns)
    values = (s.x.matrices * s.x.size + s.w.matrices * s.w.size) * s.x.k
    memory = _COSTS.memory_value * values
    gathering = _COSTS.gathering + s.slices * (_COSTS.slice + _COSTS.sliced_output * matrices * s.x.size * s.w.size)
    return _slowest(tiles, memory) + _COSTS.cluster * (s.cluster > 1) + gathering * (s.slices > 1)


def _slowest(*times: float) -> float:
    """Is a little above the largest, since work that overlaps never does so perfectly."""
    return float(sum(time**4 for time in times) ** 0.25)


def plan_schedule(signature: Signature[Matmul], s: Schedule) -> Program:
    # The results leave through Conv's code, which sees the output's rows as pixels and its columns as channels.
    lowered = rows_as_pixels(signature, s.x.stored, s.w.stored)
    program = Program()
    to = destination(program, lowered.signature, s.slices)
    (count, m, n), dtype = to.signature.outputs[0]
    x_map = s.x.tensor_map(X, s.loaded_rows, s.cluster_columns)
    w_map = s.w.tensor_map(W, s.columns, s.cluster_rows)
    store_by_tma = dtype.itemsize == 2 and to.signature.tree is None and n * dtype.itemsize % CHUNK_BYTES == 0
    y_map = x_map  # The kernel does not use it unless it stores by TMA.
    if store_by_tma:
        box, strides = math.gcd(s.columns, _STEP), (n * dtype.itemsize, s.x.size * n * dtype.itemsize)
        sizes = (n, s.x.size, count * m // s.x.size)
        y_map = TensorMap(Buffer("output"), dtype, sizes, strides, (box, 16, 1), box * dtype.itemsize)
    problem = struct(
        np.int32,
        *pixel_grid(count, (m,)),
        *(s.x.size, s.x.matrices > 1, s.w.matrices > 1, s.tiles, s.clusters_down, s.clusters_across, _band(s)),
        *(s.steps, s.slice_steps, s.stages, (s.loaded_rows + s.columns) * _ROW_BYTES),
    )
    code = conv_source(
        "matmul_tma.cu",
        to.signature,
        longest_store_run(to.signature),
        s.slices,
        WARPGROUPS=s.warpgroups,
        COLUMNS=s.columns,
        CLUSTER_ROWS=s.cluster_rows,
        CLUSTER_COLUMNS=s.cluster_columns,
        X_TERMS_LAST=s.x.terms_last,
        W_TERMS_LAST=s.w.terms_last,
        STORE_BY_TMA=store_by_tma,
        STORE_IN_PAIRS=dtype == FLOAT32 and to.signature.tree is None and n % 2 == 0,
    )
    arguments, shared = (x_map, w_map, y_map, problem, to.record), s.stages * s.stage_bytes + s.fixed_bytes
    launch = Launch(code, "matmul_tma", (s.blocks, s.slices), 128 * (s.warpgroups + 1), arguments, shared)
    program.launches += [launch, *to.finish]
    return lowered.bind(program)


def _band(s: Schedule) -> int:
    """How many clusters down the output are taken together, so that the running blocks cover about a square of it."""
    side = math.sqrt(s.blocks * s.rows * s.columns)
    bands = max(round(s.clusters_down * s.rows * s.cluster_rows / side), 1)
    return ceil_div(s.clusters_down, bands)
