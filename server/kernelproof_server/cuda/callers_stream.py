"""Queues one call on the caller's own stream, in memory from the caller's own allocator."""

from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver

from kernelproof._cuda_tensors import ALIGNMENT, CudaTensor
from kernelproof._dtypes import Array
from kernelproof._fill import Fill
from kernelproof._libraries import TensorLibrary
from kernelproof._tensors import Tensor, TensorSpec, spec_of

from . import transfer
from .fill import MADE_ON_HOST, plan_fill
from .loaded import LoadedProgram, bytes_spec, check
from .loader import Loader
from .program import round_up

_WORD = np.dtype(np.uint32)


class CallersStream:
    """The GPU must be the current one. What a call allocates beyond its outputs is freed with this object."""

    def __init__(self, gpu: int, library: TensorLibrary, loader: Loader) -> None:
        self._gpu, self._library, self._loader = gpu, library, loader
        self._stream = library.stream(gpu)
        self._other_streams: set[int] = set()
        self._temporaries: list[Any] = []

    def run(
        self, program: LoadedProgram, inputs: Sequence[Tensor | int | None], outputs: Sequence[TensorSpec]
    ) -> tuple[Any, ...]:
        placed = [tensor if isinstance(tensor, int) else self._place(tensor) for tensor in inputs]
        tensors, addresses = zip(*[self._library.empty(spec, self._gpu) for spec in outputs], strict=True)
        self._launch(program, placed, addresses)
        for stream in self._other_streams:  # Another library may write an input, or free it, as soon as we return.
            wait_for(self._stream, waiter=stream)
        return tuple(tensors)

    def _place(self, tensor: Tensor | None) -> int:
        """The address of the tensor's values, row-major and aligned."""
        if tensor is None:
            return 0
        if isinstance(tensor, CudaTensor):
            if tensor.stream is not None and tensor.stream != self._stream:
                wait_for(tensor.stream, waiter=self._stream)
                self._other_streams.add(tensor.stream)
            if tensor.is_dense and tensor.address % ALIGNMENT == 0:
                return tensor.address
            return self._made_by(self._loader.densifier(spec_of(tensor), tensor.strides), tensor, tensor.address)
        if isinstance(tensor, Fill):
            if tensor.dtype not in MADE_ON_HOST:
                return self._made_by(self._loader.load(plan_fill(tensor)), tensor)
            tensor = tensor.array()
        if tensor.size == 1:
            return self._number(tensor)
        address = self._allocate(tensor.nbytes)
        transfer.upload(tensor, address, self._stream)
        return address

    def _number(self, number: Array) -> int:
        """Unlike a copy from the host, a memset waits for nothing, and can be part of a CUDA graph."""
        words = np.frombuffer(number.tobytes().ljust(round_up(number.nbytes, _WORD.itemsize), b"\0"), _WORD)
        address = self._allocate(words.nbytes)
        for at, word in enumerate(words.tolist()):
            check(driver.cuMemsetD32Async(address + at * _WORD.itemsize, word, 1, self._stream))
        return address

    def _made_by(self, program: LoadedProgram, like: Tensor, *inputs: int) -> int:
        address = self._allocate(spec_of(like).nbytes)
        self._launch(program, inputs, (address,))
        return address

    def _launch(self, program: LoadedProgram, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        program.launch(self._stream, inputs, outputs, self._allocate(program.workspace_bytes))

    def _allocate(self, nbytes: int) -> int:
        if not nbytes:
            return 0
        memory, address = self._library.empty(bytes_spec(nbytes), self._gpu)
        self._temporaries.append(memory)
        return address


def wait_for(stream: int, waiter: int) -> None:
    """Makes later work on `waiter` wait for the work that is now queued on `stream`. The host does not wait."""
    event = cupy.cuda.Event(disable_timing=True)
    cupy.cuda.runtime.eventRecord(event.ptr, stream)
    cupy.cuda.runtime.streamWaitEvent(waiter, event.ptr)
