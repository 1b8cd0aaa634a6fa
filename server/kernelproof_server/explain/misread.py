"""Supposes that a kernel has read one of its inputs in another arrangement or encoding."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._dtypes import Array
from kernelproof._report import Finding

from ..arrays.buffers import read_as_dense, read_from_the_start
from ..compare.findings import wrong
from ..families.expectation import Expectation
from ..families.sampled import Sampled
from ..families.selection import KnownValues
from .failure import Failure, Hypothesis
from .rearranged import SAME_SIZE, blockings

if TYPE_CHECKING:
    from .rules import Rules

_LARGEST_COPY = 1 << 18  # elements; a larger input is tried only in the arrangements that a view can give
_COST_OF_A_COPY = 2  # terms, for each element
_MOST_PERMUTED_AXES = 4

Changed = dict[int, Array]  # inputs, by their slots
AnyRules = TypeVar("AnyRules", bound="Rules")


class Misreading(NamedTuple):
    words: str
    tensor: Array
    rivals: float = 4


def misread_inputs(failure: Failure, views_only: bool = False) -> Iterator[Hypothesis]:
    """Yields the misreadings of each input. With `views_only`, only those that ignore a view's strides or offset."""
    rules, expectation = failure.rules, failure.expectation
    if isinstance(expectation, Sampled) or not failure.widespread:
        return
    given = {slot: tensor for slot, tensor in enumerate(rules.inputs) if tensor is not None and tensor.size > 1}
    # An expression's inputs are broadcast over the output, and they come last.
    broadcast = range(len(rules.inputs) - expectation.broadcast_count, len(rules.inputs))
    for changed, words, rivals in itertools.chain(
        ignored_views(given), () if views_only else _one_at_a_time(given, broadcast, rules.shape)
    ):
        # An expectation of known values is computed whole, and a copy is made whole.
        whole = 8 * isinstance(expectation, KnownValues)
        cost = sum(
            (whole + _COST_OF_A_COPY * (not np.may_share_memory(new, given[slot]))) * new.size
            for slot, new in changed.items()
        )
        if not failure.budget.spend(cost + expectation.term_count):
            return
        finding, other = misread(rules, changed, words)
        yield supposing(finding, other.expect(expectation.arithmetic), rivals)


def misread(rules: AnyRules, changed: Changed, words: str) -> tuple[Finding, AnyRules]:
    """Returns the finding for a misreading, and the problem that a kernel with it solves."""
    names = " and ".join(rules.signature.input_names[slot] for slot in changed)
    inputs = [changed.get(slot, tensor) for slot, tensor in enumerate(rules.inputs)]
    return wrong("layout", f"The output matches {names} {words}.", tensor=names), replace(rules, inputs=inputs)


def ignored_views(given: Changed) -> Iterator[tuple[Changed, str, float]]:
    """Yields the views read without their strides or without their offsets: all of them, and then each alone."""
    ways = {
        "read as if contiguous, with strides ignored": read_as_dense,
        "read from the start of the storage, with the offset ignored": read_from_the_start,
    }
    for words, read in ways.items():
        seen = {slot: other for slot, tensor in given.items() if (other := read(tensor)) is not None}
        yield from [(seen, words, 1)] if len(seen) > 1 else []
        yield from (({slot: other}, words, 1) for slot, other in seen.items())


def _one_at_a_time(given: Changed, broadcast: range, output: Shape) -> Iterator[tuple[Changed, str, float]]:
    for slot, tensor in given.items():
        spread = _broadcasts(tensor, output) if slot in broadcast and tensor.size < math.prod(output) else ()
        for words, other, rivals in itertools.chain(spread, rearrangements(tensor)):
            yield {slot: other}, words, rivals


def rearrangements(tensor: Array) -> Iterator[Misreading]:
    """Yields the misreadings that keep a tensor's shape."""
    return itertools.chain(_zero_strides(tensor), _encodings(tensor), _other_orders(tensor))


def supposing(finding: Finding, other: Expectation, rivals: float) -> Hypothesis:
    """Supposes that the kernel meets another expectation."""
    return Hypothesis(
        finding,
        lambda sample: other.interval(sample.index),
        rivals,
        lambda sample: other.values(sample.index),
        other.term_count,
    )


