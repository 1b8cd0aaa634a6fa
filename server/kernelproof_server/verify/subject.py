"""A subject is one problem under one arithmetic: it gives the band of any tile, or of any chosen elements."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

from kernelproof._arguments import Shape
from kernelproof._dtypes import Array

from ..reference.pool import PoolReference
from ..reference.terms import ReadTerms
from ..reference.tiling import LARGE_TILE, Box, Index, Where, is_box, split_evenly, tile_size
from .arithmetic import Arithmetic
from .band import Band
from .expression import Operand
from .formats import BFLOAT16, Format, format_of, is_float
from .tile import BandTile, ExactTile, Tile, exact_band

TILE_BYTES, LEAN_TILE_BYTES = 128, 39  # resident for each element: with a whole band in float64, and without


@dataclass(frozen=True, eq=False)
class Subject(ABC):
    shape: Shape  # of the output; a scalar is given one axis
    arithmetic: Arithmetic

    @property
    def term_count(self) -> int:
        """How many input cells it takes to recompute one element."""
        return 1

    def under(self, arithmetic: Arithmetic) -> Self:
        return replace(self, arithmetic=arithmetic)

    def prepare(self) -> None:  # noqa: B027
        """Computes what all tiles share, before each thread would."""

    def boxes(self, largest: int = LARGE_TILE) -> list[Box]:
        """`largest` is the most elements that a tile can be given the memory for."""
        return split_evenly(self.shape, tile_size(math.prod(self.shape), most=largest))

    def band(self, where: Where) -> Band:
        band = self._band(where)
        return self.arithmetic.as_output(band) if is_float(band.value.dtype) else band

    def tile(self, box: Box) -> Tile:
        """Holds the same as band(box), in the form that is cheapest to scan."""
        return BandTile(self.band(box))

    def keep_for_rescan(self, tile: Tile) -> None:  # noqa: B027
        """Is given each tile that fails, since a cheaper arithmetic may have the output scanned again."""

    @property
    def bytes_per_element(self) -> int:
        """That a thread may hold for its tile."""
        return TILE_BYTES

    @property
    def input_bytes(self) -> int:
        """At least. The memory that a scan may use grows with them."""
        return 0

    @cached_property
    def _usual_arithmetic(self) -> bool:
        """No cheaper kind is allowed but TF32, so the output's own rounding is all that follows the op."""
        given = self.arithmetic
        usual = Arithmetic(given.compute, given.storage, given.output, given.tf32)
        return given == usual and given.output.bits >= given.storage.bits

    @abstractmethod
    def _band(self, where: Where) -> Band: ...


@dataclass(frozen=True, eq=False)
class PoolSelection(Subject):
    reference: PoolReference

    @property
    def term_count(self) -> int:
        return self.reference.term_count

    def boxes(self, largest: int = LARGE_TILE) -> list[Box]:
        return self.reference.boxes(largest)

    def tile(self, box: Box) -> Tile:
        return ExactTile(self.reference.selected(box)) if self._usual_arithmetic else super().tile(box)

    @property
    def bytes_per_element(self) -> int:
        return LEAN_TILE_BYTES if self._usual_arithmetic and self.reference.x.itemsize < 8 else TILE_BYTES

    @property
    def input_bytes(self) -> int:
        return self.reference.x.nbytes

    def _band(self, where: Where) -> Band:
        if is_box(where):
            return exact_band(self.reference.selected(where))
        return self.band_of_terms(cast(Index, where), self.reference.terms)

    def band_of_terms(self, index: Index, read: ReadTerms) -> Band:
        return Band.exactly(self.reference.selected_at(index, read))


@dataclass(frozen=True, eq=False)
class KnownValues(Subject):
    expected: Array

    def tile(self, box: Box) -> Tile:
        return ExactTile(self.expected[box]) if self._usual_arithmetic else super().tile(box)

    def _band(self, where: Where) -> Band:
        values = self.expected[where]
        return Band.exactly(self.arithmetic.load(values) if is_float(values.dtype) else values)


def read_operands(inputs: Sequence[Array], where: Where, data: Format, arithmetic: Arithmetic) -> list[Operand]:
    operands = []
    for tensor in inputs:
        own = format_of(tensor.dtype)
        band = Band.exactly(arithmetic.load(tensor[where]))
        if not data.holds(own):  # an integer, a wider scalar or a wider extra may be cast to the data's type
            band = arithmetic.between_steps(band, data)
        elif own.smallest_normal <= BFLOAT16.smallest_normal:
            band = band.or_flushed(arithmetic.compute)
        narrower = data != own and data.holds(own)  # PyTorch keeps a step on narrower inputs in their type
        storage = own if narrower else arithmetic.storage
        operands.append(Operand(band, storage if is_float(tensor.dtype) else None))
    return operands
