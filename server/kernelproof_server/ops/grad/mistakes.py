"""Lists the mistakes in a convolution's gradients: a flipped filter, windows that overwrite, or the wrong group."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._ops import ConvTranspose
from kernelproof._ops.sliding import spatial_names
from kernelproof._ops.window import Geometry
from kernelproof._report import Finding

from ...arrays.tiling import Box, Index
from ...compare import causes
from ...compare.findings import wrong
from ...explain.dropped import dropped_from_sum, may_lack_terms
from ...explain.expressions import function_mistakes
from ...explain.failure import Failure, Hypothesis
from ...explain.terms import with_reference, with_terms
from ...families.sum import SumExpectation
from ...families.terms import Terms
from ..conv.mistakes import bias_and_dropped_terms
from ..windows.cells import channels_first, in_layout
from ..windows.mistakes import BORDERS, WindowMistakes
from .data import DataGradient
from .weights import WeightGradient


def sum_of(failure: Failure) -> SumExpectation:
    assert isinstance(failure.expectation, SumExpectation)
    return failure.expectation


def other_windows(failure: Failure) -> Iterator[Hypothesis]:
    """Yields the gradients of the same op with another padding, stride, dilation or window."""
    if failure.widespread:
        windows = WindowMistakes(failure, sum_of(failure))
        yield from windows.padding_amounts()
        yield from windows.steps()


def overwritten(expectation: SumExpectation) -> Iterator[Hypothesis]:
    """Supposes that each window stores its part in the cells under it, where it should add it."""
    reference = expectation.reference

    def only(end: int, index: Index, part: Box) -> Array:
        factors = reference.factors(index, part)
        rows = factors.present.reshape(len(index[0]), -1)[:, ::end]
        return np.where((rows & (rows.cumsum(axis=1) == 1))[:, ::end].reshape(factors.present.shape), factors.terms, 0)

    if not reference.is_long and max(reference.term_shape[1:]) > 1:
        for end, which in ((1, "last"), (-1, "first")):
            message = f"The output matches overlapping windows overwritten and not added: each cell keeps its {which}."
            yield with_terms(expectation, wrong("dropped_terms", message, kept=which), partial(only, end), 2)


def data_mistakes(failure: Failure) -> Iterator[Hypothesis]:
    expectation = sum_of(failure)
    reference = expectation.reference
    assert isinstance(reference, DataGradient)
    yield from _blank_ends(failure, expectation, reference.geometry)
    if failure.widespread:
        for finding, axes in _flips(reference.geometry, "the filter's taps in reverse order"):
            yield with_reference(expectation, finding, w=np.flip(reference.w, axes))
    yield from other_windows(failure)
    if not failure.lone:
        yield from overwritten(expectation)
        yield from _lost_taps(expectation, reference)
    if may_lack_terms(failure):
        yield from bias_and_dropped_terms(failure, expectation, reference.geometry, reference.bias)
    if failure.widespread:
        yield from _misread_groups(expectation, reference.geometry, 1)
    yield from function_mistakes(failure)


def weight_mistakes(failure: Failure) -> Iterator[Hypothesis]:
    expectation = sum_of(failure)
    reference = expectation.reference
    assert isinstance(reference, WeightGradient)
    if may_lack_terms(failure):
        yield from dropped_from_sum(failure, expectation)
    yield from flipped_gradients(failure)
    yield from other_windows(failure)
    if any(axis.before or axis.after for axis in reference.geometry.axes):
        for border, contents in BORDERS.items():
            if border != "next_row" or len(reference.geometry.axes) > 1:
                finding = wrong("padding", f"The output matches padding with {contents}.", mode=border)
                yield with_reference(expectation, finding, border=border)
    if failure.widespread:
        yield from _misread_groups(expectation, reference.geometry, 0)


def flipped_gradients(failure: Failure) -> Iterator[Hypothesis]:
    """Supposes the weight gradient of a true convolution, which is the right one with its taps reversed."""
    expectation, shape = sum_of(failure), failure.actual.shape

    def terms(axes: tuple[int, ...], index: Index, part: Box) -> Array:
        mirrored = (shape[axis] - 1 - at if axis in axes else at for axis, at in enumerate(index))
        return expectation.reference.terms(tuple(mirrored), part)

    for finding, axes in _flips(failure.signature.geometry, "the gradient's taps in reverse order"):
        yield with_terms(expectation, finding, partial(terms, axes))


def _flips(geometry: Geometry, what: str) -> Iterator[tuple[Finding, tuple[int, ...]]]:
    """Yields the filter's axes to reverse: all that have several taps, and then each alone."""
    named = enumerate(zip(spatial_names(len(geometry.axes)), geometry.axes, strict=True), 2 - geometry.channels_last)
    wide = {number: name for number, (name, axis) in named if axis.taps > 1}
    if wide:
        message = f"The output matches {what}: the filter is flipped once too seldom, or once too often."
        yield wrong("filter_flipped", message), tuple(wide)
    for number, name in wide.items() if len(wide) > 1 else ():
        yield wrong("filter_flipped", f"The output matches {what} along its {name} axis.", axis=number), (number,)


