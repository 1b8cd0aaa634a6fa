"""Defines what is expected of one problem under one arithmetic: the interval of any tile or chosen elements."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

from kernelproof._arguments import Shape
from kernelproof._dtypes import Array
from kernelproof._expression import Node

from ..arrays.tiling import LARGE_TILE, Box, Index, Where, split_evenly, tile_size
from ..numerics.arithmetic import Arithmetic
from ..numerics.expression import Operand
from ..numerics.formats import BFLOAT16, Format, format_of, is_float
from ..numerics.interval import Interval
from .tile import IntervalTile, Tile

TILE_BYTES, LEAN_TILE_BYTES = 128, 39  # resident for each element: with a whole interval in float64, and without


@dataclass(frozen=True, eq=False)
class Expectation(ABC):
    shape: Shape  # of the output; a scalar is given one axis
    arithmetic: Arithmetic

    signed_zeros: ClassVar[bool] = False  # A zero result has a defined sign.
    input_names: ClassVar[str] = ""  # of its expression

    @property
    def term_count(self) -> int:
        """Returns how many input cells it takes to recompute one element."""
        return 1

    @property
    def expression(self) -> Node | None:
        """Returns the expression that gives each element, or that is applied to each sum."""
        return None

    def expression_inputs(self, index: Index) -> list[Array]:
        raise NotImplementedError

    @property
    def broadcast_count(self) -> int:
        """Returns how many of the op's last inputs are broadcast over the output."""
        return 0

    def values(self, index: Index) -> Array:
        """Returns the reference at chosen elements, which may be quicker than their intervals."""
        return self.interval(index).value

    def with_expression(self, tree: Node) -> Self:
        raise NotImplementedError

    def under(self, arithmetic: Arithmetic) -> Self:
        return replace(self, arithmetic=arithmetic)

    def prepare(self) -> None:  # noqa: B027
        """Computes what all tiles share, before each thread would."""

    def boxes(self, largest: int = LARGE_TILE) -> list[Box]:
        """Cuts the output into tiles. `largest` is the most elements that a tile can be given the memory for."""
        return split_evenly(self.shape, tile_size(math.prod(self.shape), most=largest))

    def interval(self, where: Where) -> Interval:
        interval = self._interval(where)
        return self.arithmetic.as_output(interval) if is_float(interval.value.dtype) else interval

    def tile(self, box: Box) -> Tile:
        """Returns the same as interval(box), in the form that is cheapest to scan."""
        return IntervalTile(self.interval(box))

    def keep_for_rescan(self, tile: Tile) -> None:  # noqa: B027
        """Receives each tile that fails, since a cheaper arithmetic may have the output scanned again."""

    @property
    def bytes_per_element(self) -> int:
        """Returns the bytes that a thread may hold for each element of its tile."""
        return TILE_BYTES

    @property
    def input_bytes(self) -> int:
        """Returns a lower bound on the inputs' size. The memory that a scan may use grows with it."""
        return 0

    @cached_property
    def _usual_arithmetic(self) -> bool:
        """Returns whether TF32 is the only cheaper kind in use, so that only the output's rounding follows the op."""
        given = self.arithmetic
        usual = Arithmetic(given.compute, given.storage, given.output, given.tf32)
        return given == usual and given.output.bits >= given.storage.bits

    @abstractmethod
    def _interval(self, where: Where) -> Interval: ...


def read_operands(inputs: Sequence[Array], where: Where, data: Format, arithmetic: Arithmetic) -> list[Operand]:
    operands = []
    for tensor in inputs:
        own = format_of(tensor.dtype)
        interval = Interval.exactly(arithmetic.load(tensor[where]))
        cast = None if data.holds(own) else data  # This is for an integer, a wider scalar or a wider extra.
        flushable = own.smallest_normal <= BFLOAT16.smallest_normal
        narrower = data != own and data.holds(own)  # PyTorch keeps a step on narrower inputs in their type
        storage = own if narrower else arithmetic.storage
        operands.append(Operand(interval, storage if is_float(tensor.dtype) else None, cast, flushable))
    return operands
