"""Lists the ways in which a kernel may misread one operand's data, scales or zero points."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from kernelproof._dtypes import BYTES, FLOAT4, FLOAT8S, NIBBLE_INTEGERS, Array

from ...arrays.tiling import Index
from ...explain.misread import ignored_views, rearrangements
from .operand import Entries, Operand, Reader, decoded

_USUAL_BLOCKS = (16, 32, 64, 128, 256)

Item = TypeVar("Item")


class Misreading(NamedTuple):
    """Says, in words that follow the tensor's name, what a kernel reads in its place."""

    tensor: str
    words: str
    read: Reader
    rivals: float = 4
    kind: str = "quantization"


def likely_misreadings(operand: Operand) -> Iterator[Misreading]:
    for scale, zero_point in operand.levels:
        yield from _of_zero_point(zero_point, scale) if zero_point else ()
        yield from _of_scale(scale) if scale else ()
    yield from () if operand.is_plain else _of_data(operand)
    for entries in (*operand.scales, *operand.zero_points):
        yield from _of_blocks(entries, operand)


def other_misreadings(operand: Operand) -> Iterator[Misreading]:
    """Yields those that suit any tensor. Bare bytes are left out, since the general search has them as they are."""
    for entries in (*operand.scales, *operand.zero_points):
        for words, grid, rivals in _rearranged(entries.grid):
            yield Misreading(entries.name, words, entries._replace(grid=grid).at, rivals)
    if operand.levels or not (operand.is_plain or operand.data.dtype in BYTES):
        for words, data, rivals in _rearranged(operand.data):
            yield Misreading(operand.name, words, _reader_of(data), rivals, "layout")


def _of_scale(scale: Entries) -> Iterator[Misreading]:
    yield Misreading(scale.name, "left out", lambda _: 1.0, 1)
    yield Misreading(scale.name, "used as a divisor, not as a factor", lambda cells: 1 / scale.at(cells))
    yield Misreading(scale.name, "applied twice", lambda cells: scale.at(cells) ** 2)


def _of_zero_point(zero_point: Entries, scale: Entries | None) -> Iterator[Misreading]:
    name, right = zero_point.name, zero_point.at
    yield Misreading(name, "left out", lambda _: 0.0, 1)
    yield Misreading(name, "added, not subtracted", lambda cells: -right(cells))
    yield Misreading(name, "one too large", lambda cells: right(cells) + 1)
    yield Misreading(name, "one too small", lambda cells: right(cells) - 1)
    if scale:
        yield Misreading(name, "subtracted after the scale, not before", lambda cells: right(cells) / scale.at(cells))


def _of_data(operand: Operand) -> Iterator[Misreading]:
    name, data = operand.name, operand.data
    for family in (BYTES, NIBBLE_INTEGERS, FLOAT8S):
        for other in (dtype for dtype in family if data.dtype in family and dtype != data.dtype):
            yield Misreading(
                name, f"read as the bits of {other.name}, not of {data.dtype.name}", _reader_of(data.view(other))
            )
    for axis, size in enumerate(data.shape) if data.dtype in (*NIBBLE_INTEGERS, FLOAT4) else ():

        def swapped(cells: Index, axis: int = axis, size: int = size) -> Array:
            return decoded(data[_with_axis(cells, axis, np.minimum(cells[axis] ^ 1, size - 1))])

        yield Misreading(name, f"read with the two nibbles of each byte swapped {_along(operand, axis)}", swapped)


def _of_blocks(entries: Entries, operand: Operand) -> Iterator[Misreading]:
    """Yields mistakes in finding a cell's entry."""
    name, shape, counts = entries.name, operand.data.shape, entries.grid.shape
    varying = [axis for axis, count in enumerate(counts) if count > 1]
    if varying:
        yield Misreading(name, "read at its first entry only", lambda cells: decoded(entries.grid.flat[:1]), 1)
    for axis, other in itertools.product(varying if len(varying) == 1 else (), range(len(shape))):
        if other != axis and shape[other] > 1:
            moved = Entries(
                name, entries.grid.swapaxes(axis, other), _with_axis(entries.block, other, entries.block[axis])
            )
            yield Misreading(name, f"applied along axis {other} of {operand.name}, not along axis {axis}", moved.at)
    for axis in (axis for axis in varying if entries.block[axis] > 1):
        size = entries.block[axis]
        words = f"read at its first block only {_along(operand, axis)}"
        yield Misreading(name, words, entries._replace(block=_with_axis(entries.block, axis, shape[axis])).at)
        if shape[axis] % size:
            neutral = float(any(entries is scale for scale in operand.scales))
            yield from _of_last_block(entries, axis, _along(operand, axis), neutral)
        for other in sorted({size // 2, 2 * size, *_USUAL_BLOCKS} - {size}):
            words = f"applied to blocks of {other} {_along(operand, axis)}, not of {size}"
            yield Misreading(name, words, entries._replace(block=_with_axis(entries.block, axis, other)).at, 8)


def _of_last_block(entries: Entries, axis: int, along: str, neutral: float) -> Iterator[Misreading]:
    name, counts, where = entries.name, entries.grid.shape, f"the last, partial block {along}"
    start = (counts[axis] - 1) * entries.block[axis]

    def replaced(value: float) -> Reader:
        return lambda cells: np.where(cells[axis] < start, entries.at(cells), value)

    def of_the_block_before(cells: Index) -> Array:
        return entries.at(_with_axis(cells, axis, np.minimum(cells[axis], start - 1)))

    def with_short_rows(cells: Index) -> Array:
        offsets = 0
        for cell, block, count in zip(cells, entries.block, _with_axis(counts, axis, counts[axis] - 1), strict=True):
            offsets = offsets * count + cell // block
        return decoded(entries.grid.flat[np.minimum(offsets, entries.grid.size - 1)])

    yield Misreading(name, f"left out of {where}", replaced(neutral), 1)
    yield Misreading(name, f"taken from the block before, for {where}", of_the_block_before)
    yield Misreading(name, f"indexed as if {where} had no entry", with_short_rows)


def _along(operand: Operand, axis: int) -> str:
    return "along the sum" if operand.term_axes == (axis,) else f"along axis {axis}"


def _rearranged(tensor: Array) -> Iterator[tuple[str, Array, float]]:
    if tensor.size > 1:
        yield from ((words, changed[0], rivals) for changed, words, rivals in ignored_views({0: tensor}))
        yield from rearrangements(tensor)


def _reader_of(data: Array) -> Reader:
    return lambda cells: decoded(data[cells])


def _with_axis(values: tuple[Item, ...], axis: int, value: Item) -> tuple[Item, ...]:
    return (*values[:axis], value, *values[axis + 1 :])
