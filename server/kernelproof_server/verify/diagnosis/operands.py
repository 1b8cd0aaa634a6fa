"""Mistakes in which weight meets which cell: a flipped filter, the wrong group, an input in the other layout."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from kernelproof._dtypes import Array

from ...reference.conv import ConvReference
from ...reference.terms import ReadTerms
from ...reference.tiling import Box, Index
from ...reference.windows import channels_first, in_layout
from ..findings import spatial_names, wrong
from .failure import Hypothesis
from .windows import WindowMistakes


def operand_mistakes(mistakes: WindowMistakes) -> Iterator[Hypothesis]:
    reference = mistakes.subject.reference
    if isinstance(reference, ConvReference):
        yield from _filters(mistakes, reference)
        yield from _groups(mistakes, reference)
    yield from _input_layouts(mistakes)


def _filters(mistakes: WindowMistakes, reference: ConvReference) -> Iterator[Hypothesis]:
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
    channel = reference.w.ndim - 1 if reference.geometry.channels_last else 1
    for pair, what in (((0, channel), "input and output channels"), (tuple(wide[-2:]), "rows and columns")):
        if len(pair) == 2 and reference.w.shape[pair[0]] == reference.w.shape[pair[1]] > 1:
            finding = wrong("layout", f"The output matches w with its {what} transposed.", tensor="w", axes=pair)
            yield mistakes.with_reference(finding, w=reference.w.swapaxes(*pair))


def _groups(mistakes: WindowMistakes, reference: ConvReference) -> Iterator[Hypothesis]:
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


def _input_layouts(mistakes: WindowMistakes) -> Iterator[Hypothesis]:
    geometry = mistakes.subject.reference.geometry
    other = "channels_first" if geometry.channels_last else "channels_last"
    misread = {}
    for name in ("x", "w"):
        tensor = getattr(mistakes.subject.reference, name, None)
        if tensor is not None and tensor.flags.c_contiguous:
            source, target = (-1, 1) if geometry.channels_last else (1, -1)
            misread[name] = np.moveaxis(tensor.reshape(np.moveaxis(tensor, source, target).shape), target, source)
        elif tensor is not None and (raw := memory_order(tensor)) is not None:
            message = f"The output matches {name} read as if it were contiguous, with its strides ignored."
            yield mistakes.with_reference(wrong("layout", message, tensor=name), **{name: raw})
    for name, tensor in misread.items():
        message = f"The output matches {name} read as if its memory were {other}."
        yield mistakes.with_reference(wrong("layout", message, tensor=name), **{name: tensor})


def memory_order(tensor: Array) -> Array | None:
    """What a kernel sees if it takes a permuted tensor's memory for a contiguous one's."""
    dense = tensor.transpose(np.argsort(tensor.strides, kind="stable")[::-1])
    return dense.reshape(tensor.shape) if dense.flags.c_contiguous and not tensor.flags.c_contiguous else None
