"""Defines what the GPU reference needs of an op: kernels that compute its expected values, a part at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

from kernelproof._cuda_tensors import CudaTensor
from kernelproof._dtypes import FLOAT64
from kernelproof._tensors import TensorSpec

from ..arrays.tiling import Index
from ..cuda.accelerator import Accelerator
from ..explain.rules import Rules
from ..families.expectation import Expectation
from ..numerics.arithmetic import Arithmetic
from ..numerics.interval import Interval
from .views import View

_PART = 1 << 22  # elements whose float64 sums are held at a time, unless one image has more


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

    def batches(self, buffers: int) -> Iterator[tuple[range, list[int], Part]]:
        """Yields runs of the output's first axis, the addresses for their results, and the part that reads those."""
        shape = self.rules.shape
        image = math.prod(shape[1:])
        step = min(max(_PART // image, 1), shape[0])
        memory = [self.gpu.allocate(TensorSpec((step, *shape[1:]), FLOAT64)) for _ in range(buffers)]
        for first in range(0, shape[0], step):
            images, behind = range(first, min(first + step, shape[0])), first * image * FLOAT64.itemsize
            operands = tuple(replace(tensor, address=tensor.address - behind) if first else tensor for tensor in memory)
            yield images, [tensor.address for tensor in memory], Part(first * image, images.stop * image, operands)
