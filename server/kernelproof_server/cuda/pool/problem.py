"""A Pool problem in the one form that all its kernels take."""

from math import prod
from typing import NamedTuple

from kernelproof._dtypes import DType
from kernelproof._ops import Pool
from kernelproof._ops.pool import SELECTING_KINDS
from kernelproof._ops.window import Axis
from kernelproof._signature import Signature

from ..program import NULL, Buffer, Source, source
from ..teams import power_of_two_above

THREADS = 256
LARGE_WINDOW = 64  # taps; enough to share among several threads
POINT = Axis(size=1, taps=1, stride=1, dilation=1, before=0, after=0)


class Images(NamedTuple):
    """Channels-last images in three dimensions. A channels-first tensor is many images of one channel."""

    number: int
    channels: int
    depth: Axis
    height: Axis
    width: Axis

    @property
    def axes(self) -> tuple[Axis, Axis, Axis]:
        return self.depth, self.height, self.width

    @property
    def cells(self) -> int:
        return prod(axis.size for axis in self.axes)

    @property
    def taps(self) -> int:
        return prod(axis.taps for axis in self.axes)


def images_of(signature: Signature[Pool]) -> Images:
    geometry = signature.geometry
    axes = (POINT, POINT, *geometry.axes)[-3:]
    if geometry.channels_last:
        return Images(geometry.batch, geometry.channels, *axes)
    return Images(geometry.batch * geometry.channels, 1, *axes)


def counted_cells(op: Pool, axis: Axis) -> tuple[int, int]:
    """The range of cells that an average divides by."""
    return (-axis.before, axis.size + axis.after) if op.count_include_pad else (0, axis.size)


def axis_fields(op: Pool, images: Images) -> list[int]:
    """The three Axis structs of pool.cuh."""
    fields: list[int] = []
    for axis in images.axes:
        counted = counted_cells(op, axis)
        fields += (axis.size, axis.outputs, axis.taps, axis.stride, axis.dilation, axis.before, *counted)
    return fields


def widest_team(packs: int) -> int:
    """Leaves a block enough teams to read adjacent packs of channels together."""
    return THREADS // min(power_of_two_above(packs), 8)


def tensors(op: Pool) -> tuple[Buffer, Buffer, Buffer]:
    return Buffer("input"), Buffer("output"), Buffer("output", 1) if op.return_indices else NULL


def pool_source(file: str, signature: Signature[Pool], index: str, total: DType, **defines: int | str) -> Source:
    op = signature.op
    return source(
        file,
        None,
        IN=signature.data_dtype,
        OUT=signature.outputs[0].dtype,
        KIND=op.kind.upper(),
        PARTIAL="Winner<IN>" if op.return_indices else "Extreme<IN>" if op.kind in SELECTING_KINDS else "Sum<Total>",
        INDEX=index,
        TOTAL=total,
        **defines,
    )
