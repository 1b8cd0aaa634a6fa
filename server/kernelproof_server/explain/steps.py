"""Finds a step that was added to an op, a constant that is slightly off, or an epilogue that ran too early."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._expression import ARITY, Apply, Input, Node, Number, to_text, walk

from ..arrays.quantiles import median
from ..compare.findings import wrong
from ..compare.sample import Sample
from ..families.map import MapExpectation
from ..families.sum import SumExpectation
from ..families.terms import Order
from ..numerics.formulas import FORMULAS
from ..numerics.functions import evaluate
from ..numerics.interval import Interval
from .dropped import plural
from .expressions import MOST_NODES, Mutation, fitting, mutated, substituted, with_argument
from .failure import Failure, Hypothesis

_SELF_GATED = ("gelu", "gelu_tanh", "silu", "mish", "hardswish")  # Written out, they repeat their argument.
_CLAMPS = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 15, 16, 20, 30, 32, 50, 64, 80, 88, 100)
_MOST_DIGITS = 5  # With more, a constant was rounded by the compiler, and not by its author.
_MOST_PARTS = 64


def other_steps(failure: Failure) -> Iterator[Hypothesis]:
    expectation = failure.expectation
    if not isinstance(expectation, MapExpectation | SumExpectation) or failure.lone:
        return
    tree = expectation.expression or Input(0)
    if sum(1 for _ in walk(tree)) > MOST_NODES:
        return
    yield from fitting(failure, _added(tree))
    yield from slight_changes(failure)
    yield from _clamped_arguments(failure, tree)
    if isinstance(expectation, SumExpectation) and expectation.epilogue:
        yield from _bias_after_epilogue(expectation)
        yield from _epilogue_on_partial_sums(failure, expectation)


def slight_changes(failure: Failure) -> Iterator[Hypothesis]:
    """Yields the mistakes whose errors are no larger than a fast approximation's."""
    tree = failure.expectation.expression
    if tree is None or sum(1 for _ in walk(tree)) > MOST_NODES:
        return
    for hypothesis in itertools.chain(fitting(failure, mutated(tree, _named)), _other_constants(failure, tree)):
        yield hypothesis._replace(closely_only=True)


def _added(tree: Node) -> Iterator[Mutation]:
    yield Apply("relu", (tree,)), "other_function", 1
    yield Apply("clip", (tree, Number(0.0), Number(6.0))), "other_function", 2
    yield substituted(tree, {Input(0): tree}), "other_function", 2
    for leaf, name in itertools.product(
        dict.fromkeys(each for each in walk(tree) if isinstance(each, Input)), ("add", "mul")
    ):
        if leaf != tree:
            yield Apply(name, (tree, leaf)), "other_function", 8
    yield from ((Apply(name, (tree,)), "other_function", len(ARITY)) for name, arity in ARITY.items() if arity == 1)


def _named(node: Apply) -> Iterator[Mutation]:
    """Yields each named function in place of a formula that may be another one, written out."""
    counts = Counter(each for each in walk(node) if not isinstance(each, Number))
    for argument, name in itertools.product([each for each, count in counts.items() if count > 1][:3], _SELF_GATED):
        yield Apply(name, (argument,)), "other_function", len(_SELF_GATED)


def _clamped_arguments(failure: Failure, tree: Node) -> Iterator[Hypothesis]:
    inputs, names = failure.probe_inputs, failure.expectation.input_names
    calls = dict.fromkeys(node for node in walk(tree) if isinstance(node, Apply) and len(node.arguments) == 1)
    for call in calls:
        (argument,) = call.arguments
        least, name = np.abs(evaluate(argument, inputs)).min(), to_text(argument, names)
        for limit in (float(limit) for limit in _CLAMPS if limit < least):
            clamped = with_argument(call, 0, Apply("clip", (argument, Number(-limit), Number(limit))))
            message = (
                f"The output matches {name} clamped at {limit:g} in magnitude before {call.function}, as by a table."
            )
            finding = wrong("input_range", message, input=name, range=(limit, math.inf), magnitude=True, clamped=True)
            for hypothesis in fitting(failure, [(substituted(tree, {call: clamped}), "input_range", len(_CLAMPS))]):
                yield hypothesis._replace(finding=finding)


