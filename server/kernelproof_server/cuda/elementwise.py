"""Plans an Elementwise expression as one fused kernel."""

from math import prod
from typing import NamedTuple

import numpy as np

from kernelproof._arguments import MAX_RANK
from kernelproof._expression import ELEMENTWISE_NAMES, walk
from kernelproof._ops import Elementwise
from kernelproof._signature import Signature

from .expression import expression_header
from .program import (
    C_TYPES,
    NULL,
    Argument,
    Buffer,
    Launch,
    Planner,
    Program,
    Source,
    Target,
    ceil_div,
    divisor,
    source,
    struct,
)

THREADS = 128
PACK_BYTES = 16
BYTES_IN_FLIGHT = 32  # that a thread asks for before it waits
MAX_PACKED_NODES = 64  # a packed kernel holds many copies of the expression, and each takes time to compile


class Dimension(NamedTuple):
    size: int
    strides: tuple[int, ...]  # of each input, in elements; 0 where it is broadcast


def packed(signature: Signature[Elementwise], target: Target) -> Program | None:
    size, dimensions = signature.outputs[0].size, _dimensions(signature)
    inputs = [signature.input(index) for index in range(len(signature.inputs))]
    broadcasts = any(spec.size != size for spec in inputs)
    assert signature.tree is not None
    if (broadcasts and size >= 2**31) or sum(1 for _ in walk(signature.tree)) > MAX_PACKED_NODES:
        return None

    row = dimensions[0]
    streamed = [spec.dtype.itemsize for spec in inputs if spec.size == size]
    lanes = PACK_BYTES // max([signature.outputs[0].dtype.itemsize, *streamed])
    packs = min(ceil_div(BYTES_IN_FLIGHT, lanes * sum(streamed) or PACK_BYTES), 32 // lanes)
    aligned = len(dimensions) == 1 or row.size % lanes == 0
    operands = [
        f"Whole<{C_TYPES[spec.dtype.name]}>" if spec.size == size else f"Broadcast<{C_TYPES[spec.dtype.name]}, {step}>"
        for spec, step in zip(inputs, row.strides, strict=True)
    ]
    kernel, arguments = _kernel(
        "elementwise_packed.cu",
        signature,
        OPERANDS=", ".join(operands),
        RANK=len(dimensions),
        ROWS="ALIGNED" if aligned else "LONG" if row.size > lanes else "SHORT",
        LANES=lanes,
        PACKS=packs,
        THREADS=THREADS,
    )
    sizes = [field for dimension in dimensions for field in divisor(dimension.size if broadcasts else 1)]
    layout = struct(np.int32, *sizes, *_strides_by_input(dimensions))
    full_blocks, rest = divmod(size, THREADS * packs * lanes)
    arguments += (layout, np.uint32(full_blocks), np.int64(size))
    return Program([Launch(kernel, "elementwise", full_blocks + ceil_div(rest, THREADS), THREADS, arguments)])


def plain(signature: Signature[Elementwise], target: Target) -> Program:
    size, dimensions = signature.outputs[0].size, _dimensions(signature)
    types = ", ".join(C_TYPES[signature.input(index).dtype.name] for index in range(len(signature.inputs)))
    kernel, arguments = _kernel("elementwise_plain.cu", signature, TYPES=types, MAX_RANK=MAX_RANK)
    padded = dimensions + [Dimension(1, (0,) * len(signature.inputs))] * (MAX_RANK - len(dimensions))
    layout = struct(np.int64, len(dimensions), *(dimension.size for dimension in padded), *_strides_by_input(padded))
    blocks = min(ceil_div(size, THREADS), 2**30)
    return Program([Launch(kernel, "elementwise", blocks, THREADS, (*arguments, layout, np.int64(size)))])


def _dimensions(signature: Signature[Elementwise]) -> list[Dimension]:
    """The output's dimensions, fastest first. Neighbours in which the same inputs are broadcast become one."""
    shapes = [signature.input(index).shape[::-1] + (1,) * MAX_RANK for index in range(len(signature.inputs))]
    dimensions: list[Dimension] = []
    for axis, size in enumerate(signature.outputs[0].shape[::-1]):
        if size == 1:
            continue
        strides = tuple(0 if shape[axis] == 1 else prod(shape[:axis]) for shape in shapes)
        if dimensions and strides == tuple(stride * dimensions[-1].size for stride in dimensions[-1].strides):
            dimensions[-1] = dimensions[-1]._replace(size=dimensions[-1].size * size)
        else:
            dimensions.append(Dimension(size, strides))
    return dimensions or [Dimension(1, (0,) * len(shapes))]


def _strides_by_input(dimensions: list[Dimension]) -> list[int]:
    return [
        stride for strides in zip(*(dimension.strides for dimension in dimensions), strict=True) for stride in strides
    ]


def _kernel(file: str, signature: Signature[Elementwise], **defines: int | str) -> tuple[Source, tuple[Argument, ...]]:
    """The source, and the arguments that both kernels start with."""
    assert signature.tree is not None
    header, numbers = expression_header(signature.tree)
    count = len(signature.inputs)
    types = {"REAL": signature.compute_dtype, "OUT": signature.outputs[0].dtype}
    kernel = source(file, {"expression.cuh": header}, INPUT_COUNT=count, **types, **defines)
    inputs = [Buffer("input", index) if index < count else NULL for index in range(len(ELEMENTWISE_NAMES))]
    with np.errstate(over="ignore"):  # a number beyond float32 is an infinity
        return kernel, (Buffer("output"), *inputs, struct(signature.compute_dtype, *numbers))


KERNELS: dict[str, Planner] = {"packed": packed, "plain": plain}
