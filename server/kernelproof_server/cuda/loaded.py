"""A program whose kernels are on a GPU, and whose arguments lack nothing but addresses."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np

from kernelproof._cuda_tensors import ALIGNMENT
from kernelproof._tensors import TensorSpec

from .program import Argument, Buffer, Launch, Program, Record, TensorMap, round_up
from .tensor_map import encode_tensor_map

# An allocator hands out the same few addresses again and again, and encoding a TensorMap takes longer than a launch.
_TENSOR_MAPS_KEPT = 256
_BYTE = np.dtype(np.uint8)


class Addresses(NamedTuple):
    """Its fields are the roles of Buffers. An absent input's address is 0."""

    input: Sequence[int]
    output: Sequence[int]
    scratch: Sequence[int]
    null: Sequence[int] = (0,)


class Stream(NamedTuple):
    """This is all that a CuPy kernel needs of a stream, which may belong to another library."""

    ptr: int


class LoadedProgram:
    """Thread-safe. Its GPU must be the current one when it is made and when it is launched."""

    def __init__(self, program: Program, function_of: Callable[[Launch], Any]) -> None:
        sizes = (round_up(nbytes, ALIGNMENT) for nbytes in program.scratch_bytes)
        *self._scratch_offsets, self.workspace_bytes = itertools.accumulate(sizes, initial=0)
        self._zeroed = [(self._scratch_offsets[number], program.scratch_bytes[number]) for number in program.zeroed]
        self._launches = [_LoadedLaunch(launch, function_of(launch)) for launch in program.launches]

    def launch(self, stream: Stream, inputs: Sequence[int], outputs: Sequence[int], workspace: int) -> None:
        """The workspace holds all the scratch."""
        addresses = Addresses(inputs, outputs, [workspace + offset for offset in self._scratch_offsets])
        for offset, nbytes in self._zeroed:
            set_bytes(workspace + offset, nbytes, 0, stream.ptr)
        for launch in self._launches:
            launch(stream, addresses)


class _LoadedLaunch:
    def __init__(self, launch: Launch, function: Any) -> None:
        self._function, self._shared_bytes = function, launch.shared_bytes
        self._grid, self._block = dims(launch.grid), dims(launch.block)
        self._arguments: list[Any] = list(launch.arguments)
        self._binders = [(at, binder) for at, argument in enumerate(launch.arguments) if (binder := _binder(argument))]

    def __call__(self, stream: Stream, addresses: Addresses) -> None:
        arguments = self._arguments.copy()
        for at, bind in self._binders:
            arguments[at] = bind(addresses)
        self._function(self._grid, self._block, tuple(arguments), shared_mem=self._shared_bytes, stream=stream)


def bytes_spec(nbytes: int) -> TensorSpec:
    return TensorSpec((nbytes,), _BYTE)


def set_bytes(address: int, nbytes: int, byte: int, stream: int) -> None:
    if nbytes:
        cupy.cuda.runtime.memsetAsync(address, byte, nbytes, stream)


def dims(value: int | tuple[int, ...]) -> tuple[int, ...]:
    return (value,) if isinstance(value, int) else value


def _binder(argument: Argument) -> Callable[[Addresses], Any] | None:
    """The function that gives an argument's value, or None if it is passed as it is."""
    if isinstance(argument, Buffer):
        return _address_of(argument)
    if isinstance(argument, TensorMap):
        address_of = _address_of(argument.buffer)
        encode = functools.lru_cache(_TENSOR_MAPS_KEPT)(functools.partial(encode_tensor_map, argument))
        return lambda addresses: encode(address_of(addresses))
    if isinstance(argument, Record):
        return _record_binder(argument)
    return None


def _address_of(buffer: Buffer) -> Callable[[Addresses], int]:
    role, number, offset = Addresses._fields.index(buffer.role), buffer.number, buffer.offset
    return lambda addresses: (address := addresses[role][number]) and address + offset


def _record_binder(record: Record) -> Callable[[Addresses], Any]:
    pointers = [(at, _address_of(field)) for at, field in enumerate(record.fields) if isinstance(field, Buffer)]
    blank = Record(tuple(0 if isinstance(field, Buffer) else field for field in record.fields)).packed()
    blank_words, dtype = blank.view(np.int64), blank.dtype

    def bind(addresses: Addresses) -> Any:
        words = blank_words.copy()
        for at, address_of in pointers:
            words[at] = address_of(addresses)
        return words.view(dtype)

    return bind
