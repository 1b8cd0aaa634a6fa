"""Defines what the GPU reference needs of an op: kernels that compute its expected values, a part at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, cast

from kernelproof._arguments import Shape
from kernelproof._cuda_tensors import CudaTensor, dense_strides
from kernelproof._dtypes import FLOAT64
from kernelproof._tensors import TensorSpec

from ..arrays.tiling import Box, Index, extent, split
from ..cuda.accelerator import Accelerator
from ..explain.rules import Rules
from ..families.expectation import Expectation
from ..numerics.arithmetic import Arithmetic
from ..numerics.interval import Interval
from .views import View

PART = 1 << 22  # The float64 results of this many elements are held at a time, which fills a GPU with work.


class Part(NamedTuple):
    """Covers the output's elements from `first` to `stop`. The operands are indexed like the whole output."""

    first: int
    stop: int
    operands: tuple[CudaTensor, ...] = ()


@dataclass(frozen=True, eq=False)
class GpuReference(ABC):
    gpu: Accelerator
    rules: Rules  # whose inputs are views of tensors on the GPU
    indices: View | None  # the kernel's, if it gave any

    @abstractmethod
    def parts(self, wrong_indices: int) -> Iterator[Part]:
        """Launches the op's kernels. They set the word at the address `wrong_indices` if the indices are wrong.

        A selection's part has one operand, its values. A sum's has its total, its norm, and its divisor if it has one.
        """

    def operands(self) -> list[View]:
        """Returns the inputs that the formula reads, ready to be broadcast: a bias, and an expression's inputs."""
        return []

    def supported(self) -> bool:
        return True

    def expect(self, arithmetic: Arithmetic) -> Expectation:
        """Returns an expectation that reads only chosen elements of the tensors."""
        return self.rules.expect(arithmetic)

    def recomputed(self, expectation: Expectation, index: Index) -> Interval:
        """Works out chosen elements on the CPU, to check the GPU's."""
        return expectation.interval(index)

    def input(self, slot: int) -> View:
        return cast(View, self.rules.input(slot))

    def pieces(
        self, buffers: int, shape: Shape | None = None, boxes: list[Box] | None = None
    ) -> Iterator[tuple[Box, list[int], Part]]:
        """Yields boxes of the output, the addresses for their row-major results, and the part that reads those.

        `shape` may divide the output's axes further. Each box must be one run of its elements, the largest first.
        """
        shape = shape or self.rules.shape
        boxes, strides = boxes or split(shape, PART), dense_strides(self.rules.shape)
        memory = self.gpu.allocate(TensorSpec((buffers, most := math.prod(extent(boxes[0]))), FLOAT64))
        addresses = [memory.address + buffer * most * FLOAT64.itemsize for buffer in range(buffers)]
        for box in boxes:
            first = sum(side.start * stride for side, stride in zip(box, dense_strides(shape), strict=True))
            operands = tuple(
                CudaTensor(
                    memory.device, address - first * FLOAT64.itemsize, self.rules.shape, strides, FLOAT64, memory
                )
                for address in addresses
            )
            yield box, addresses, Part(first, first + math.prod(extent(box)), operands)
