"""Replays Hopper's float8 tensor cores, bit for bit.

One instruction adds 32 products to the accumulator. It aligns them all to the largest exponent, where a product's is
the sum of its factors', and cuts each to 13 fraction bits. It then cuts the result to 13 fraction bits too.
"""

from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import Array

from ...cancellation import checkpoint
from ...numerics.formats import Format

INSTRUCTION = 32  # terms
PROMOTION = 128  # By default, cuBLAS adds the accumulator to a float32 one after this many terms.
_ACCUMULATOR = Format("float8 accumulator", 14, 2.0**-126, 2.0**127)


class Float8Terms(NamedTuple):
    """Each is (element, term), in the kernel's order."""

    products: Array  # of the data as it is stored
    binades: Array  # These are the powers of two that the products are aligned by, and 0 for a product of 0.
    scaled: Array

    @classmethod
    def of(cls, x: Array, w: Array, formats: tuple[Format, Format], scaled: Array) -> "Float8Terms":
        return cls(x * w, formats[0].binade(x) * formats[1].binade(w) * (x * w != 0), scaled)

    def error(self, length: int) -> Array:
        """Returns each sum's error if every run of `length` terms has its own accumulator. A run has one scale."""
        length = -(-min(length, self.products.shape[1]) // INSTRUCTION) * INSTRUCTION
        products, binades, scaled = (
            np.pad(each, [(0, 0), (0, -each.shape[1] % length)]).reshape(len(each), -1, length) for each in self
        )
        kept = np.zeros(products.shape[:2])
        for start in range(0, length, INSTRUCTION):
            checkpoint()
            step = (..., slice(start, start + INSTRUCTION))
            quantum = np.maximum(binades[step].max(axis=-1), _ACCUMULATOR.binade(kept)) * _ACCUMULATOR.step
            aligned = np.trunc(products[step] / quantum[..., None]).sum(axis=-1) + np.trunc(kept / quantum)
            kept = _ACCUMULATOR.truncate(aligned * quantum)
        squares = np.einsum("ijk,ijk->ij", products, products)
        scales = np.einsum("ijk,ijk->ij", scaled, products) / np.where(squares > 0, squares, 1)
        return np.asarray(((kept - products.sum(axis=-1)) * scales).sum(axis=1))
