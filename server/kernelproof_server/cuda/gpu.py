"""One GPU: moves tensors to and from it, and runs planned launches on it through CuPy."""

import contextlib
import socket
import struct
import threading
import uuid
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver

from kernelproof._dtypes import Array
from kernelproof._errors import DeviceError, ResourceExhausted
from kernelproof._fill import Fill
from kernelproof._report import Device
from kernelproof._signature import Signature
from kernelproof._tensors import Tensor, TensorSpec, spec_of
from kernelproof._transport import Execution

from ..backend import Checkpoint, Sources, carry_on
from . import catalogue
from .compiler import cubin_path
from .fill import plan_fill
from .program import Argument, Buffer, Launch, Program, Record, Source, Target, TensorMap
from .tensor_map import encode_tensor_map

Memory = Any  # a one-dimensional cupy.ndarray of bytes
_CUDA_ERRORS = (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)
_OUT_OF_MEMORY = 2  # the same code in the runtime and in the driver
_POISON = 0xFF  # NaN in every float type, so that an element that a kernel skips cannot look right


class Gpu:
    def __init__(self, index: int) -> None:
        self.index = index
        self._modules: dict[Source, Any] = {}
        self._functions: dict[tuple[Source, str], Any] = {}
        self._loading = threading.Lock()
        self._idle_streams: list[Any] = []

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
            facts["major"] * 10 + facts["minor"], facts["multiProcessorCount"], facts["sharedMemPerBlockOptin"]
        )

    def run(
        self, signature: Signature[Any], inputs: Sources, checkpoint: Checkpoint = carry_on, kernel: str | None = None
    ) -> Execution:
        name, program = catalogue.plan(signature, self.target, kernel)
        with self.stream():
            bound = BoundProgram(
                self, program, signature.outputs, [None if x is None else self.place(x) for x in inputs]
            )
            checkpoint()
            start, end = cupy.cuda.Event(), cupy.cuda.Event(block=True)
            start.record()
            bound.launch()
            end.record()
            end.synchronize()
            checkpoint()
            outputs, seconds = bound.download(), cupy.cuda.get_elapsed_time(start, end) / 1000
        return Execution(outputs, self.device, f"{type(signature.op).__name__.lower()}_{name}", seconds)

    def place(self, tensor: Tensor) -> Memory:
        """Uploads an array, or makes a Fill where it is needed. Use within stream()."""
        if not isinstance(tensor, Fill):
            return upload(tensor)
        bound = BoundProgram(self, plan_fill(tensor), [spec_of(tensor)], [])
        bound.launch()
        return bound.outputs[0]

    @contextlib.contextmanager
    def stream(self) -> Iterator[None]:
        """Select this GPU and a stream that no other call is using, and turn CUDA's errors into ours."""
        try:
            with cupy.cuda.Device(self.index):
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
        except cupy.cuda.memory.OutOfMemoryError as error:
            raise ResourceExhausted(f"out of memory on cuda:{self.index}: {error}") from None
        except _CUDA_ERRORS as error:
            kind = ResourceExhausted if error.status == _OUT_OF_MEMORY else DeviceError
            raise kind(f"cuda:{self.index}: {error}") from None

    def is_broken(self) -> bool:
        """Whether an earlier error has killed the CUDA context. Only a new process recovers from that."""
        try:
            with self.stream():
                cupy.cuda.runtime.deviceSynchronize()
        except DeviceError:
            return True
        return False

    def function(self, launch: Launch) -> Any:
        key = launch.source, launch.entry
        if key not in self._functions:
            path = cubin_path(launch.source, self.target.arch)
            with self._loading:
                if launch.source not in self._modules:
                    self._modules[launch.source] = cupy.RawModule(path=str(path))
                function = self._modules[launch.source].get_function(launch.entry)
                function.max_dynamic_shared_size_bytes = self.target.shared_bytes - function.shared_size_bytes
                self._functions[key] = function
        return self._functions[key]

    @cached_property
    def _properties(self) -> dict[str, Any]:
        facts = dict(cupy.cuda.runtime.getDeviceProperties(self.index))
        # CuPy reads the UUID as a C string, which ends at its first zero byte.
        driver.cuInit(0)
        return facts | {"uuid": driver.cuDeviceGetUuid(driver.cuDeviceGet(self.index)[1])[1].bytes}


class BoundProgram:
    """A program with its memory and its kernels, ready to launch any number of times. Use within Gpu.stream()."""

    def __init__(
        self, gpu: Gpu, program: Program, outputs: Sequence[TensorSpec], inputs: Sequence[Memory | None]
    ) -> None:
        self._specs = outputs
        self.outputs = [_poisoned(spec.nbytes) for spec in outputs]
        scratch = [_poisoned(nbytes) for nbytes in program.scratch_bytes]
        self._memory = {"input": inputs, "output": self.outputs, "scratch": scratch}
        self._zeroed = [scratch[number] for number in program.zeroed]
        self._launches = [
            (gpu.function(launch), _dims(launch.grid), _dims(launch.block), self._bind(launch), launch.shared_bytes)
            for launch in program.launches
        ]

    def launch(self) -> None:
        for memory in self._zeroed:
            memory.data.memset_async(0, memory.nbytes)
        for function, grid, block, arguments, shared_bytes in self._launches:
            function(grid, block, arguments, shared_mem=shared_bytes)

    def download(self) -> tuple[Array, ...]:
        return tuple(download(memory, spec) for memory, spec in zip(self.outputs, self._specs, strict=True))

    def _bind(self, launch: Launch) -> tuple[Any, ...]:
        return tuple(self._value(argument) for argument in launch.arguments)

    def _value(self, argument: Argument) -> Any:
        if isinstance(argument, TensorMap):
            return encode_tensor_map(argument, self._address(argument.buffer))
        if isinstance(argument, Record):
            fields = [self._address(field) if isinstance(field, Buffer) else field for field in argument.fields]
            packed = struct.pack("".join("d" if isinstance(field, float) else "q" for field in fields), *fields)
            return np.frombuffer(packed, f"V{len(packed)}").copy()
        return np.uint64(self._address(argument)) if isinstance(argument, Buffer) else argument

    def _address(self, buffer: Buffer) -> int:
        memory = None if buffer.role == "null" else self._memory[buffer.role][buffer.number]
        return 0 if memory is None else int(memory.data.ptr) + buffer.offset


def upload(array: Array) -> Memory:
    memory = cupy.empty(array.nbytes, np.uint8)
    if array.size:
        host = np.ascontiguousarray(array)
        memory.data.copy_from_host_async(host.ctypes.data, host.nbytes)
        cupy.cuda.get_current_stream().synchronize()  # `host` may be a temporary
    return memory


def download(memory: Memory, spec: TensorSpec) -> Array:
    array = np.empty(spec.shape, spec.dtype)
    if array.size:
        memory.data.copy_to_host_async(array.ctypes.data, array.nbytes)
        cupy.cuda.get_current_stream().synchronize()
    return array


def _poisoned(nbytes: int) -> Memory:
    memory = cupy.empty(nbytes, np.uint8)
    memory.data.memset_async(_POISON, nbytes)
    return memory


def _dims(value: int | tuple[int, ...]) -> tuple[int, ...]:
    return (value,) if isinstance(value, int) else value
