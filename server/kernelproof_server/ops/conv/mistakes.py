"""Lists a Conv kernel's own mistakes: a flipped filter, the wrong group, or another channel's bias."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._ops.sliding import spatial_names
from kernelproof._ops.window import Geometry

from ...arrays.tiling import Box, Index, widen
from ...compare import causes
from ...compare.findings import wrong
from ...explain.dropped import dropped_from_sum, may_lack_terms
from ...explain.expressions import function_mistakes
from ...explain.failure import Failure, Hypothesis
from ...explain.terms import bias_multiples, with_bias
from ...families.sum import SumExpectation
from ...families.terms import ReadTerms
from ..windows.cells import channels_first, in_layout
from ..windows.mistakes import WindowMistakes
from .reference import ConvReference


def conv_mistakes(failure: Failure, windows: WindowMistakes) -> Iterator[Hypothesis]:
    expectation, reference = failure.expectation, windows.reference
    assert isinstance(expectation, SumExpectation)
    assert isinstance(reference, ConvReference)
    of_terms: Iterator[Hypothesis] = iter(())
    if may_lack_terms(failure):
        of_terms = bias_and_dropped_terms(failure, expectation, reference.geometry, reference.bias)
    if reference.is_long:  # Its budget lasts for few hypotheses, so the likeliest go first.
        yield from of_terms
    yield from windows
    if failure.widespread and failure.displaced:
        yield from _misread_filters(windows, reference)
        yield from _misread_groups(windows, reference)
    yield from of_terms
    yield from function_mistakes(failure)


def bias_and_dropped_terms(
    failure: Failure, expectation: SumExpectation, geometry: Geometry, bias: Array | None
) -> Iterator[Hypothesis]:
    yield from bias_multiples(failure, expectation)
    if bias is not None:
        yield from _misread_bias(expectation, geometry, widen(bias))
    yield from dropped_from_sum(failure, expectation)


def _misread_bias(expectation: SumExpectation, geometry: Geometry, bias: Array) -> Iterator[Hypothesis]:
    def channel(index: Index) -> Array:
        return channels_first(geometry, index)[1]

    misread: dict[str, Callable[[Index], Array]] = {
        "the first channel's everywhere": lambda index: bias[0 * channel(index)],
        "indexed within the group": lambda index: bias[channel(index) % (len(bias) // geometry.groups)],
        "the next channel's": lambda index: bias[(channel(index) + 1) % len(bias)],
        "the previous channel's": lambda index: bias[channel(index) - 1],
        "indexed by flat offset": lambda index: bias[np.ravel_multi_index(index, expectation.shape) % len(bias)],
    }
    for mistake, used in misread.items():
        yield with_bias(expectation, causes.bias(mistake), used, len(misread))


def _misread_filters(mistakes: WindowMistakes, reference: ConvReference) -> Iterator[Hypothesis]:
    first = 1 if reference.geometry.channels_last else 2
    names = dict(enumerate(spatial_names(len(reference.geometry.axes)), first))
    wide = [axis for axis in names if reference.w.shape[axis] > 1]
    if wide:
        message = "The output matches a true convolution, with the filter flipped; a cross-correlation is due."
        yield mistakes.with_reference(wrong("filter_flipped", message), w=np.flip(reference.w, tuple(wide)))
    for axis in wide if len(wide) > 1 else []:
        finding = wrong(
            "filter_flipped", f"The output matches the filter flipped in its {names[axis]} axis.", axis=axis
        )
        yield mistakes.with_reference(finding, w=np.flip(reference.w, axis))


def _misread_groups(mistakes: WindowMistakes, reference: ConvReference) -> Iterator[Hypothesis]:
    geometry = reference.geometry
    groups, per_group = geometry.groups, geometry.out_channels // geometry.groups
    if groups == 1:
        return

    def mixed(x_filter: Callable[[Array], Array], w_filter: Callable[[Array], Array]) -> ReadTerms:
        def terms(index: Index, part: Box) -> Array:
            batch, filters, *outputs = channels_first(geometry, index)
            x = reference.factors(in_layout(geometry, (batch, x_filter(filters), *outputs)), part).left
            return np.asarray(x * reference.weights(w_filter(filters), part))

        return terms

    def every_group(index: Index, part: Box) -> Array:
        firsts = (partial(np.full_like, fill_value=group * per_group) for group in range(groups))
        return np.concatenate([mixed(first, np.asarray)(index, part) for first in firsts], axis=1)

    misreadings = {
        "groups=1: every filter reads the first group's channels": mixed(np.zeros_like, np.asarray),
        "filter k reading group k % groups": mixed(lambda k: k % groups * per_group, np.asarray),
        "every group using the first group's filters": mixed(np.asarray, lambda k: k % per_group),
    }
    if groups <= 16:
        misreadings["groups=1: every filter sums over all groups"] = every_group
    for mistake, terms in misreadings.items():
        yield mistakes.with_terms(wrong("parameter", f"The output matches {mistake}.", parameter="groups"), terms)
