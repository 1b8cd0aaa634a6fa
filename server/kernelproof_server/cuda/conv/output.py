"""The host side of conv_output.cuh."""

import math

import numpy as np

from kernelproof._dtypes import PROMOTED, DType
from kernelproof._ops import Conv
from kernelproof._signature import Signature

from ..expression import expression_header
from ..operand import NO_OPERAND, operand_fields
from ..program import Buffer, Record, Source, divisor, source
from .lowered import Placement, phase_count, placements_of
from .shapes import strides_of

_FIRST_EXTRA = 3
_Y = Buffer("output")


def conv_source(
    file: str, signature: Signature[Conv], store_run: int = 1, slices: int = 1, **defines: int | str | DType
) -> Source:
    tree, channels_last = signature.tree, signature.geometry.channels_last
    return source(
        file,
        None if tree is None else {"expression.cuh": expression_header(tree)[0]},
        IN=signature.data_dtype,
        OUT=signature.outputs[0].dtype,
        CHANNELS_LAST=channels_last,
        EPILOGUE_INPUTS=0 if tree is None else 1 + len(signature.inputs) - _FIRST_EXTRA,
        INTEGER_EXTRAS=any(spec and spec.dtype in PROMOTED for spec in signature.inputs[2:]),
        STORE_RUN=store_run,
        SLICED=slices > 1,
        PHASED=bool(placements_of(signature)),
        SEVERAL_PHASES=phase_count(signature) > 1,
        **defines,
    )


def output_record(signature: Signature[Conv], y: Buffer = _Y) -> Record:
    geometry, rank = signature.geometry, len(signature.outputs[0].shape)
    plane = math.prod(axis.outputs for axis in geometry.axes)
    fields: list[Buffer | int | float] = [y, signature.outputs[0].size, geometry.out_channels, plane]
    fields += _operand(signature, 2)
    if placements_of(signature):
        fields += _phases(signature)
    for index in range(_FIRST_EXTRA, len(signature.inputs)):
        shape = signature.input(index).shape
        fields += [*_operand(signature, index), *strides_of((1,) * (rank - len(shape)) + shape, geometry.channels_last)]
    if signature.tree is not None:
        fields += map(float, expression_header(signature.tree)[1])
    return Record(tuple(fields))


def pixel_grid(batch: int, outputs: tuple[int, ...], spare: int = 0) -> tuple[int, ...]:
    depth, height, width = (1, 1, *outputs)[-3:]
    return (batch * depth * height, spare, *divisor(depth), *divisor(height), *divisor(width + spare))


def longest_store_run(signature: Signature[Conv], spare: int = 0, channels: int | None = None) -> int:
    """How many outputs one store may cover, for tiles within runs of `channels` (by default, one group's)."""
    geometry = signature.geometry
    if placements_of(signature) and not geometry.channels_last:
        return 1
    if phase_count(signature) > 1:
        channels = geometry.out_channels // geometry.groups // phase_count(signature)
    if geometry.channels_last:
        width = 8 if signature.outputs[0].dtype.itemsize == 2 else 4
        return math.gcd(channels or geometry.out_channels // geometry.groups, width)
    outputs = [axis.outputs for axis in geometry.axes]
    crosses_rows = spare == 0 and len(signature.inputs) == _FIRST_EXTRA  # extras are indexed within a row
    return math.gcd(4, spare, math.prod(outputs) if crosses_rows else outputs[-1])


def output_tile_bytes(signature: Signature[Conv], pixels: int, channels: int) -> int:
    sums = pixels * (channels + 4) if signature.geometry.channels_last else (pixels + 8) * channels
    return sums * signature.compute_dtype.itemsize


def _phases(signature: Signature[Conv]) -> list[int]:
    """The 32-bit fields of a Phases struct, two to each field of a Record."""
    geometry, placements = signature.geometry, (Placement(), Placement(), *placements_of(signature))[-3:]
    channels = geometry.out_channels // phase_count(signature)
    fields = [field for phases, *rest in placements for field in (*divisor(phases), *rest)]
    fields += [*divisor(channels // geometry.groups), channels, math.prod(placement.size for placement in placements)]
    return [int(pair) for pair in np.array(fields, np.int32).view(np.int64)]


def _operand(signature: Signature[Conv], index: int) -> tuple[Buffer, int]:
    spec = signature.inputs[index]
    return NO_OPERAND if spec is None else operand_fields(Buffer("input", index), spec.dtype)
