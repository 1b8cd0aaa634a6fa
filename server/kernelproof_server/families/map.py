"""Gives the intervals of an expression that is applied to each element."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from kernelproof._dtypes import BFLOAT16, FLOAT16, Array
from kernelproof._expression import ELEMENTWISE_NAMES, Apply, Input, Node, walk

from ..arrays.tiling import Index, Where, is_box, widen
from ..numerics.chains import is_link, with_merged_divisions
from ..numerics.expression import Operand, expression_interval, main_path, step_argument, step_result
from ..numerics.formats import Format
from ..numerics.function_errors import ACCURACY
from ..numerics.functions import evaluate
from ..numerics.interval import Interval
from .expectation import LEAN_TILE_BYTES, TILE_BYTES, Expectation, read_operands

_WORTH_A_TABLE = 1 << 18


class _Table(NamedTuple):
    """Holds a part of an expression for every value of its one 16-bit input."""

    slot: int
    result: Operand
    forked: Array | None


@dataclass(frozen=True, eq=False)
class MapExpectation(Expectation):
    tree: Node
    inputs: tuple[Array, ...]  # broadcast to the output's shape
    data: Format

    signed_zeros, input_names = True, ELEMENTWISE_NAMES

    @property
    def expression(self) -> Node:
        return self.tree

    def expression_inputs(self, index: Index) -> list[Array]:
        return [widen(tensor[index]) for tensor in self.inputs]

    @property
    def broadcast_count(self) -> int:
        return len(self.inputs)

    def values(self, index: Index) -> Array:
        return evaluate(self.tree, self.expression_inputs(index))

    def with_expression(self, tree: Node) -> Self:
        return replace(self, tree=tree)

    def prepare(self) -> None:
        _ = self._worth_tables and self._tabulated

    @property
    def bytes_per_element(self) -> int:
        return min(LEAN_TILE_BYTES + 16 * sum(1 for _ in walk(self.tree)), 2 * TILE_BYTES)

    @property
    def input_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.inputs if all(tensor.strides))  # those that are not broadcast

    @property
    def _worth_tables(self) -> bool:
        """A table holds only the written form of its part, so an expression with a second form gets none."""
        return math.prod(self.shape) >= _WORTH_A_TABLE and with_merged_divisions(self.tree) == self.tree

    def _interval(self, where: Where) -> Interval:
        if is_box(where) and self._worth_tables and (interval := self._from_tables(where)):
            return interval
        operands = read_operands(self.inputs, where, self.data, self.arithmetic)
        return expression_interval(self.tree, operands, self.arithmetic)

    def _from_tables(self, where: Where) -> Interval | None:
        """Returns None if an element meets a fork inside a table, which holds only the main path."""
        tree, used, tables = self._tabulated
        operands = read_operands([self.inputs[slot] for slot in used], where, self.data, self.arithmetic)
        for slot, result, forked in tables:
            bits = self.inputs[slot][where].view(np.uint16).astype(np.intp)
            look_up = partial(np.take, indices=bits, mode="wrap")
            if forked is not None and look_up(forked).any():
                return None
            operands.append(result._replace(interval=result.interval.map(look_up)))
        return expression_interval(tree, operands, self.arithmetic)

    @cached_property
    def _tabulated(self) -> tuple[Node, list[int], list[_Table]]:
        """Tabulates each costly function of a single 16-bit input, since that has few values.

        Returns the tree with such parts made into inputs, the original inputs that it still uses, and those tables.
        """
        parts = list(dict.fromkeys(self._parts(self.tree)))
        used = [part.index for part in parts if isinstance(part, Input)]
        costly, tables = [part for part in parts if isinstance(part, Apply)], []
        for part in costly:
            (slot,) = _slots(part)
            every_value = np.arange(1 << 16, dtype=np.uint16).view(self.inputs[slot].dtype)
            (operand,) = read_operands([every_value], (slice(None),), self.data, self.arithmetic)
            arithmetic = replace(self.arithmetic, path=(path := main_path(self.tree)))
            step = step_result if part == self.tree else step_argument
            result = step(part, [operand.read(arithmetic)] * (slot + 1), arithmetic)
            tables.append(_Table(slot, result, path.forked))
        leaves: list[Node] = [*map(Input, used), *costly]
        numbers = {part: Input(number) for number, part in enumerate(leaves)}
        return _renumbered(self.tree, numbers), used, tables

    def _parts(self, node: Node, in_chain: bool = False) -> Iterator[Node]:
        """Yields the inputs and the subtrees worth a table. A chain is judged as a whole, so no table may cut one."""
        slots = _slots(node)
        costly = any(isinstance(step, Apply) and ACCURACY[step.function].ulps for step in walk(node))
        halves = len(slots) == 1 and self.inputs[min(slots)].dtype in (FLOAT16, BFLOAT16)
        if isinstance(node, Input) or (costly and halves and not (in_chain and is_link(node))):
            yield node
        elif isinstance(node, Apply):
            for argument in node.arguments:
                yield from self._parts(argument, is_link(node))


def _slots(node: Node) -> set[int]:
    return {leaf.index for leaf in walk(node) if isinstance(leaf, Input)}


def _renumbered(node: Node, numbers: Mapping[Node, Input]) -> Node:
    if node in numbers or not isinstance(node, Apply):
        return numbers.get(node, node)
    return Apply(node.function, tuple(_renumbered(argument, numbers) for argument in node.arguments))
