"""A program whose kernels are on a GPU, and whose arguments lack nothing but addresses.

CuPy converts each argument at every launch, which takes longer than a small kernel. So they are packed once, and the
driver is called directly.
"""

import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np
from cuda.bindings import driver

from kernelproof._cuda_tensors import ALIGNMENT
from kernelproof._tensors import TensorSpec

from .program import Argument, Buffer, Launch, Program, Record, TensorMap, round_up
from .tensor_map import TENSOR_MAP_BYTES, encode_tensor_map

_BYTE = np.dtype(np.uint8)
_ROLES = ("input", "output", "scratch")
_WORD_BYTES = 8  # This is the size of a pointer, and of every field of a Record.
# An allocator hands out the same few addresses again and again, and encoding a TensorMap takes longer than a launch.
_TENSOR_MAPS_KEPT = 256

Addresses = tuple[Sequence[int], ...]  # These are in the order of _ROLES. An absent input's address is 0.


class _Slot(NamedTuple):
    """A place in the arguments that depends on a Buffer's address."""

    word: int
    role: int
    number: int
    offset: int
    encode: Callable[[int], memoryview] | None = None  # A TensorMap has this.


class LoadedProgram:
    """Thread-safe. Its GPU must be the current one when it is made and when it is launched."""

    def __init__(self, program: Program, function_of: Callable[[Launch], Any]) -> None:
        sizes = (round_up(nbytes, ALIGNMENT) for nbytes in program.scratch_bytes)
        *self._scratch_offsets, self.workspace_bytes = itertools.accumulate(sizes, initial=0)
        self._zeroed = [(self._scratch_offsets[number], program.scratch_bytes[number]) for number in program.zeroed]
        self._launches = [_LoadedLaunch(launch, function_of(launch)) for launch in program.launches]
        self._writing_arguments = threading.Lock()

    def launch(self, stream: int, inputs: Sequence[int], outputs: Sequence[int], workspace: int) -> None:
        """The workspace holds all the scratch."""
        addresses = inputs, outputs, [workspace + offset for offset in self._scratch_offsets]
        for offset, nbytes in self._zeroed:
            set_bytes(workspace + offset, nbytes, 0, stream)
        with self._writing_arguments:
            for launch in self._launches:
                launch(stream, addresses)


class _LoadedLaunch:
    def __init__(self, launch: Launch, function: Any) -> None:
        grid, block = ((*dims(size), 1, 1)[:3] for size in (launch.grid, launch.block))
        self._shape = (driver.CUfunction(function.kernel.ptr), *grid, *block, launch.shared_bytes)
        blanks = [_blank(argument) for argument in launch.arguments]
        *starts, _ = itertools.accumulate((len(blank) // _WORD_BYTES for blank in blanks), initial=0)
        words = np.frombuffer(bytearray().join(blanks), np.uint64)
        self._words = words.data.cast("B").cast("Q")
        self._slots = [slot for pair in zip(launch.arguments, starts, strict=True) for slot in _slots(*pair)]
        self._pointers = np.array([words.ctypes.data + start * _WORD_BYTES for start in starts], np.uint64)
        self._pointers_address = self._pointers.ctypes.data

    def __call__(self, stream: int, addresses: Addresses) -> None:
        """The driver has copied the arguments by the time that this returns."""
        words = self._words
        for word, role, number, offset, encode in self._slots:
            address = addresses[role][number]
            if encode:
                words[word : word + TENSOR_MAP_BYTES // _WORD_BYTES] = encode(address + offset)
            else:
                words[word] = address and address + offset
        check(driver.cuLaunchKernel(*self._shape, stream, self._pointers_address, 0))


def check(result: tuple[Any, ...]) -> None:
    """Raises a failed driver call's error as CuPy would."""
    if result[0]:
        raise cupy.cuda.driver.CUDADriverError(int(result[0]))


def bytes_spec(nbytes: int) -> TensorSpec:
    return TensorSpec((nbytes,), _BYTE)


def set_bytes(address: int, nbytes: int, byte: int, stream: int) -> None:
    if nbytes:
        cupy.cuda.runtime.memsetAsync(address, byte, nbytes, stream)


def dims(value: int | tuple[int, ...]) -> tuple[int, ...]:
    return (value,) if isinstance(value, int) else value


def _blank(argument: Argument) -> bytes:
    """The argument in whole words, with zeros for all that depends on an address."""
    if isinstance(argument, Buffer | TensorMap):
        return bytes(_WORD_BYTES if isinstance(argument, Buffer) else TENSOR_MAP_BYTES)
    if isinstance(argument, Record):
        argument = Record(tuple(0 if isinstance(field, Buffer) else field for field in argument.fields)).packed()
    return argument.tobytes().ljust(round_up(argument.nbytes, _WORD_BYTES), b"\0")


def _slots(argument: object, word: int) -> list[_Slot]:
    if isinstance(argument, Record):
        return [slot for at, field in enumerate(argument.fields) for slot in _slots(field, word + at)]
    if isinstance(argument, TensorMap):
        encode = functools.lru_cache(_TENSOR_MAPS_KEPT)(functools.partial(_encoded, argument))
        return [slot._replace(encode=encode) for slot in _slots(argument.buffer, word)]
    if isinstance(argument, Buffer) and argument.role != "null":
        return [_Slot(word, _ROLES.index(argument.role), argument.number, argument.offset)]
    return []


def _encoded(spec: TensorMap, address: int) -> memoryview:
    return memoryview(encode_tensor_map(spec, address).tobytes()).cast("Q")
