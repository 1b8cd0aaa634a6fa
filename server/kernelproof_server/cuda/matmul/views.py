"""Views of a Matmul's inputs as batches of matrices, and the copies that make such a view contiguous."""

import math
from typing import NamedTuple, Self

from kernelproof._arguments import Shape
from kernelproof._cuda_tensors import dense_strides
from kernelproof._dtypes import DType
from kernelproof._ops import Matmul
from kernelproof._signature import Signature
from kernelproof._tensors import TensorSpec

from ..densify import strided_copy
from ..program import Buffer, Program


class View(NamedTuple):
    buffer: Buffer
    dtype: DType
    shape: Shape
    strides: Shape

    @classmethod
    def dense(cls, buffer: Buffer, dtype: DType, shape: Shape) -> Self:
        return cls(buffer, dtype, shape, dense_strides(shape))

    @classmethod
    def of_input(cls, signature: Signature[Matmul], slot: int, shape: Shape) -> Self:
        """`shape` is the input's own, with axes of size 1 added."""
        return cls.dense(Buffer("input", slot), signature.input(slot).dtype, shape)

    @property
    def is_one_matrix(self) -> bool:
        return math.prod(self.shape[:-2]) == 1

    @property
    def is_contiguous(self) -> bool:
        axes = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in axes)

    def transposed(self) -> Self:
        return self._replace(shape=_last_two_swapped(self.shape), strides=_last_two_swapped(self.strides))

    def repeated(self, leading: Shape) -> Self:
        """Broadcasts the first axes to these sizes."""
        strides = tuple(0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=leading + self.shape[len(leading) :], strides=strides)

    def contiguous(self, program: Program) -> Buffer:
        """Returns the input's own buffer if it can, and else adds a copy to `program`."""
        spec = TensorSpec(self.shape, self.dtype)
        if self.is_contiguous or not spec.size:
            return self.buffer
        copy = program.scratch(spec.nbytes)
        program.launches.append(strided_copy(self.buffer, copy, spec, self.strides))
        return copy


def operands(signature: Signature[Matmul]) -> tuple[View, View]:
    """Returns x as (*batch, m, k) and w as (*batch, n, k). An operand that is shared keeps batch axes of size 1."""
    rank = len(signature.op._sizes_of(signature.specs).batch) + 2

    def view(slot: int, terms_last: bool) -> View:
        shape = signature.input(slot).shape
        stored = View.of_input(signature, slot, (1,) * (rank - len(shape)) + shape)
        return stored if terms_last or len(shape) == 1 else stored.transposed()

    return view(0, not signature.op.transpose_x), view(1, signature.op.transpose_w)


def _last_two_swapped(values: Shape) -> Shape:
    return (*values[:-2], values[-1], values[-2])
