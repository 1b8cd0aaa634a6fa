"""Lets code that was written for NumPy read chosen elements of a tensor on the GPU."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import takewhile
from typing import Any

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._cuda_tensors import CudaTensor
from kernelproof._dtypes import INT64, Array, DType
from kernelproof._fill import Fill
from kernelproof._tensors import Tensor, TensorSpec

from ..cuda.accelerator import Accelerator
from ..inputs import on_host
from ..numerics.everywhere import HEAD, Test
from .formulas import formula_of_test
from .launches import blocks_for, data_fields, from_corner, kernel_source, launch

_SMALL = 1 << 18  # bytes: one copy of it all costs no more than fetching a few elements


def view_of(gpu: Accelerator, tensor: Tensor, remake_fill: bool = False) -> "View":
    """Places a tensor on the GPU. With `remake_fill`, the host makes its own copy of a Fill, not trusting the GPU's."""
    from_host = isinstance(tensor, np.ndarray) or (remake_fill and isinstance(tensor, Fill))
    return View(gpu, gpu.place(tensor), partial(on_host, tensor) if from_host else None)


def hosts_of(views: Sequence["View | None"]) -> list[Array | None]:
    return [None if view is None else view.host for view in views]


@dataclass(frozen=True, eq=False)
class View:
    """Gives host arrays when indexed. Any key but slices, perhaps after index arrays, copies the tensor, once."""

    gpu: Accelerator
    tensor: CudaTensor
    from_host: Callable[[], Array] | None = None  # the same values, without a copy from the GPU

    @property
    def shape(self) -> Shape:
        return self.tensor.shape

    @property
    def strides(self) -> Shape:
        return tuple(stride * self.dtype.itemsize for stride in self.tensor.strides)

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def host(self) -> Array:
        return self.gpu.fetch(self.tensor, pinned=True) if self.from_host is None else self.from_host()

    @cached_property
    def head(self) -> Array:
        if self._read_on_host:
            return self.host.flat[:HEAD]
        count = min(self.size, HEAD)
        if self.tensor.is_dense:
            return self.gpu.fetch(replace(self.tensor, shape=(count,), strides=(1,)))
        return self[np.unravel_index(np.arange(count), self.shape)]

    def everywhere(self, holds: Test) -> bool:
        formula, dense = formula_of_test(holds), self.gpu.dense(self.tensor)
        failed = self.gpu.allocate(TensorSpec((), np.dtype(np.uint32)), 0)
        fields = (*data_fields(dense), self.size, failed.address, *formula.constants)
        launch(
            self.gpu,
            kernel_source("everywhere.cu", formula.text),
            "everywhere",
            blocks_for(self.gpu, self.size),
            fields,
        )
        return not self.gpu.fetch(failed)

    def transpose(self, order: Sequence[int]) -> "View":
        shape, strides = (tuple(values[axis] for axis in order) for values in (self.shape, self.tensor.strides))
        return self._derived(shape, strides, lambda host: host.transpose(order))

    def broadcast_to(self, shape: Shape) -> "View":
        if shape == self.shape:
            return self
        own = [0 if size == 1 else stride for size, stride in zip(self.shape, self.tensor.strides, strict=True)]
        strides = (*[0] * (len(shape) - self.ndim), *own)
        return self._derived(shape, strides, lambda host: np.broadcast_to(host, shape))

    def reshape(self, *shape: int) -> "View":
        """Only adds and drops axes of length 1."""
        steps = iter(stride for size, stride in zip(self.shape, self.tensor.strides, strict=True) if size != 1)
        strides = tuple(0 if size == 1 else next(steps) for size in shape)
        return self._derived(shape, strides, lambda host: host.reshape(shape))

    def sliced(self, box: Sequence[slice]) -> CudaTensor:
        runs = _runs(self.shape, box)
        strides = tuple(run.step * stride for run, stride in zip(runs, self.tensor.strides, strict=True))
        moved = from_corner(self.tensor, [run.start for run in runs])
        return replace(moved, shape=tuple(map(len, runs)), strides=strides)

    def __getitem__(self, key: Any) -> Array:
        index = key if isinstance(key, tuple) else (key,)
        chosen = list(takewhile(lambda part: isinstance(part, np.ndarray) and part.dtype.kind == "i", index))
        slices = index[len(chosen) :]
        if self._read_on_host or not all(isinstance(part, slice) for part in slices):
            return np.asarray(self.host[key])
        if not chosen:
            return self.gpu.fetch(self.sliced(slices))
        steps = self.tensor.strides
        first, *rest = sorted((part * step for part, step in zip(chosen, steps, strict=False)), key=np.size)
        offsets = np.asarray(sum(rest, first), INT64)  # the small parts are added first
        runs = _runs(self.shape[len(chosen) :], slices)
        if not offsets.size or not all(runs):
            return np.empty((*offsets.shape, *map(len, runs)), self.dtype)
        for run, step in zip(runs[:-1], steps[len(chosen) :], strict=False):
            offsets = np.add.outer(offsets, np.arange(run.start, run.stop, run.step) * step)
        if not runs:
            return self._gathered(offsets, 1, 0).reshape(offsets.shape)
        return self._gathered(offsets + runs[-1].start * steps[-1], len(runs[-1]), runs[-1].step * steps[-1])

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        return np.array(self.host, dtype, copy=copy)

    def __array_function__(self, function: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
        if function is np.broadcast_to:
            return self.broadcast_to(args[1])
        return function(*(value.host if isinstance(value, View) else value for value in args), **kwargs)

    def _gathered(self, starts: Array, length: int, step: int) -> Array:
        """Returns a run of elements from each of these offsets, along a further axis."""
        count, width = starts.size * length, self.dtype.itemsize
        memory, address = self.gpu.mapped(starts.nbytes + count * width)
        memory[: starts.nbytes].view(INT64)[:] = starts.ravel()
        fields = (self.tensor.address, address + starts.nbytes, address, starts.size, length, step, width)
        launch(self.gpu, kernel_source("gather.cu"), "gather", blocks_for(self.gpu, count), fields)
        self.gpu.wait()
        return memory[starts.nbytes :].view(self.dtype).reshape(*starts.shape, length).copy()

    @property
    def _read_on_host(self) -> bool:
        small = self.size * self.dtype.itemsize <= _SMALL
        return self.from_host is not None or small or "host" in vars(self)

    def _derived(self, shape: Shape, strides: Shape, same_change: Callable[[Array], Array]) -> "View":
        from_host = (lambda: same_change(self.host)) if self._read_on_host else None
        return View(self.gpu, replace(self.tensor, shape=shape, strides=strides), from_host)


def _runs(shape: Shape, slices: Sequence[slice]) -> list[range]:
    """Returns the positions that slices of the first axes take along every axis."""
    return [range(size)[slices[axis]] if axis < len(slices) else range(size) for axis, size in enumerate(shape)]