def _other_constants(failure: Failure, tree: Node) -> Iterator[Hypothesis]:
    """Fits each constant to the output, in the expression and in the usual formula of each of its functions."""
    probe, inputs = failure.probe, failure.probe_inputs
    formulas = {
        call: substituted(FORMULAS[call.function][0], {Input(slot): each for slot, each in enumerate(call.arguments)})
        for call in walk(tree)
        if isinstance(call, Apply) and call.function in FORMULAS
    }
    written = substituted(tree, formulas)
    given = {each for each in walk(tree) if isinstance(each, Number)}
    for constant in dict.fromkeys(each for each in walk(written) if isinstance(each, Number)):
        due, step = constant.value, constant.value * 2.0**-20
        if not due or not math.isfinite(due) or (constant not in given and 2 * due == round(2 * due)):
            continue
        base = tree if constant in given else written
        slope = (evaluate(substituted(base, {constant: Number(due + step)}), inputs) - evaluate(base, inputs)) / step
        fitted = due + median(probe.error / slope)
        for digits in range(1, _MOST_DIGITS + 1) if math.isfinite(fitted) else ():
            for value in dict.fromkeys(float(f"{each:.{digits}g}") for each in (due, fitted)):
                # A constant that is within a rounding to the storage type is cheaper arithmetic, and no mistake.
                if abs(value - due) > 2 * failure.expectation.arithmetic.storage.unit * abs(due):
                    message = f"The output matches {value:g} in place of the constant {due:.10g}."
                    finding = wrong("parameter", message, parameter="constant", value=value, expected=due)
                    other = substituted(base, {constant: Number(value)})
                    for hypothesis in fitting(failure, [(other, "parameter", 16 * 10.0**digits)]):
                        yield hypothesis._replace(finding=finding)


def _bias_after_epilogue(expectation: SumExpectation) -> Iterator[Hypothesis]:
    def predict(sample: Sample) -> Interval:
        sums, bias = sample.sums(expectation), expectation.reference.bias_at(sample.index)
        before = expectation.finish(sample.index, sums.total - bias, expectation.slack(sample.index, sums))
        return Interval(before.value + bias, before.low + bias, before.high + bias, before.nan).widened(sample.width)

    if expectation.reference.has_bias:
        finding = wrong(
            "other_function", "The output matches the steps in the other order: the epilogue, then the bias."
        )
        yield Hypothesis(finding, predict)


def _epilogue_on_partial_sums(failure: Failure, expectation: SumExpectation) -> Iterator[Hypothesis]:
    reference, count = expectation.reference, expectation.term_count
    for noun, order, size in reference.units:
        lengths = {1 << power for power in range(size.bit_length())} | {size // parts for parts in (2, 3, 4, 8)}
        for length in sorted(each for each in lengths if size / _MOST_PARTS <= each < size):
            cuts = np.append(np.arange(0, size, length), size) * (count // size)
            for running, what in ((True, "the running sum after"), (False, "the partial sum of")):
                message = f"The epilogue runs on partial sums: on {what} each {length} of the {size} {plural(noun)}."
                values = partial(_after_each_part, expectation, order, cuts, running)
                yield Hypothesis(
                    wrong("other_function", message, unit=noun, length=length),
                    partial(_around, values),
                    64,
                    values,
                    count,
                )


def _after_each_part(expectation: SumExpectation, order: Order, cuts: Array, running: bool, sample: Sample) -> Array:
    """Returns the results of an epilogue after each part. The bias joins the last."""
    parts = np.diff(expectation.reference.running_totals(sample.index, order, cuts), axis=0)
    bias = expectation.reference.bias_at(sample.index)
    parts[:-1] -= 0 if bias is None else bias
    if not running:
        return np.asarray(expectation.values_of(sample.index, parts).sum(axis=0))
    return functools.reduce(lambda total, part: expectation.values_of(sample.index, total + part), parts, 0 * parts[0])


def _around(values: Callable[[Sample], Array], sample: Sample) -> Interval:
    predicted = values(sample)
    return Interval.around(predicted, 4 * (np.max(sample.width) + sample.output.ulp(predicted)))
