"""Plans rescale.cu."""

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from kernelproof._arguments import Shape
from kernelproof._cuda_tensors import dense_strides
from kernelproof._dtypes import DType
from kernelproof._expression import Node
from kernelproof._quantized import MOST_LEVELS
from kernelproof._scaling import Parameter
from kernelproof._tensors import TensorSpec

from ..expression import expression_header
from ..operand import operand_fields
from ..program import Buffer, Launch, Record, ceil_div, source

_THREADS = 256
_RUN = 8
_MOST_STEPS = 2 * MOST_LEVELS
_USUAL_AXES = 5  # The kernel has room for at least this many, so that one compile serves nearly every shape.

Fields = list[Buffer | int | float]


class Lookup(NamedTuple):
    """A tensor that gives element i of a larger one its entry i // block, along each axis that has a stride."""

    buffer: Buffer
    dtype: DType
    strides: Shape
    block: Shape

    @classmethod
    def broadcast(cls, slot: int, spec: TensorSpec, rank: int) -> Self:
        grid = (1,) * (rank - len(spec.shape)) + spec.shape
        return cls(Buffer("input", slot), spec.dtype, _broadcast_strides(grid), (1,) * rank)

    @classmethod
    def of_parameter(cls, parameter: Parameter) -> Self:
        slot, dtype = parameter.slot, parameter.spec.dtype
        return cls(Buffer("input", slot), dtype, _broadcast_strides(parameter.grid), parameter.block)

    @property
    def axes(self) -> list[int]:
        """These are the axes along which it varies."""
        return [axis for axis, stride in enumerate(self.strides) if stride]

    @property
    def suits_runs(self) -> bool:
        return not self.strides[-1] or self.block[-1] == 1 or self.block[-1] % _RUN == 0

    def fields(self, shape: Shape, most_axes: int) -> Fields:
        stride_in_run = self.strides[-1] if shape and self.block[-1] == 1 else 0
        fields: Fields = [*operand_fields(self.buffer, self.dtype), stride_in_run, len(self.axes)]
        for axis in self.axes:
            fields += [math.prod(shape[axis + 1 :]), shape[axis], self.block[axis], self.strides[axis]]
        return fields + [0] * 4 * (most_axes - len(self.axes))


class Kind(enum.IntEnum):
    SUBTRACT = 0
    MULTIPLY = 1
    ADD = 2


class Step(NamedTuple):
    kind: Kind
    by: Lookup


class Held(NamedTuple):
    buffer: Buffer
    spec: TensorSpec


def rescale(
    origin: Held,
    to: Held,
    real: DType,
    steps: Sequence[Step],
    tree: Node | None = None,
    extras: Sequence[Lookup] = (),
    wraps: bool = False,
) -> Launch:
    """Applies the steps and then the epilogue, in `real`. The tensors have one shape, and must not be empty."""
    shape, lookups = origin.spec.shape, [*(step.by for step in steps), *extras]
    in_runs = shape and shape[-1] % _RUN == 0 and all(lookup.suits_runs for lookup in lookups)
    run, most_axes = _RUN if in_runs else 1, max(len(shape), _USUAL_AXES)
    header, numbers = ("", ()) if tree is None else expression_header(tree)
    fields: Fields = [origin.buffer, to.buffer, origin.spec.size, len(steps)]
    for step in steps:
        fields += [int(step.kind), *step.by.fields(shape, most_axes)]
    fields += [0] * (5 + 4 * most_axes) * (_MOST_STEPS - len(steps))
    for extra in extras:
        fields += extra.fields(shape, most_axes)
    code = source(
        "rescale.cu",
        None if tree is None else {"expression.cuh": header},
        IN=origin.spec.dtype,
        REAL=real,
        OUT=to.spec.dtype,
        WRAPS=wraps,
        RUN=run,
        MOST_STEPS=_MOST_STEPS,
        MOST_AXES=most_axes,
        EPILOGUE_INPUTS=0 if tree is None else 1 + len(extras),
        INTEGER_EXTRAS=True,
        SMALL_EXTRAS=True,
    )
    record = Record((*fields, *map(float, numbers)))
    return Launch(code, "rescale", ceil_div(origin.spec.size, _THREADS * run), _THREADS, (record,))


def _broadcast_strides(grid: Shape) -> Shape:
    return tuple(stride if size > 1 else 0 for size, stride in zip(grid, dense_strides(grid), strict=True))
