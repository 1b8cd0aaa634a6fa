"""Finds mistakes with special values: NaN and infinities that were made or lost, and misrounded ties."""

from dataclasses import replace

import numpy as np

from kernelproof._expression import ELEMENTWISE_NAMES, Apply, Input, Node, to_text, walk
from kernelproof._report import Finding

from ..arrays.tiling import split, widen
from ..compare.findings import counted, position, wrong
from ..families.map import MapExpectation
from ..numerics.functions import evaluate
from .failure import Failure

_LARGE = 4.0  # no sensible formula overflows on smaller inputs


def special_values(failure: Failure) -> list[Finding]:
    stats, sample = failure.scan.stats, failure.sample
    bad = sample.take(np.flatnonzero(sample.bad))
    made_nan, lost_nan = np.isnan(bad.actual), np.isnan(bad.expected)
    findings = []
    # Finite results are put down to overflow only if there are many to draw the line between good and bad.
    many = 8 <= len(bad.actual) <= len(sample.actual) - 8
    gross = many and bool((np.abs(bad.error) > np.abs(bad.expected) / 4).all())
    lost = ~np.isfinite(bad.actual)
    if (gross or lost.any()) and not lost_nan.any() and (onset := _overflow_onset(failure, finite_too=gross)):
        findings.append(onset)
    elif stats.inf_mismatches:
        made = np.isinf(bad.actual) & np.isfinite(bad.expected)
        smallest = float(np.abs(bad.expected[made]).min(initial=np.inf))
        message = f"{counted(stats.inf_mismatches, 'infinite value')} came out finite, or with the other sign."
        if made.any():
            message = f"{counted(stats.inf_mismatches, 'value')} overflowed, for results as small as {smallest:.6g}."
        findings.append(wrong("overflow", message, count=stats.inf_mismatches))
    if stats.nan_mismatches:
        first = int(np.argmax(made_nan | lost_nan))
        where, count = position([axis[first] for axis in bad.index]), counted(stats.nan_mismatches, "element")
        if lost_nan[first]:
            message = f"NaN was dropped in {count}: {where} is {bad.actual[first]:.6g}, but NaN is due."
        else:
            message = f"NaN was made in {count}: {where} is NaN, but {bad.expected[first]:.6g} is due."
        findings.append(wrong("nan", message, count=stats.nan_mismatches, dropped=bool(lost_nan[first])))
    return findings


def _overflow_onset(failure: Failure, finite_too: bool) -> Finding | None:
    """Finds an input, or a function's argument, whose large values go wrong while its others do not."""
    expectation, sample = failure.expectation, failure.sample
    if not isinstance(expectation, MapExpectation):
        return None
    sample = replace(sample, bad=sample.bad & (finite_too | ~np.isfinite(sample.actual)))
    inputs = expectation.expression_inputs(sample.index)
    unary_calls = [node for node in walk(expectation.tree) if isinstance(node, Apply) and len(node.arguments) == 1]
    for node in dict.fromkeys([*map(Input, range(len(inputs))), *(call.arguments[0] for call in unary_calls[:8])]):
        values = np.broadcast_to(evaluate(node, inputs), sample.bad.shape)
        if not (np.abs(values[sample.bad]) >= _LARGE).all() or not np.isfinite(values[sample.bad]).any():
            continue
        above, below = _nearest_mismatches(node, expectation, failure, finite_too)
        beyond = ((values >= above) | (values <= below)) & np.isfinite(values)
        if np.count_nonzero(beyond & ~failure.sample.bad) > 0.1 * np.count_nonzero(beyond & sample.typical):
            continue
        name = to_text(node, ELEMENTWISE_NAMES)
        edges = [f"{name} {sign} {edge:.6g}" for sign, edge in ((">=", above), ("<=", below)) if np.isfinite(edge)]
        shown = sample.actual[sample.bad][0]
        message = f"An intermediate value overflows for {' and for '.join(edges)}, giving results like {shown:.6g}."
        starts = [edge for edge in (above, below) if np.isfinite(edge)]
        return wrong("overflow", message, input=name, starts_at=starts)
    return None


def _nearest_mismatches(
    node: Node, expectation: MapExpectation, failure: Failure, finite_too: bool
) -> tuple[float, float]:
    """Returns the node's smallest positive value at a mismatch, and its negative one nearest to zero."""
    above, below = np.inf, -np.inf
    for box in split(expectation.shape):
        chosen = failure.mismatched(box) & (finite_too | ~np.isfinite(failure.actual[box]))
        values = evaluate(node, [widen(tensor[box][chosen]) for tensor in expectation.inputs])
        above = min(above, values.min(initial=np.inf, where=values > 0))
        below = max(below, values.max(initial=-np.inf, where=values < 0))
    return float(above), float(below)


def misrounded_ties(failure: Failure) -> Finding | None:
    """Finds that every mismatch is a result half-way between two values that went to the odd one."""
    sample = failure.sample
    error, expected = sample.error[sample.bad], sample.expected[sample.bad]
    if not (np.abs(error) == sample.output.ulp(expected, 0.5)).all():
        return None
    ways = {"away from zero": error * expected > 0, "toward zero": error * expected < 0, "up": error > 0}
    way = next((way for way, holds in ways.items() if holds.all()), "to odd")
    return wrong("ties", f"Ties are rounded {way}, not to the even {sample.output.name}.", rounding=way)
