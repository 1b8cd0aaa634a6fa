"""Plans Reduce. Reducing neighbouring axes is a global Pool, whose kernel therefore does the work."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from kernelproof._arguments import INT32_MAX
from kernelproof._dtypes import FLOAT64, FLOATS, INT64
from kernelproof._ops import Pool, Reduce
from kernelproof._ops.reduce import ADDING_KINDS, INDEX_KINDS
from kernelproof._signature import Signature, signature_of
from kernelproof._tensors import TensorSpec

from .pool.problem import THREADS
from .pool.whole import whole_image
from .program import Buffer, Launch, Planner, Program, Target, ceil_div, source, struct
from .teams import power_of_two_below

_POOL_KINDS = {"sum": "sum", "mean": "avg", "max": "max", "min": "min", "argmax": "max", "argmin": "min"}
_MOST_BLOCKS = 1 << 20


class Run(NamedTuple):
    """Neighbouring axes that are all reduced or all kept, taken as one."""

    reduced: bool
    size: int


def pooled(signature: Signature[Reduce], target: Target) -> Program | None:
    """Pools each run of reduced axes in turn, from the last. Only the final sums are rounded to 16 bits."""
    kind, runs, dtype = signature.op.kind, _runs(signature), signature.data_dtype
    stages = [position for position, run in enumerate(runs) if run.reduced][::-1]
    if not stages or (kind == "sum" and dtype not in FLOATS) or not all(0 < run.size <= INT32_MAX for run in runs):
        return None
    op = Pool(_POOL_KINDS[kind], None, return_indices=kind in INDEX_KINDS, layout="channels_last")
    program, x, sizes = Program(), Buffer("input"), [run.size for run in runs]
    for stage in stages:
        images = TensorSpec((math.prod(sizes[:stage]), sizes[stage], math.prod(sizes[stage + 1 :])), dtype)
        is_output = stage == stages[-1] and not op.return_indices
        if is_output or kind in ADDING_KINDS:
            dtype = signature.outputs[0].dtype if is_output else signature.compute_dtype
        pool = signature_of(op, [images], dtype)
        if (step := whole_image(pool, target)) is None:
            return None
        values = Buffer("output") if is_output else program.scratch(pool.outputs[0].nbytes)
        program.include(step, inputs=[x], outputs=[values, Buffer("output")])
        x, sizes[stage] = values, 1
    return program


def plain(signature: Signature[Reduce], target: Target) -> Program:
    kind, runs, outputs = signature.op.kind, _runs(signature), signature.outputs[0]
    strides = [math.prod(run.size for run in runs[position + 1 :]) for position in range(len(runs))]
    rank = max(ceil_div(len(runs), 2), 1)

    def axes(reduced: bool) -> list[int]:
        """The fields of an Axes struct."""
        own = [(run.size, stride) for run, stride in zip(runs, strides, strict=True) if run.reduced == reduced]
        sizes, steps = zip(*own[::-1], *[(1, 0)] * (rank - len(own)), strict=True)
        return [math.prod(sizes), *sizes, *steps]

    kernel = source(
        "reduce_plain.cu",
        None,
        IN=signature.data_dtype,
        OUT=outputs.dtype,
        KIND=_POOL_KINDS[kind].upper(),
        PARTIAL="Sum<Total>" if kind in ADDING_KINDS else "Winner<IN>" if kind in INDEX_KINDS else "Extreme<IN>",
        INDEX="i64",
        # One thread may add up millions of terms, so it does that in float64.
        TOTAL=FLOAT64 if signature.data_dtype in FLOATS else INT64,
        THREADS=THREADS,
        RANK=rank,
        PLACES=kind in INDEX_KINDS,
    )
    kept, terms = axes(False), axes(True)
    team = power_of_two_below(min(terms[0], THREADS))
    arguments = Buffer("input"), Buffer("output"), struct(np.int64, *kept), struct(np.int64, *terms), np.int32(team)
    blocks = min(ceil_div(outputs.size * team, THREADS), _MOST_BLOCKS)
    return Program([Launch(kernel, "reduce", blocks, THREADS, arguments)])


def _runs(signature: Signature[Reduce]) -> list[Run]:
    shape = signature.input(0).shape
    axes = signature.op._axes(shape)
    long = [Run(axis in axes, size) for axis, size in enumerate(shape) if size != 1]
    groups = itertools.groupby(long, lambda run: run.reduced)
    return [Run(reduced, math.prod(run.size for run in group)) for reduced, group in groups]


KERNELS: dict[str, Planner] = {"pooled": pooled, "plain": plain}
