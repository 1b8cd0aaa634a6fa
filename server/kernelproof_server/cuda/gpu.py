"""One GPU: moves tensors to and from it, and runs planned launches on it through CuPy."""

import contextlib
import socket
import uuid
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver

from kernelproof._cuda_tensors import ALIGNMENT, CudaTensor, dense_strides
from kernelproof._dtypes import Array
from kernelproof._errors import DeviceError, Error, ResourceExhausted
from kernelproof._fill import Fill
from kernelproof._libraries import Launcher, TensorLibrary
from kernelproof._report import Device
from kernelproof._signature import Signature
from kernelproof._tensors import Tensor, TensorSpec, spec_of

from ..backend import Checkpoint, Sources
from ..inputs import on_host
from . import transfer
from .accelerator import Accelerator, Computed
from .callers_stream import CallersStream, wait_for
from .fill import MADE_ON_HOST, plan_fill
from .loaded import LoadedProgram, bytes_spec, dims, set_bytes
from .loader import Loader
from .program import Launch, Program, Record, Target

_CUDA_ERRORS = (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError, cupy.cuda.memory.OutOfMemoryError)
_FAST_FLOAT64_MODELS = (b"H100", b"H200")  # the H800 and H20 share their capability, but not their float64 rate
_MOST_POOLED_BYTES = 128 << 20  # The driver is slow to allocate and to free, so this much is kept for the next call.
_OUT_OF_MEMORY = 2  # the same code in the runtime and in the driver
_POISON = 0xFF  # NaN in every float type, so that an element that a kernel skips cannot look right