def _blank_ends(failure: Failure, expectation: SumExpectation, geometry: Geometry) -> Iterator[Hypothesis]:
    """Supposes that the output ends where it would without output padding, and that the rest is filled in."""
    op, cause = failure.signature.op, "output_padding adds"
    if isinstance(op, ConvTranspose):
        added = np.array(op.output_padding)
    else:
        added = np.array([(axis.size + axis.before + axis.after - axis.span) % axis.stride for axis in geometry.axes])
        cause = "the stride leaves over"

    def computed(index: Index) -> Array:
        ends = np.array([axis.size for axis in geometry.axes]) - added
        return np.asarray((np.array(channels_first(geometry, index)[2:]) < ends[:, None]).all(axis=0))

    def terms(index: Index, part: Box) -> Array:
        return np.where(computed(index).reshape(-1, *[1] * len(part)), expectation.reference.terms(index, part), 0)

    if added.any():
        message = f"The cells that {cause} at the output's end hold no sums, though taps reach them."
        finding = wrong("unwritten", message, output_padding=added)
        yield Hypothesis(finding, lambda sample: sample.interval.scaled(computed(sample.index)))
        yield with_terms(expectation, finding, terms)


def _lost_taps(expectation: SumExpectation, reference: DataGradient) -> Iterator[Hypothesis]:
    """Under a stride, a tap of the filter is not one of the terms' axes, so dropped_from_sum cannot name it."""
    axes = reference.geometry.axes

    def without(lost: dict[int, int], index: Index, part: Box) -> Array:
        over = reference.windows_over(channels_first(reference.geometry, index)[2:], part[1:])
        kept = sum(over[number].taps != tap for number, tap in lost.items())
        return np.where(kept, reference.terms(index, part), 0)

    if reference.term_shape[1:] == tuple(axis.taps for axis in axes):
        return
    for which, taps in (("last", [axis.taps - 1 for axis in axes]), ("first", [0] * len(axes))):
        choices = {"tap": dict(enumerate(taps))}
        if len(axes) > 1:
            choices |= {f"filter {name}": {at: taps[at]} for at, name in enumerate(spatial_names(len(axes)))}
        for noun, lost in choices.items():
            yield with_terms(expectation, causes.dropped_terms(f"the {which} {noun}"), partial(without, lost), 2)


def _misread_groups(expectation: SumExpectation, geometry: Geometry, axis: int) -> Iterator[Hypothesis]:
    """`axis` is the output's, with channels first, that is divided among the groups."""
    reference: Terms = expectation.reference
    per_group = channels_first(geometry, expectation.shape)[axis] // geometry.groups

    def in_first_group(index: Index) -> Index:
        parts = list(channels_first(geometry, index))
        parts[axis] = parts[axis] % per_group
        return in_layout(geometry, tuple(parts))

    def terms(left: Callable[[Index], Index], right: Callable[[Index], Index], index: Index, part: Box) -> Array:
        return np.asarray(reference.factors(left(index), part).left * reference.factors(right(index), part).right)

    for left, right in ((in_first_group, tuple), (tuple, in_first_group)) if geometry.groups > 1 else ():
        finding = wrong(
            "parameter", "The output matches an operand read without its group's offset.", parameter="groups"
        )
        yield with_terms(expectation, finding, partial(terms, left, right), 2)
