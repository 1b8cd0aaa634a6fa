"""The kernels of Grad and ConvTranspose, in order of preference.

Each call is lowered to one of five problems. A name stands for that problem's kernel, if it has one of the name.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from kernelproof._ops import Conv, ConvTranspose, Pool, Reduce
from kernelproof._ops.grad import direction_of
from kernelproof._signature import Signature, signature_of

from .. import conv, reduce
from ..conv.lowered import LoweredConv
from ..program import Buffer, Planner, Program, Target
from . import phases, pool, transposed, weights, weights_depthwise, weights_tiled, weights_wgmma

Planners = Mapping[str, Callable[[Any, Target], Program | None]]

_TRANSPOSED: Planners = {"gather": transposed.plan_gather, "phases": phases.plan_phases, "plain": transposed.plan_plain}
_POOL: Planners = {"gather": pool.plan_gather, "plain": pool.plan_plain}
_WEIGHTS: Planners = {
    "depthwise": weights_depthwise.plan_depthwise,
    "wgmma": weights_wgmma.plan_wgmma,
    "mma": weights_tiled.plan_mma,
    "dmma": weights_tiled.plan_dmma,
    "fma": weights_tiled.plan_fma,
    "plain": weights.plan_plain,
}


class Lowered(NamedTuple):
    planners: Planners
    problem: Any
    slots: Sequence[int]  # of the call's inputs, in the order in which the problem's program reads them


def lower(signature: Signature[Any]) -> Lowered:
    op, geometry, (output,) = signature.op, signature.geometry, signature.outputs
    if isinstance(op, ConvTranspose):
        problem = transposed.Transposed.of(geometry, signature.inputs, output, op.precision, signature.tree)
        return Lowered(_TRANSPOSED, problem, range(len(signature.inputs)))
    if isinstance(op.op, Pool):
        return Lowered(_POOL, signature, range(len(signature.inputs)))
    if (direction := direction_of(op)) is None:
        dy = signature.input(0)
        channel = len(dy.shape) - 1 if geometry.channels_last else 1
        total = Reduce("sum", tuple(axis for axis in range(len(dy.shape)) if axis != channel))
        return Lowered(reduce.KERNELS, signature_of(total, [dy], output.dtype), [0])

    order = (direction.y, direction.w) if direction.computes == "x" else (direction.x, direction.w, direction.y)
    slots, precision = [slot for slot in order if slot is not None], op.op.precision
    if direction.computes == "w":
        return Lowered(
            _WEIGHTS, weights.WeightGradient.of(geometry, signature.input(slots[0]), output, precision), slots
        )
    inputs = (*map(signature.input, slots), None)
    if direction.computes == "x":
        return Lowered(_TRANSPOSED, transposed.Transposed.of(geometry, inputs, output, precision, None), slots)
    forward = LoweredConv(Conv(precision=precision), inputs, (output,), signature.data_dtype, given_geometry=geometry)
    return Lowered(conv.KERNELS, forward, slots)


def _plan(name: str, signature: Signature[Any], target: Target) -> Program | None:
    planners, problem, slots = lower(signature)
    if name not in planners or (step := planners[name](problem, target)) is None:
        return None
    program = Program()
    program.include(step, [Buffer("input", slot) for slot in slots], [Buffer("output")])
    return program


def _kernels(*tables: Iterable[str]) -> dict[str, Planner]:
    names = [name for table in tables for name in table if name != "plain"]
    return {name: partial(_plan, name) for name in (*names, "plain")}


CONV_TRANSPOSE_KERNELS = _kernels(_TRANSPOSED)
GRAD_KERNELS = _kernels(_TRANSPOSED, conv.KERNELS, _WEIGHTS, reduce.KERNELS, _POOL)
