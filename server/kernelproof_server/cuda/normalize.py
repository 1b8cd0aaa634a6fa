"""Plans Softmax, LayerNorm and RMSNorm, which share their kernels."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from kernelproof._dtypes import FLOAT64, DType
from kernelproof._ops.norms import Norm
from kernelproof._ops.softmax import Softmax
from kernelproof._signature import Signature

from .program import NULL, Buffer, Launch, Planner, Program, Record, Source, Target, ceil_div, source
from .teams import power_of_two_above

THREADS = 128  # A block has this many, unless one team needs more.
WIDEST_TEAM = 1024
USUAL_PACKS = 4  # This many loads in flight hide the memory's latency, and leave registers for many threads.
MOST_PACKS = 8  # More would not fit in the 64 registers that each thread of the widest team has.
PIECE_TEAM = 256
LARGEST_CLUSTER = 8  # blocks; every GPU that has clusters can run this many
PLAIN_THREADS = 512
PLAIN_VALUES = 16  # A thread of the plain kernel gets at least this many values, if the row has them.
_PACK_BYTES = 16
_MOST_BLOCKS = 2**31 - 1


class Rows(NamedTuple):
    """x as a `number` of rows of `length` values, which lie `inner` apart."""

    signature: Signature[Any]
    formula: str
    axis: int
    eps: float = 0.0

    @property
    def length(self) -> int:
        return self.signature.input(0).shape[self.axis]

    @property
    def number(self) -> int:
        return self.signature.input(0).size // self.length

    @property
    def inner(self) -> int:
        return math.prod(self.signature.input(0).shape[self.axis :][1:])

    @property
    def lanes(self) -> int:
        return _PACK_BYTES // self.signature.data_dtype.itemsize

    def kernel(self, file: str, total: DType, **defines: int) -> Source:
        signature, specs = self.signature, self.signature.specs
        types = {name.upper(): specs[name].dtype if name in specs else "Absent" for name in ("weight", "bias")}
        types |= {"IN": signature.data_dtype, "OUT": signature.outputs[0].dtype, "REAL": signature.compute_dtype}
        return source(file, None, FORMULA=self.formula, TOTAL=total, **types, **defines)

    def in_registers(self, length: int, team: int, threads: int, in_pieces: bool, cluster: int = 1) -> Source:
        """The kernel whose teams hold `length` values each."""
        return self.kernel(
            "normalize_registers.cu",
            self.signature.compute_dtype,
            THREADS=threads,
            TEAM=team,
            SPACING=1,
            PACKS=max(ceil_div(length // self.lanes, team), 1),
            ALIGNED=self.length % self.lanes == 0,
            IN_PIECES=in_pieces,
            CLUSTER=cluster,
        )

    def problem(self, piece_length: int, stats: Buffer = NULL) -> Record:
        """The Problem struct of normalize.cuh."""
        specs = self.signature.specs
        inputs = [Buffer("input", slot) if name in specs else NULL for slot, name in enumerate(("x", "weight", "bias"))]
        sizes = self.number, self.length, self.inner, ceil_div(self.length, piece_length), piece_length
        return Record((*inputs, Buffer("output"), stats, *sizes, self.eps))


def registers(rows: Rows, target: Target) -> Program | None:
    packs = ceil_div(rows.length, rows.lanes)
    if rows.inner > 1 or packs > WIDEST_TEAM * MOST_PACKS:
        return None
    # Two threads load a whole 32-byte sector at a time.
    team = min(max(power_of_two_above(ceil_div(packs, USUAL_PACKS)), min(packs, 2)), WIDEST_TEAM)
    threads = max(team, THREADS)
    if (blocks := ceil_div(rows.number * team, threads)) > _MOST_BLOCKS:
        return None
    kernel = rows.in_registers(rows.length, team, threads, in_pieces=False)
    return Program([Launch(kernel, "normalize", blocks, threads, (rows.problem(rows.length),))])


def cluster(rows: Rows, target: Target) -> Program | None:
    """Longer rows, on Hopper: a cluster of blocks holds a row, so it is still read once."""
    packs = ceil_div(rows.length, rows.lanes)
    # Narrow blocks leave room for others on a multiprocessor, which load while these reduce.
    team = max(power_of_two_above(ceil_div(packs, LARGEST_CLUSTER * MOST_PACKS)), PIECE_TEAM)
    count = ceil_div(packs, team * MOST_PACKS)
    if target.capability != 90 or rows.inner > 1 or count == 1 or team >= WIDEST_TEAM:
        return None
    if (blocks := rows.number * count) > _MOST_BLOCKS:
        return None
    longest = ceil_div(packs, count) * rows.lanes
    kernel = rows.in_registers(longest, team, team, in_pieces=True, cluster=count)
    return Program([Launch(kernel, "normalize", blocks, team, (rows.problem(longest),))])


def pieces(rows: Rows, target: Target) -> Program | None:
    longest = PIECE_TEAM * USUAL_PACKS * rows.lanes
    count = ceil_div(rows.length, longest)
    if rows.inner > 1 or count == 1 or (blocks := rows.number * count) > _MOST_BLOCKS:
        return None
    program, kernel = Program(), rows.in_registers(longest, PIECE_TEAM, PIECE_TEAM, in_pieces=True)
    stats = program.scratch((blocks + rows.number) * 2 * rows.signature.compute_dtype.itemsize)
    problem = rows.problem(longest, stats)
    for entry, grid in ("measure_pieces", blocks), ("merge_pieces", rows.number), ("normalize_pieces", blocks):
        program.launches.append(Launch(kernel, entry, grid, PIECE_TEAM, (problem,)))
    return program


def plain(rows: Rows, target: Target) -> Program:
    # Neighbouring threads take neighbouring rows if those are adjacent in memory.
    spacing = min(power_of_two_above(rows.inner), 32)
    team = min(power_of_two_above(rows.length // PLAIN_VALUES), PLAIN_THREADS // spacing)
    # One thread may add up millions of values, so it does that in float64.
    kernel = rows.kernel("normalize_plain.cu", FLOAT64, THREADS=PLAIN_THREADS, TEAM=team, SPACING=spacing)
    blocks = ceil_div(rows.number * team, PLAIN_THREADS)
    return Program([Launch(kernel, "normalize", blocks, PLAIN_THREADS, (rows.problem(rows.length),))])


def _kernels(rows_of: Callable[[Signature[Any]], Rows]) -> dict[str, Planner]:
    def plan(
        planner: Callable[[Rows, Target], Program | None], signature: Signature[Any], target: Target
    ) -> Program | None:
        return planner(rows_of(signature), target)

    return {planner.__name__: partial(plan, planner) for planner in (registers, cluster, pieces, plain)}


def _softmax_rows(signature: Signature[Softmax]) -> Rows:
    return Rows(signature, "LOG_SOFTMAX" if signature.op.log else "SOFTMAX", signature.op.axis)


def _norm_rows(formula: str, signature: Signature[Norm]) -> Rows:
    return Rows(signature, formula, -1, signature.op.eps)


SOFTMAX_KERNELS = _kernels(_softmax_rows)
LAYER_NORM_KERNELS = _kernels(partial(_norm_rows, "LAYER_NORM"))
RMS_NORM_KERNELS = _kernels(partial(_norm_rows, "RMS_NORM"))
