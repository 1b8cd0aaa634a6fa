"""Lists mistakes in how an Elementwise kernel reads its inputs: without their strides, or broadcast wrongly."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Finding

from ...arrays.tiling import Index
from ...compare.findings import wrong
from ...compare.sample import Sample
from ...explain.failure import Failure, Hypothesis
from ...explain.rearranged import memory_order
from ...families.map import MapExpectation
from ...numerics.interval import Interval


def misread_inputs(failure: Failure, expectation: MapExpectation) -> Iterator[Hypothesis]:
    for slot, (name, tensor) in enumerate(zip(failure.signature.input_names, failure.rules.inputs, strict=True)):
        assert tensor is not None
        for mistake, read in _misreadings(tensor, expectation.shape):
            finding = wrong("layout", f"The output matches {name} {mistake}.", tensor=name)
            yield _with_input(finding, expectation, slot, read)


def _with_input(finding: Finding, expectation: MapExpectation, slot: int, read: Callable[[Index], Array]) -> Hypothesis:
    def predict(sample: Sample) -> Interval:
        inputs = [tensor[sample.index] for tensor in expectation.inputs]
        inputs[slot] = read(sample.index)
        return replace(expectation, inputs=tuple(inputs)).interval((np.arange(len(sample.actual)),))

    return Hypothesis(finding, predict, 4)


def _misreadings(tensor: Array, shape: tuple[int, ...]) -> Iterator[tuple[str, Callable[[Index], Array]]]:
    if (raw := memory_order(tensor)) is not None:
        yield "read as if it were contiguous, with its strides ignored", np.broadcast_to(raw, shape).__getitem__
    if not 1 < tensor.size < math.prod(shape):
        return
    yield (
        "read by flat offset, not broadcast",
        lambda index: tensor.flat[np.ravel_multi_index(index, shape) % tensor.size],
    )
    yield "read at its first element only", lambda index: tensor.flat[0 * index[0]]
    for axis in range(len(shape)):
        yield f"broadcast along axis {axis}", lambda index, axis=axis: tensor.flat[index[axis] % tensor.size]  # type: ignore[misc]
