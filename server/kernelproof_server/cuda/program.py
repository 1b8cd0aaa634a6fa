"""A plan of kernel launches, made from shapes alone. Nothing here touches a GPU."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from struct import Struct
from typing import Any, Literal, NamedTuple

import numpy as np

from kernelproof._dtypes import DType
from kernelproof._signature import Signature

C_TYPES = {
    "float64": "double",
    "float32": "float",
    "float16": "f16",
    "bfloat16": "bf16",
    "int8": "i8",
    "uint8": "u8",
    "bool": "u8",
    "int16": "short",
    "uint16": "u16",
    "int32": "int",
    "uint32": "u32",
    "uint64": "u64",
    "int64": "i64",
    "int4": "i4",
    "uint4": "u4",
    "float4_e2m1fn": "e2m1",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
    "float8_e4m3fnuz": "e4m3fnuz",
    "float8_e5m2fnuz": "e5m2fnuz",
}


class Target(NamedTuple):
    """What a plan may depend on, of the GPU that will run it."""

    capability: int  # 90 for Hopper
    multiprocessors: int
    shared_bytes: int  # the most that one block may have
    fast_float64: bool = False  # tensor cores multiply float64 as fast as the other cores do float32

    @property
    def arch(self) -> str:
        return "sm_90a" if self.capability == 90 else f"sm_{self.capability}"


class Source(NamedTuple):
    """One compilation: a file in kernels/, its defines, and headers generated from an expression tree."""

    file: str
    defines: tuple[tuple[str, str], ...]
    headers: tuple[tuple[str, str], ...] = ()
    package: str = "cuda"  # whose kernels/ holds the file, and all that it may include


class Buffer(NamedTuple):
    """A device pointer to contiguous row-major data. Inputs, outputs and scratch start on 256-byte boundaries."""

    role: Literal["input", "output", "scratch", "null"]
    number: int = 0
    offset: int = 0  # in bytes


class TensorMap(NamedTuple):
    """A Hopper TMA descriptor. Dimensions run from the fastest to the slowest."""

    buffer: Buffer
    dtype: DType
    sizes: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, of every dimension but the first
    box: tuple[int, ...]  # in im2col mode: (channels, pixels)
    swizzle: int  # bytes: 0, 32, 64 or 128
    steps: tuple[int, ...] | None = None
    corners: tuple[tuple[int, ...], tuple[int, ...]] | None = None  # lower and upper; selects im2col mode
    round_to_tf32: bool = False


class Record(NamedTuple):
    """A C struct of 8-byte fields, passed by value: a Buffer is a pointer, an int an i64 and a float a double."""

    fields: tuple[Buffer | int | float, ...]

    def packed(self) -> np.ndarray[Any, Any]:
        """Once its Buffers have become addresses."""
        layout, dtype = _record_layout(tuple(map(type, self.fields)))
        return np.frombuffer(bytearray(layout.pack(*self.fields)), dtype)


NULL = Buffer("null")
# A NumPy scalar is passed as its C type, and the result of struct() as a struct.
Argument = Buffer | Record | TensorMap | np.generic | np.ndarray[Any, Any]


class Launch(NamedTuple):
    source: Source
    entry: str
    grid: int | tuple[int, ...]
    block: int | tuple[int, ...]
    arguments: tuple[Argument, ...]
    shared_bytes: int = 0

    def reading(self, inputs: Sequence[Buffer]) -> "Launch":
        """Returns this launch with other buffers in place of its inputs, so that one op can use another's kernels."""
        return self.moved(
            lambda buffer: inputs[buffer.number]._replace(offset=buffer.offset) if buffer.role == "input" else buffer
        )

    def moved(self, move: Callable[[Buffer], Buffer]) -> "Launch":
        """Returns this launch with each of its buffers replaced, those in records and tensor maps included."""

        def replaced(value: Any) -> Any:
            if isinstance(value, Record):
                return Record(tuple(map(replaced, value.fields)))
            if isinstance(value, TensorMap):
                return value._replace(buffer=move(value.buffer))
            return move(value) if isinstance(value, Buffer) else value

        return self._replace(arguments=tuple(map(replaced, self.arguments)))


@dataclass
class Program:
    """Launches that run in order on one stream. Scratch starts out undefined, unless asked for zeroed."""

    launches: list[Launch] = field(default_factory=list)
    scratch_bytes: list[int] = field(default_factory=list)
    zeroed: list[int] = field(default_factory=list)

    def scratch(self, nbytes: int, *, zeroed: bool = False) -> Buffer:
        if zeroed:
            self.zeroed.append(len(self.scratch_bytes))
        self.scratch_bytes.append(nbytes)
        return Buffer("scratch", len(self.scratch_bytes) - 1)

    def include(self, other: "Program", inputs: Sequence[Buffer], outputs: Sequence[Buffer]) -> None:
        """Appends the launches of another program, on these buffers."""
        scratch = [self.scratch(size, zeroed=number in other.zeroed) for number, size in enumerate(other.scratch_bytes)]
        buffers = {"input": inputs, "output": outputs, "scratch": scratch, "null": [NULL]}

        def move(argument: Buffer) -> Buffer:
            buffer = buffers[argument.role][argument.number]
            return buffer._replace(offset=buffer.offset + argument.offset)

        self.launches += [launch.moved(move) for launch in other.launches]


# Returns None for a problem that the kernel does not support. The output is never empty, though an input may be.
Planner = Callable[[Signature[Any], Target], Program | None]


def kernel_folder(package: str) -> Path:
    return Path(__file__).parent.parent / package / "kernels"


def source(file: str, headers: Mapping[str, str] | None = None, **defines: int | str | DType) -> Source:
    """Dtypes become C type names, and booleans 0 or 1."""
    return Source(
        file,
        tuple(sorted((name, _as_define(value)) for name, value in defines.items())),
        tuple(sorted((headers or {}).items())),
    )


def struct(dtype: Any, *values: float) -> np.ndarray[Any, Any]:
    """A C struct, passed by value, all of whose fields have one type."""
    fields = np.array(values, dtype)
    return fields.view(f"V{fields.nbytes}")


def divisor(value: int) -> tuple[int, int, int]:
    """The three 32-bit fields of a Divisor (common.cuh), which divides numbers below 2**31 with one multiply."""
    shift = (value - 1).bit_length()
    multiplier = (2**32 * (2**shift - value)) // value + 1
    return value, multiplier - (multiplier >> 31 << 32), shift


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


@lru_cache(maxsize=1024)
def _record_layout(types: tuple[type, ...]) -> tuple[Struct, DType]:
    layout = Struct("".join("d" if issubclass(kind, float) else "q" for kind in types))
    return layout, np.dtype(f"V{layout.size}")


def _as_define(value: int | str | DType) -> str:
    if isinstance(value, np.dtype):
        return C_TYPES[value.name]
    return value if isinstance(value, str) else str(int(value))
