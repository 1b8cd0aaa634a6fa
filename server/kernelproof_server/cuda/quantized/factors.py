"""Finds the scale that all the terms of a sum share, which can multiply the sum in place of its terms."""

from typing import Any, NamedTuple

from kernelproof._dtypes import FLOATS
from kernelproof._ops import Matmul
from kernelproof._scaling import Scaling
from kernelproof._signature import Signature

from .rescale import Lookup


class Factored(NamedTuple):
    """An operand is its data under `levels`, times `factor`."""

    levels: tuple[Scaling, ...]
    factor: Lookup | None = None  # Its axes are the output's.


def factored(signature: Signature[Any], slot: int) -> Factored:
    levels = signature.levels(slot)
    if not levels or (scale := levels[-1].scale) is None or scale.spec.dtype not in FLOATS or not scale.spec.size:
        return Factored(levels)
    own, places, rank = Lookup.of_parameter(scale), _output_axes(signature, slot), len(signature.outputs[0].shape)
    if not places.keys() >= set(own.axes):
        return Factored(levels)
    strides, block = [0] * rank, [1] * rank
    for axis in own.axes:
        strides[places[axis]], block[places[axis]] = own.strides[axis], own.block[axis]
    factor = own._replace(strides=tuple(strides), block=tuple(block))
    return Factored((*levels[:-1], levels[-1]._replace(scale=None)), factor)


def channel_axis(signature: Signature[Any]) -> int:
    """This is the axis of a Conv's output that has the filters."""
    return len(signature.outputs[0].shape) - 1 if signature.geometry.channels_last else 1


def _output_axes(signature: Signature[Any], slot: int) -> dict[int, int]:
    """Maps each axis of an operand that is not summed over to the same axis of the output."""
    op, rank = signature.op, len(signature.input(slot).shape)
    if not isinstance(op, Matmul):
        return {0: channel_axis(signature) if slot else 0}
    if rank == 1:
        return {}
    sizes = op._sizes_of(signature.specs)
    batch = {axis: axis + len(sizes.batch) - (rank - 2) for axis in range(rank - 2)}
    terms_last = op.transpose_w if slot else not op.transpose_x
    return batch | {rank - 1 - terms_last: len(sizes.batch) + slot * sizes.has_rows}
