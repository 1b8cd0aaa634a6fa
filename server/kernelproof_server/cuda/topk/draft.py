"""A TopK problem as contiguous rows, with the program that is being built for it."""

from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from kernelproof._ops import TopK
from kernelproof._signature import Signature

from ..program import NULL, Argument, Buffer, Launch, Program, Source, Target, ceil_div, source, struct
from ..teams import power_of_two_above

THREADS = 256
LOADS_IN_FLIGHT = 4
TRANSPOSED_TILE = 1024  # elements
OUTPUTS = (Buffer("output", 0), Buffer("output", 1))
_KEY_BITS = {"float16": 19, "bfloat16": 16}  # they are keyed as float32, whose other bits they leave unused


class Rows(NamedTuple):
    """What a selection reads: rows of x, or lists of entries."""

    element: str
    data: Buffer
    pitch: int
    usual_length: int
    lengths: Buffer = NULL  # of each row, if they are not all `pitch` long


class Draft:
    def __init__(self, signature: Signature[TopK], target: Target) -> None:
        op, (shape, dtype) = signature.op, signature.input(0)
        self.k, self.length = op.k, shape[op.axis]
        self.rows = prod(shape) // self.length
        self.target, self.dtype, self._out_dtype = target, dtype, signature.outputs[0].dtype
        self.key_bits = _KEY_BITS.get(dtype.name, 8 * dtype.itemsize)
        self.index_bytes = 4 if self.length < 2**30 else 8  # with room for the sum of two indices
        self.entry_bytes = 2 * max(self.index_bytes, dtype.itemsize)
        self.program = Program()

        self.spacing = prod(shape[op.axis + 1 :])
        self.problem = struct(np.int64, self.rows, self.length, self.k, self.spacing, 0 if op.largest else -1)

    @cached_property
    def x(self) -> Buffer:
        """As contiguous rows. If the axis is not the last, the first use adds a transposing launch to the program."""
        return Buffer("input") if self.spacing == 1 else self._transposed(self.spacing)

    @property
    def whole_rows(self) -> Rows:
        return Rows("IN", self.x, self.length, self.length)

    @property
    def x_and_outputs(self) -> tuple[Buffer, ...]:
        return self.x, *OUTPUTS

    def lists(self, entries_in_row: int) -> Buffer:
        return self.program.scratch(self.rows * entries_in_row * self.entry_bytes)

    def source(
        self, file: str, *, read_once: bool = False, in_flight: int = LOADS_IN_FLIGHT, **defines: int | str
    ) -> Source:
        return source(
            file,
            None,
            IN=self.dtype,
            OUT=self._out_dtype,
            KEY="u64" if self.dtype.itemsize == 8 else "u32",
            KEY_BITS=self.key_bits,
            INDEX=f"u{8 * self.index_bytes}",
            IN_FLIGHT=in_flight,
            READ_ONCE=read_once,
            **defines,
        )

    def launch(
        self, kernel: Source, entry: str, blocks: int, *arguments: Argument, threads: int = THREADS, shared: int = 0
    ) -> None:
        self.program.launches.append(Launch(kernel, entry, blocks, threads, arguments, shared))

    def _transposed(self, width: int) -> Buffer:
        turned = self.program.scratch(self.rows * self.length * self.dtype.itemsize)
        tile_width = min(power_of_two_above(width), max(32, TRANSPOSED_TILE // power_of_two_above(self.length)))
        batch = self.rows // width
        tiles = batch * ceil_div(self.length, TRANSPOSED_TILE // tile_width) * ceil_div(width, tile_width)
        shape = struct(np.int64, batch, self.length, width, tile_width.bit_length() - 1)
        kernel = source("topk_transpose.cu", IN=self.dtype, THREADS=THREADS, TILE=TRANSPOSED_TILE)
        self.launch(kernel, "transpose", min(tiles, 2**30), Buffer("input"), turned, shape)
        return turned
