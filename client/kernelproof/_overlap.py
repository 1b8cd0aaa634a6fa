"""Refuses an output that shares memory with an input, since the input is then no longer what the kernel was given."""

import sys
from collections.abc import Sequence
from itertools import chain
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ._arguments import Shape
from ._call import Actual, Call
from ._cuda_tensors import CudaTensor, as_cuda_tensor, is_cupy_array
from ._dtypes import Array
from ._errors import InvalidArgument
from ._quantized import parts
from ._signature import input_names
from ._tensors import Tensor

_MOST_WORK = 1 << 20  # the exact test can take exponential time, though slices and transposes need only a few steps


class _Memory(NamedTuple):
    on_host: bool
    cells: Array  # has the tensor's addresses, and must never be read


def refuse_overlap(call: Call, inputs: Sequence[object], actual: Actual, outputs: Sequence[object]) -> None:
    """`inputs` and `outputs` are the caller's own objects, of which `call.inputs` and `actual` may be copies."""
    written = list(filter(None, map(_memory, outputs, actual)))
    names = input_names(call.op, len(inputs))
    given, tensors = (chain.from_iterable(map(parts, names, each)) for each in (inputs, call.inputs))
    for (name, value), (_, tensor) in zip(given, tensors, strict=True):
        read = _memory(value, tensor)
        if read and name not in call.op._unread_inputs and any(_overlap(read, output) for output in written):
            raise InvalidArgument(
                f"actual: it shares memory with the input {name}, which the kernel may have overwritten; "
                f"copy {name} before the kernel runs, and pass that copy as the input"
            )


def shares_memory(one: object, other: object) -> bool:
    first, second = _memory(one, None), _memory(other, None)
    return bool(first and second and _overlap(first, second))


def _memory(value: Any, tensor: Tensor | None) -> _Memory | None:
    if isinstance(value, np.ndarray):
        return _Memory(True, value)
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        size = value.element_size()
        return _at(value.is_cpu, value.data_ptr(), tuple(value.shape), [step * size for step in value.stride()], size)
    if is_cupy_array(value):
        return _at(False, value.data.ptr, value.shape, value.strides, value.itemsize)
    if cuda := tensor if isinstance(tensor, CudaTensor) else as_cuda_tensor(value):
        size = cuda.dtype.itemsize
        return _at(False, cuda.address, cuda.shape, [step * size for step in cuda.strides], size)
    return _Memory(True, tensor) if isinstance(tensor, np.ndarray) else None


def _at(on_host: bool, address: int, shape: Shape, strides: Sequence[int], itemsize: int) -> _Memory | None:
    layout = {"version": 3, "data": (address, True), "shape": shape, "strides": (*strides,), "typestr": f"V{itemsize}"}
    return _Memory(on_host, np.asarray(SimpleNamespace(__array_interface__=layout))) if address else None


def _overlap(one: _Memory, other: _Memory) -> bool:
    try:
        return one.on_host == other.on_host and np.shares_memory(one.cells, other.cells, max_work=_MOST_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True  # a copy is always safe
