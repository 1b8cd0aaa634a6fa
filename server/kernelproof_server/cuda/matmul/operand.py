"""A Matmul's operands as TMA reads them, and the copy that an 8-bit one may need first."""

import math
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import DType
from kernelproof._ops import Matmul
from kernelproof._signature import Signature
from kernelproof._tensors import TensorSpec

from ..conv.packing import pack_image
from ..conv.shapes import CHUNK_BYTES, INDEX_LIMIT
from ..program import Buffer, Program, TensorMap, round_up
from .views import View, operands

ROW_BYTES = 128  # One step's terms fill a swizzled row of shared memory.
_WIDEST_WORD = 8  # bytes


class Operand(NamedTuple):
    """It is a number of matrices, each of `size` rows or columns of k terms."""

    stored: View
    matrices: int
    size: int
    k: int
    stored_terms_last: bool

    @property
    def is_packed(self) -> bool:
        """wgmma reads 8-bit terms only along a row, so TMA may need a copy. Its rows start on lines of the cache."""
        return self.dtype.itemsize == 1 and not (self.stored_terms_last and self.k % CHUNK_BYTES == 0)

    @property
    def terms_last(self) -> bool:
        return self.stored_terms_last or self.is_packed

    @property
    def dtype(self) -> DType:
        return self.stored.dtype

    @property
    def is_float8(self) -> bool:
        return self.dtype.name.startswith("float8")

    @property
    def step(self) -> int:
        return ROW_BYTES // self.dtype.itemsize

    @property
    def pitch(self) -> int:
        """Counts the bytes from one row that TMA reads to the next."""
        return round_up(self.k, ROW_BYTES) if self.is_packed else self.stored.shape[-1] * self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.matrices * (self.size if self.terms_last else self.k) * self.pitch

    @property
    def is_readable(self) -> bool:
        return self.pitch % CHUNK_BYTES == 0 and 0 < self.nbytes < INDEX_LIMIT * self.dtype.itemsize

    def tensor_map(self, program: Program, buffer: Buffer, tile: int, sharers: int) -> TensorMap:
        """Each of the blocks that share a tile loads an equal part of it for them all."""
        inner, outer = (self.k, self.size) if self.terms_last else (self.size, self.k)
        box = (self.step, (tile if self.terms_last else self.step) // sharers, 1)
        buffer = self._pack(program, buffer) if self.is_packed else buffer
        strides = (self.pitch, outer * self.pitch)
        return TensorMap(buffer, self.dtype, (inner, outer, self.matrices), strides, box, ROW_BYTES)

    def _pack(self, program: Program, buffer: Buffer) -> Buffer:
        if not self.stored_terms_last:
            return pack_image(
                program, buffer, TensorSpec((self.matrices, self.k, self.size), self.dtype), False, self.pitch
            )
        word = math.gcd(self.k, _WIDEST_WORD)
        words = TensorSpec((self.matrices, self.size, self.k // word), np.dtype(f"u{word}"))
        return pack_image(program, buffer, words, True, self.pitch // word)


def read_by_tma(signature: Signature[Matmul]) -> tuple[Operand, Operand]:
    batch = signature.op._sizes_of(signature.specs).batch

    def read(view: View) -> Operand:
        stored = view if view.is_contiguous else view.transposed()
        stored = stored if view.is_one_matrix else stored.repeated(batch)
        *_, size, k = view.shape
        return Operand(stored, math.prod(stored.shape[:-2]), size, k, view.is_contiguous)

    x, w = map(read, operands(signature))
    if w.matrices == 1 and x.stored_terms_last:  # The whole batch is then one tall matrix, with fewer partial tiles.
        x = x._replace(matrices=1, size=x.matrices * x.size)
    return x, w
