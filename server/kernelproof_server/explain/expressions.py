"""Finds mistakes in an expression: another function, a step left out, or another constant."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from kernelproof._expression import ARITY, ELEMENTWISE_NAMES, Apply, Input, Node, Number, parse, to_text, walk

from ..compare.findings import wrong
from ..compare.sample import Sample
from ..families.expectation import Expectation
from ..numerics.functions import evaluate
from ..numerics.interval import Interval
from .failure import Failure, Hypothesis

MOST_NODES = 48  # the candidates grow as the square of the tree

Mutation = tuple[Node, str, float]  # another tree, the kind of mistake, and its number of rivals

# These functions are mistaken for one another. `a`, `b` and `c` are their arguments.
_LOOKALIKES = {
    "gelu": ("gelu_tanh(a)", "a * sigmoid(1.702 * a)"),
    "gelu_tanh": ("gelu(a)", "a * sigmoid(1.702 * a)"),
    "sigmoid": ("clip(a / 6 + 0.5, 0, 1)", "clip(0.2 * a + 0.5, 0, 1)", "sigmoid(-a)"),
    "relu": ("clip(a, 0, 6)", "leaky_relu(a, 0.01)"),
    "leaky_relu": ("relu(a)", "max(a, b * a)"),
    "elu": ("relu(a)",),
    "softplus": ("relu(a)",),
    "floor": ("min(ceil(a), 0) + max(floor(a), 0)", "floor(a + 0.5)"),
    "ceil": ("min(ceil(a), 0) + max(floor(a), 0)", "floor(a + 0.5)", "floor(a) + 1"),
    "log": (f"log(a) / {math.log(2)}", f"log(a) / {math.log(10)}"),
    "round": ("sign(a) * floor(abs(a) + 0.5)", "floor(a + 0.5)", "trunc(a)", "floor(a)"),
    "trunc": ("floor(a)", "round(a)"),
    "sign": ("where(a < 0, -1, 1)", "where(a > 0, 1, -1)", "a > 0"),
    "log2": ("log(a)",),
    "exp": ("exp2(a)",),
    "exp2": ("exp(a)",),
    "erfc": ("1 - erf(a)", "erf(a)"),
    "hardsigmoid": ("clip(0.2 * a + 0.5, 0, 1)", "sigmoid(a)"),
    "lt": ("a <= b", "a > b"),
    "le": ("a < b", "a >= b", "1 - (a > b)"),  # The last differs only at NaN.
    "gt": ("a >= b", "a < b"),
    "ge": ("a > b", "a <= b", "1 - (a < b)"),
    "eq": ("a != b",),
    "ne": ("a == b",),
    "where": ("where(a, c, b)", "a * b + (1 - a) * c"),  # A blend spreads a NaN from the branch not taken.
}
_IN_WORDS = {
    "min(ceil(a), 0.0) + max(floor(a), 0.0)": "rounding toward zero",
    "floor(a + 0.5)": "rounding to nearest with ties upward",
    "sign(a) * floor(abs(a) + 0.5)": "rounding to nearest with ties away from zero",
    f"log(a) / {math.log(2)}": "log2(a)",
    f"log(a) / {math.log(10)}": "log10(a)",
}
_COMMON_CONSTANTS = (0.0, 0.01, 0.02, 0.1, 0.2, 0.25, 0.3, 0.5, 1.0, 2.0, 6.0, math.inf, -math.inf)


def function_mistakes(failure: Failure) -> Iterator[Hypothesis]:
    tree = failure.expectation.expression
    if tree is not None and sum(1 for _ in walk(tree)) <= MOST_NODES:
        yield from fitting(failure, _mutations(tree, failure))


def fitting(failure: Failure, mutations: Iterable[Mutation]) -> Iterator[Hypothesis]:
    """Yields a hypothesis for each tree that comes near the first few mismatches."""
    expectation, probe, listed = failure.expectation, failure.probe, list(mutations)
    tree, names = expectation.expression or Input(0), expectation.input_names
    predicted = np.empty((len(listed), len(probe.actual)))
    for row, (other, _, _) in zip(predicted, listed, strict=True):
        row[:] = evaluate(other, failure.probe_inputs)
    for other, kind, rivals in itertools.compress(listed, probe.fits(predicted)):
        text, due = to_text(other, names), to_text(tree, names)
        finding = wrong(kind, f"The output matches {_IN_WORDS.get(text, text)}, not {due}.", expression=text)
        yield Hypothesis(finding, partial(_interval, expectation.with_expression(other)), rivals)


def _interval(expectation: Expectation, sample: Sample) -> Interval:
    return sample.interval_under(expectation)


def _mutations(node: Node, failure: Failure) -> Iterator[Mutation]:
    """Yields the trees that are one mistake away, the likeliest first, each with its kind and its number of rivals."""
    yield from mutated(node, _likely)
    leaves = list(dict.fromkeys(leaf for leaf in walk(node) if isinstance(leaf, Input)))
    for one, other in itertools.combinations(leaves, 2):
        yield substituted(node, {one: other, other: one}), "other_function", 2
    yield Input(0), "other_function", 1
    if not failure.lone:
        yield from mutated(node, _other_constants)
    if not failure.lone and failure.sample.actual[failure.sample.bad].any():  # far too many give zero somewhere
        yield from mutated(node, _other_functions)


def mutated(node: Node, changes: Callable[[Apply], Iterator[Mutation]]) -> Iterator[Mutation]:
    if not isinstance(node, Apply):
        return
    yield from changes(node)
    for slot, argument in enumerate(node.arguments):
        for other, kind, rivals in mutated(argument, changes):
            yield with_argument(node, slot, other), kind, rivals


def _likely(node: Apply) -> Iterator[Mutation]:
    first, arguments = node.arguments[0], {Input(slot): each for slot, each in enumerate(node.arguments)}
    for text in _LOOKALIKES.get(node.function, ()):
        yield substituted(_parsed(text), arguments), "other_function", 1
    for argument in node.arguments:
        if not isinstance(argument, Number):
            yield argument, "other_function", 2
    if node.function in ("sub", "div", "pow"):
        yield Apply(node.function, node.arguments[::-1]), "other_function", 1
    if isinstance(first, Apply):  # the two steps in the other order
        yield with_argument(first, 0, with_argument(node, 0, first.arguments[0])), "other_function", 2


@functools.cache
def _parsed(text: str) -> Node:
    return parse("expression", text, ELEMENTWISE_NAMES)


def _other_functions(node: Apply) -> Iterator[Mutation]:
    for name, arity in ARITY.items():
        if name != node.function and arity in (1, len(node.arguments)):
            yield Apply(name, node.arguments[:arity]), "other_function", len(ARITY)


def _other_constants(node: Apply) -> Iterator[Mutation]:
    for slot, argument in enumerate(node.arguments):
        if isinstance(argument, Number):
            kind = "parameter" if node.function in ("leaky_relu", "elu", "clip") else "other_function"
            for value in _COMMON_CONSTANTS:
                yield with_argument(node, slot, Number(value)), kind, len(_COMMON_CONSTANTS)


def with_argument(node: Apply, slot: int, argument: Node) -> Apply:
    return Apply(node.function, (*node.arguments[:slot], argument, *node.arguments[slot + 1 :]))


def substituted(node: Node, parts: Mapping[Any, Node]) -> Node:
    if node in parts or not isinstance(node, Apply):
        return parts.get(node, node)
    return Apply(node.function, tuple(substituted(child, parts) for child in node.arguments))
