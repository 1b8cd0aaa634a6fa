"""The ways to share a Matmul among blocks (a tile, a cluster and a split of K), and a model of their cost."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..program import Target, ceil_div, round_up
from .operand import ROW_BYTES, Operand

_MAX_STAGES = 16
_STAGING_BYTES = 16 * 1024  # Each warpgroup's results pass through this much shared memory.
_WIDTHS = range(32, 257, 16)
_MOST_SUMS = {1: 192, 2: 192, 3: 96}  # A thread has registers for this many sums, by the number of warpgroups.
_SWIZZLED_ROWS = 8  # The swizzle repeats after this many rows, so TMA loads them in multiples of it.
_CLUSTERS = ((1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (4, 2))


class Costs(NamedTuple):
    """These are cycles, fitted to timings on an H200."""

    l2_row: float = 0.0085  # L2 serves one row of a step to any block.
    straddling: float = 3  # A row that straddles two lines costs this many more rows.
    latency: float = 1800  # A load arrives.
    memory_byte: float = 0.0007  # A byte comes from memory.
    stored_column: float = 9.9  # One or two warpgroups store a column of their tile, and a third adds its share.
    cluster: float = 780  # A cluster starts and ends.
    gathering: float = 6000  # The launch that adds up slices starts and ends.
    slice: float = 28  # That launch reads one more slice.
    sliced_output: float = 0.0015  # One output of one slice is written and read.


_COSTS = Costs()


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
    def width(self) -> int:
        """Counts the columns of one wgmma. float8 holds its sums beside the tile's, so a wide tile takes two."""
        in_one_pass = not self.x.is_float8 or self.columns <= _MOST_SUMS[self.warpgroups]
        return self.columns if in_one_pass else self.columns // 2

    @property
    def is_possible(self) -> bool:
        sums = (self.columns + self.width * self.x.is_float8) // 2
        granule = self.cluster_rows if self.w.terms_last else self.w.step
        return sums <= _MOST_SUMS[self.warpgroups] and self.width in _WIDTHS and self.columns % granule == 0

    @property
    def loaded_rows(self) -> int:
        """Rows past the end of x are not loaded at all where that is simple, since TMA's cost goes by rows."""
        is_simple = self.x.terms_last and self.cluster_columns == 1
        return min(self.rows, round_up(self.x.size, _SWIZZLED_ROWS)) if is_simple else self.rows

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
        return ceil_div(self.x.k, self.x.step)

    @property
    def slice_steps(self) -> int:
        return ceil_div(self.steps, self.slices)

    @property
    def stage_bytes(self) -> int:
        return (self.rows + self.columns) * ROW_BYTES

    @property
    def fixed_bytes(self) -> int:
        return self.warpgroups * _STAGING_BYTES + 16 * _MAX_STAGES

    @property
    def stages(self) -> int:
        return min((self.target.shared_bytes - self.fixed_bytes) // self.stage_bytes, _MAX_STAGES)


def candidates(x: Operand, w: Operand, target: Target) -> Iterator[Schedule]:
    for warpgroups, columns, cluster in itertools.product(_MOST_SUMS, _WIDTHS, _CLUSTERS):
        schedule = Schedule(x, w, target, warpgroups, columns, *cluster)
        if schedule.is_possible:
            yield schedule
            yield from _sliced(schedule)


def _sliced(s: Schedule) -> Iterator[Schedule]:
    """Yields slices that fill the GPU, or half of it, with one tile to a block and none of them empty."""
    most = min(s.resident // s.tiles, s.steps)
    for wanted in (most, most // 2):
        if wanted > 1:
            yield replace(s, slices=ceil_div(s.steps, ceil_div(s.steps, wanted)))


def estimated_cycles(s: Schedule) -> float:
    running, matrices = s.blocks * s.slices, max(s.x.matrices, s.w.matrices)
    fetched_rows = _row_cost(s.x) * s.loaded_rows / s.cluster_columns + _row_cost(s.w) * s.columns / s.cluster_rows
    read_rows = s.warpgroups * s.columns // s.width * (64 + s.width)
    # The tensor cores wait while a lone warpgroup adds up float8's partial sums, as if there were a second.
    turns = max(s.warpgroups, 2) if s.x.is_float8 else s.warpgroups
    step = _slowest(
        2 * turns * s.columns,  # The tensor cores take this long.
        read_rows + s.loaded_rows + s.columns,  # Shared memory moves a row in a cycle.
        _COSTS.l2_row * running * fetched_rows,
        _COSTS.latency / (s.stages - 1),
    )
    storing = _COSTS.stored_column * s.columns * max(s.warpgroups / 2, 1)
    tiles = ceil_div(s.tiles, s.blocks) * (s.slice_steps * step + storing)
    memory = _COSTS.memory_byte * (s.x.nbytes + s.w.nbytes)
    gathering = _COSTS.gathering + s.slices * (_COSTS.slice + _COSTS.sliced_output * matrices * s.x.size * s.w.size)
    return _slowest(tiles, memory) + _COSTS.cluster * (s.cluster > 1) + gathering * (s.slices > 1)


def _row_cost(operand: Operand) -> float:
    """Is 1 if each row that TMA loads is one line of the cache, and more for those that straddle two."""
    return 1 + _COSTS.straddling * (1 - math.gcd(operand.pitch, ROW_BYTES) / ROW_BYTES)


def _slowest(*times: float) -> float:
    """Is a little above the largest, since work that overlaps never does so perfectly."""
    return float(sum(time**4 for time in times) ** 0.25)