def _broadcasts(tensor: Array, output: Shape) -> Iterator[Misreading]:
    for axis, size in enumerate(output):
        along = np.resize(tensor, size).reshape(-1, *[1] * (len(output) - 1 - axis))
        yield Misreading(f"broadcast along axis {axis}", along)
    if math.prod(output) <= _LARGEST_COPY:
        yield Misreading("read by flat offset, not broadcast", np.resize(tensor, output))


def _zero_strides(tensor: Array) -> Iterator[Misreading]:
    yield Misreading("read at its first element only", np.broadcast_to(tensor.flat[:1], tensor.shape))
    for axis in _long_axes(tensor) if len(_long_axes(tensor)) > 1 else ():
        first = tensor[(*[slice(None)] * axis, slice(1))]
        yield Misreading(f"read with a stride of 0 in its axis {axis}", np.broadcast_to(first, tensor.shape), 8)


def _other_orders(tensor: Array) -> Iterator[Misreading]:
    long, small = _long_axes(tensor), tensor.size <= _LARGEST_COPY
    if not (small or tensor.flags.c_contiguous):
        return
    flat, orders = tensor.reshape(-1), _orders(tensor.ndim, long)
    for order in orders:
        stored = flat.reshape([tensor.shape[axis] for axis in order]).transpose(np.argsort(order))
        yield Misreading(f"read as if {_order_in_words(order)}", stored, len(orders))
    for axis in long:
        yield Misreading(f"read backwards along its axis {axis}", np.flip(tensor, axis), 8)
    if not small:
        return
    for order in orders:
        words = f"stored as if {_order_in_words(order)}, and read as if not"
        yield Misreading(words, tensor.transpose(order).reshape(tensor.shape), len(orders))
    for axis, block in blockings(tensor.shape):
        before, size, after = tensor.shape[:axis], tensor.shape[axis], tensor.shape[axis + 1 :]
        stored = np.moveaxis(flat.reshape(*before, size // block, *after, block), -1, axis + 1).reshape(tensor.shape)
        yield Misreading(f"read as if it were stored in blocks of {block} along its axis {axis}", stored, 16)
    for axis, step in itertools.product(long, (1, -1)):
        words = f"read one place too {'late' if step > 0 else 'early'} along its axis {axis}"
        yield Misreading(words, np.roll(tensor, -step, axis), 8)


def _encodings(tensor: Array) -> Iterator[Misreading]:
    if (other := SAME_SIZE.get(tensor.dtype)) is not None:
        yield Misreading(f"read as the bits of {other.name}, not of {tensor.dtype.name}", tensor.view(other))
    if tensor.size > _LARGEST_COPY:
        return
    if tensor.itemsize > 1:
        yield Misreading("read with its bytes swapped", tensor.byteswap())
    if tensor.itemsize < 4 and not tensor.size % 2:
        yield Misreading("read with the two of each pair swapped", tensor.reshape(-1, 2)[:, ::-1].reshape(tensor.shape))


def _long_axes(tensor: Array) -> list[int]:
    return [axis for axis, size in enumerate(tensor.shape) if size > 1]


def _orders(rank: int, long: list[int]) -> list[Shape]:
    """Returns the other orders of the long axes. Where they are many, only one axis moves to or from the end."""
    if len(long) <= _MOST_PERMUTED_AXES:
        permuted = list(itertools.permutations(long))[1:]
    else:
        permuted = [(*long[:at], *long[at + 1 :], long[at]) for at in range(len(long) - 1)]
        permuted += [(*long[:at], long[-1], *long[at:-1]) for at in range(len(long) - 2)]
    moves = (dict(zip(long, each, strict=True)) for each in permuted)
    return [tuple(move.get(axis, axis) for axis in range(rank)) for move in moves]


def _order_in_words(order: Shape) -> str:
    last = len(order) - 1
    named = {
        (0, *range(2, last + 1), 1): "its memory were channels_last",
        (0, last, *range(1, last)): "its memory were channels_first",
    }
    if order == (*range(last - 1), last, last - 1) and last != 2:
        return "its last two axes were transposed"
    return named.get(order) or f"its axes lay in the order {order}"
