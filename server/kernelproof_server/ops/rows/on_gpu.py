"""What the GPU references of Softmax and the norms share: a few statistics of each row, then the traced formula."""

import math
import operator
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from kernelproof._cuda_tensors import dense_strides
from kernelproof._dtypes import FLOAT64
from kernelproof._tensors import TensorSpec

from ...arrays.tiling import extent, split
from ...gpu_reference import reference
from ...gpu_reference.launches import from_corner
from ...gpu_reference.reference import Part
from ...gpu_reference.rows import StridedRows
from ...gpu_reference.sampled import SampledReference
from ...gpu_reference.views import View


class RowsOnGpu(SampledReference):
    """The operands of its estimator are the row's statistics, and then the inputs."""

    @property
    @abstractmethod
    def axis(self) -> int: ...

    @property
    @abstractmethod
    def statistics(self) -> int:
        """Returns how many figures each row has."""

    @abstractmethod
    def measure(self, rows: StridedRows, addresses: list[int]) -> None:
        """Launches the kernels that write the rows' statistics to those addresses."""

    def operands(self) -> list[View]:
        return [view for view in cast(list[View | None], self.rules.inputs) if view is not None]

    def supported(self) -> bool:
        return math.prod(self.rules.shape[self.axis + 1 :]) * self.statistics <= 2 * reference.PART

    def parts(self, wrong_indices: int) -> Iterator[Part]:
        gpu, x, shape, axis = self.gpu, self.input(0).tensor, self.rules.shape, self.axis
        outer, length, inner = shape[:axis], shape[axis], math.prod(shape[axis + 1 :])
        boxes = split(outer, max(2 * reference.PART // (self.statistics * inner), 1))
        most = math.prod(extent(boxes[0])) * inner
        memory = gpu.allocate(TensorSpec((self.statistics, most), FLOAT64))
        addresses = [from_corner(memory, [number]).address for number in range(self.statistics)]
        steps = dense_strides((*outer, *shape[axis + 1 :]))
        of_rows = replace(memory, shape=shape, strides=(*steps[:axis], 0, *steps[axis:]))
        for box in boxes:
            corner, sizes = [side.start for side in box], (*extent(box), *shape[axis:])
            self.measure(StridedRows.of(gpu, from_corner(x, corner), sizes, [axis]), addresses)
            earlier = sum(map(operator.mul, corner, steps))
            operands = tuple(replace(of_rows, address=address - earlier * FLOAT64.itemsize) for address in addresses)
            yield Part(earlier * length, earlier * length + math.prod(sizes), operands)