class Gpu(Accelerator):
    def __init__(self, index: int) -> None:
        self.index = index
        self._idle_streams: list[Any] = []
        self._pooled_bytes = 0

    @cached_property
    def device(self) -> Device:
        version = cupy.cuda.runtime.driverGetVersion()
        return Device(
            kind="cuda",
            name=self._properties["name"].decode(),
            uuid=f"GPU-{uuid.UUID(bytes=bytes(self._properties['uuid'])[:16].ljust(16, bytes(1)))}",
            host=socket.gethostname(),
            driver=f"CUDA {version // 1000}.{version % 1000 // 10}",
        )

    @cached_property
    def target(self) -> Target:
        facts = self._properties
        return Target(
            capability=facts["major"] * 10 + facts["minor"],
            multiprocessors=facts["multiProcessorCount"],
            shared_bytes=facts["sharedMemPerBlockOptin"],
            fast_float64=any(model in facts["name"] for model in _FAST_FLOAT64_MODELS),
        )

    @cached_property
    def loader(self) -> Loader:
        return Loader(self.target)

    def compute(
        self,
        signature: Signature[Any],
        inputs: Sources,
        checkpoint: Checkpoint,
        kernel: str | None = None,
        poison: bool = True,
    ) -> Computed:
        name, program = self.loader.planned(signature, kernel)
        placed = [None if tensor is None else self.dense(self.place(tensor)) for tensor in inputs]
        bound = BoundProgram(self, program, signature.outputs, placed, poison)
        checkpoint()
        start, end = cupy.cuda.Event(), cupy.cuda.Event(block=True)
        start.record()
        bound.launch()
        end.record()
        end.synchronize()
        checkpoint()
        seconds = cupy.cuda.get_elapsed_time(start, end) / 1000
        return Computed(bound.outputs, f"{type(signature.op).__name__.lower()}_{name}", seconds)

    def launcher(self, signature: Signature[Any], library: TensorLibrary) -> Launcher:
        with self._selected():
            _, program = self.loader.planned(signature)

        def launch(inputs: Sequence[Tensor | int | None]) -> tuple[Any, ...]:
            try:  # This is _selected, spelled out since a generator would add a tenth to a small call.
                with cupy.cuda.Device(self.index):
                    cupy.cuda.runtime.setDevice(self.index)
                    return CallersStream(self.index, library, self.loader).run(program, inputs, signature.outputs)
            except _CUDA_ERRORS as error:
                raise self._as_ours(error) from None

        return launch

    def place(self, tensor: Tensor) -> CudaTensor:
        if isinstance(tensor, Fill) and tensor.dtype not in MADE_ON_HOST:
            return self._made_by(plan_fill(tensor), tensor)
        if isinstance(tensor, CudaTensor) and tensor.device == self.index:
            if tensor.stream is not None:
                wait_for(tensor.stream, waiter=_current_stream())
            return tensor
        placed = self.allocate(spec_of(tensor))
        transfer.upload(on_host(tensor), placed.address, _current_stream())
        return placed

    def dense(self, tensor: CudaTensor) -> CudaTensor:
        if tensor.is_dense and tensor.address % ALIGNMENT == 0:
            return tensor
        return self._made_by(self.loader.densifier(spec_of(tensor), tensor.strides), tensor, tensor)

    def allocate(self, spec: TensorSpec, byte: int | None = None) -> CudaTensor:
        memory = cupy.cuda.alloc(spec.nbytes)
        tensor = CudaTensor(self.index, memory.ptr, spec.shape, dense_strides(spec.shape), spec.dtype, memory)
        if byte is not None:
            set_bytes(tensor.address, spec.nbytes, byte, _current_stream())
        return tensor

    def launch(self, launch: Launch) -> None:
        arguments = tuple(value.packed() if isinstance(value, Record) else value for value in launch.arguments)
        self.loader.function(launch)(dims(launch.grid), dims(launch.block), arguments, shared_mem=launch.shared_bytes)

    def fetch(self, tensor: CudaTensor, pinned: bool = False) -> Array:
        array = self.pinned_array(spec_of(tensor)) if pinned else np.empty(tensor.shape, tensor.dtype)
        dense = tensor if tensor.is_dense else self.dense(tensor)
        transfer.download(dense.address, array, _current_stream())
        return array

    def mapped(self, nbytes: int) -> tuple[Array, int]:
        memory = cupy.cuda.alloc_pinned_memory(nbytes)
        return np.frombuffer(memory, np.uint8, nbytes), memory.ptr

    def wait(self) -> None:
        cupy.cuda.get_current_stream().synchronize()

    def pinned_array(self, spec: TensorSpec) -> Array:
        with cupy.cuda.Device(self.index):
            return transfer.pinned_array(spec)

    @contextlib.contextmanager
    def stream(self) -> Iterator[None]:
        with self._selected():
            try:
                # The last one used comes first: CuPy's pool keeps freed memory for the stream that had it.
                stream = self._idle_streams.pop()
            except IndexError:
                stream = cupy.cuda.Stream(non_blocking=True)
            try:
                with stream:
                    yield
            finally:
                self._idle_streams.append(stream)

    def aside(self) -> Any:
        return self._urgent_stream

    @cached_property
    def _urgent_stream(self) -> Any:
        return cupy.cuda.Stream(non_blocking=True, priority=-1)

    @contextlib.contextmanager
    def sparing_memory(self) -> Iterator[None]:
        pool = cupy.get_default_memory_pool()
        with self._selected():
            before = pool.total_bytes()
        try:
            yield
        finally:
            with self._selected():
                self._pooled_bytes += max(pool.total_bytes() - before, 0)
                if self._pooled_bytes > _MOST_POOLED_BYTES:
                    self._pooled_bytes = 0
                    # The caller's own blocks belong to other streams.
                    for stream in (*self._idle_streams, self._urgent_stream):
                        pool.free_all_blocks(stream)

    def is_broken(self) -> bool:
        """Whether an earlier error has killed the CUDA context. Only a new process recovers from that."""
        try:
            with self.stream():
                cupy.cuda.runtime.deviceSynchronize()
        except DeviceError:
            return True
        return False

    @contextlib.contextmanager
    def _selected(self) -> Iterator[None]:
        try:
            with cupy.cuda.Device(self.index):
                cupy.cuda.runtime.setDevice(self.index)  # A new thread has no context for the driver until then.
                yield
        except _CUDA_ERRORS as error:
            raise self._as_ours(error) from None

    def _as_ours(self, error: Any) -> Error:
        if isinstance(error, cupy.cuda.memory.OutOfMemoryError):
            return ResourceExhausted(f"out of memory on cuda:{self.index}: {error}")
        return (ResourceExhausted if error.status == _OUT_OF_MEMORY else DeviceError)(f"cuda:{self.index}: {error}")

    def _made_by(self, program: Program | LoadedProgram, like: Tensor, *inputs: CudaTensor) -> CudaTensor:
        bound = BoundProgram(self, program, [spec_of(like)], inputs, poison=False)
        bound.launch()
        return bound.outputs[0]

    @cached_property
    def _properties(self) -> dict[str, Any]:
        facts = dict(cupy.cuda.runtime.getDeviceProperties(self.index))
        # CuPy reads the UUID as a C string, which ends at its first zero byte.
        driver.cuInit(0)
        return facts | {"uuid": driver.cuDeviceGetUuid(driver.cuDeviceGet(self.index)[1])[1].bytes}


class BoundProgram:
    """A program with memory of its own, ready to launch any number of times. Use within Gpu.stream()."""

    def __init__(
        self,
        gpu: Gpu,
        program: Program | LoadedProgram,
        outputs: Sequence[TensorSpec],
        inputs: Sequence[CudaTensor | None],
        poison: bool = True,
    ) -> None:
        byte = _POISON if poison else None
        self._program = gpu.loader.load(program) if isinstance(program, Program) else program
        self._inputs, self._workspace = inputs, gpu.allocate(bytes_spec(self._program.workspace_bytes), byte)
        self.outputs = tuple(gpu.allocate(spec, byte) for spec in outputs)

    def launch(self) -> None:
        inputs = [0 if tensor is None else tensor.address for tensor in self._inputs]
        outputs = [tensor.address for tensor in self.outputs]
        self._program.launch(_current_stream(), inputs, outputs, self._workspace.address)


def _current_stream() -> int:
    return int(cupy.cuda.get_current_stream().ptr)
