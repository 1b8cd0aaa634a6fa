"""Mistakes in which cells a Conv or a Pool reads, and in which weight meets which cell."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._ops.window import Axis
from kernelproof._report import Finding

from ...reference.conv import ConvReference
from ...reference.pool import PoolReference
from ...reference.tiling import Index
from ...reference.windows import Border, channels_first, channels_first_view, in_layout
from ..findings import spatial_names, wrong
from ..subject import PoolSelection
from ..sums import SumSubject
from .failure import Failure, Hypothesis

_BORDERS: dict[Border, str] = {
    "edge": "copies of the edge cell",
    "reflect": "a reflection of x",
    "symmetric": "a mirror image of x, edge included",
    "wrap": "cells from the opposite side",
    "next_row": "the cells of the neighbouring row (a missing bounds check)",
}


@dataclass(frozen=True, eq=False)
class WindowMistakes:
    failure: Failure
    subject: SumSubject | PoolSelection

    def __iter__(self) -> Iterator[Hypothesis]:
        if self._borders_hit:
            yield from self._padding_contents()
        if self.failure.widespread:
            yield from self._padding_amounts()
            yield from self._steps()
            if isinstance(self.subject.reference, ConvReference):
                yield from self._filters(self.subject.reference)
                yield from self._groups(self.subject.reference)
            yield from self._input_layouts()

    def with_terms(self, finding: Finding, terms: Callable[[Index], Array], rivals: float = 1) -> Hypothesis:
        return _hypothesis(finding, self.subject, terms, rivals)

    def with_reference(self, finding: Finding, **changes: Any) -> Hypothesis:
        reference: Any = replace(self.subject.reference, **changes)
        return _hypothesis(finding, replace(self.subject, reference=reference), reference.terms)

    @property
    def _axes(self) -> tuple[Axis, ...]:
        return self.subject.reference.geometry.axes

    def _with_axes(self, finding: Finding, axes: Sequence[Axis]) -> Iterator[Hypothesis]:
        reference = self.subject.reference
        geometry = reference.geometry._replace(axes=tuple(axes))
        yield self.with_reference(finding, geometry=geometry)
        if isinstance(reference, PoolReference) and reference.kind == "avg":  # the divisor may still be the right one
            yield self.with_terms(finding, replace(reference, geometry=geometry).terms)

    @cached_property
    def _borders_hit(self) -> list[str]:
        """The borders that the mismatches' windows cross; none, unless every one of them crosses some border."""
        sample = self.failure.sample
        outputs = channels_first(self.subject.reference.geometry, sample.index)[2:]
        crossings = {}
        for name, axis, output in zip(spatial_names(len(outputs)), self._axes, outputs, strict=True):
            start = output[sample.bad] * axis.stride - axis.before
            crossings[f"before the first {name}"] = start < 0
            crossings[f"after the last {name}"] = start + axis.span > axis.size
        counts = np.sum(list(crossings.values()), axis=0)
        alone = [name for name, crosses in crossings.items() if (crosses & (counts == counts.min())).any()]
        return alone if counts.all() else []

    def _padding_contents(self) -> Iterator[Hypothesis]:
        def finding(contents: str, mode: str) -> Finding:
            borders = self._borders_hit
            where = "on every border" if len(borders) == 2 * len(self._axes) else " and ".join(borders)
            message = f"The output matches padding with {contents}, {where}."
            return wrong("padding", message, mode=mode, borders=borders)

        def filled(value: float) -> Callable[[Index], Array]:
            def terms(index: Index) -> Array:
                if isinstance(reference, ConvReference):
                    x, w, real = reference.operands(index)
                    return np.asarray(np.where(real, x, value) * w)
                x, real = reference.cells(index)
                return np.where(real, x, np.array(value).astype(x.dtype))

            return terms

        reference, probe = self.subject.reference, self.failure.probe
        if isinstance(self.subject, PoolSelection):
            yield self.with_terms(finding("zeros", "zeros"), filled(0))
        for border, contents in _BORDERS.items():
            if border != "next_row" or len(self._axes) > 1:
                yield self.with_reference(finding(contents, border), border=border)
        yield self.with_terms(finding("ones", "constant"), filled(1), rivals=4)
        value = probe.actual[0]
        if isinstance(self.subject, SumSubject):
            per_unit = self.subject.band_of_terms(probe.index, filled(1)(probe.index)).value - probe.expected
            value = float(f"{probe.error @ per_unit / (per_unit @ per_unit):.4g}")
        if np.isfinite(value) and value:
            yield self.with_terms(finding(f"the value {value:g}", "constant"), filled(value), rivals=2.0**24)

    def _padding_amounts(self) -> Iterator[Hypothesis]:
        rules: list[Callable[[Axis, Axis], int]] = [
            lambda axis, _: axis.after,
            lambda axis, _: 0,
            lambda axis, _: max(axis.before - 1, 0),
            lambda axis, _: axis.before + 1,
            lambda axis, _: axis.before + axis.after,
            lambda axis, _: axis.before * axis.dilation,
            lambda axis, _: axis.span // 2,
            lambda _, mirror: mirror.before,
        ]
        for axes in self._variants("before", rules):
            pairs = [
                (new.before, old.before + old.after - new.before) for new, old in zip(axes, self._axes, strict=True)
            ]
            if any(after < 0 and axis.outputs == 1 for (_, after), axis in zip(pairs, self._axes, strict=True)):
                continue  # a lone window that has moved has only dropped terms
            due = [(axis.before, axis.after) for axis in self._axes]
            moved = [name for name, a, b in zip(spatial_names(len(due)), pairs, due, strict=True) if a != b]
            message = (
                f"The windows are shifted in {' and '.join(moved)}: the output matches padding {pairs}, not {due}."
            )
            shifted = [axis._replace(after=after) for axis, (_, after) in zip(axes, pairs, strict=True)]
            yield from self._with_axes(wrong("padding", message, padding=pairs), shifted)

    def _steps(self) -> Iterator[Hypothesis]:
        pool = isinstance(self.subject.reference, PoolReference)
        rules: dict[str, list[Callable[[Axis, Axis], int]]] = {
            "dilation": [lambda *_: 1, lambda _, mirror: mirror.dilation, lambda axis, _: 1 if pool else axis.stride],
            "stride": [
                lambda *_: 1,
                lambda _, mirror: mirror.stride,
                lambda axis, _: axis.taps if pool else axis.dilation,
            ],
            "taps": [lambda _, mirror: mirror.taps, lambda axis, _: axis.taps + 1] if pool else [],
        }
        for field, its_rules in rules.items():
            name = "window" if field == "taps" else field
            for axes in self._variants(field, its_rules):
                used, due = (tuple(getattr(axis, field) for axis in each) for each in (axes, self._axes))
                message = f"The output matches {name}={_folded(used)}, not {name}={_folded(due)}."
                yield from self._with_axes(wrong("parameter", message, parameter=name, value=used), axes)

    def _variants(self, field: str, rules: list[Callable[[Axis, Axis], int]]) -> Iterator[tuple[Axis, ...]]:
        """Each rule on every axis, then the first few on one axis at a time. A rule also sees the mirror axis."""
        axes, rank = self._axes, len(self._axes)
        changed = [[rule(axis, mirror) for axis, mirror in zip(axes, axes[::-1], strict=True)] for rule in rules]
        due = [getattr(axis, field) for axis in axes]
        changed += [[*due[:one], values[one], *due[one + 1 :]] for values in changed[:4] for one in range(rank)]
        for values in dict.fromkeys(map(tuple, changed)):
            if list(values) != due:
                yield tuple(_with_field(axis, field, value) for axis, value in zip(axes, values, strict=True))

    def _filters(self, reference: ConvReference) -> Iterator[Hypothesis]:
        first = 1 if reference.geometry.channels_last else 2
        names = dict(enumerate(spatial_names(len(self._axes)), first))
        wide = [axis for axis in names if reference.w.shape[axis] > 1]
        if wide:
            message = "The output matches a true convolution, with the filter flipped; a cross-correlation is due."
            yield self.with_reference(wrong("filter_flipped", message), w=np.flip(reference.w, tuple(wide)))
        for axis in wide if len(wide) > 1 else []:
            finding = wrong(
                "filter_flipped", f"The output matches the filter flipped in its {names[axis]} axis.", axis=axis
            )
            yield self.with_reference(finding, w=np.flip(reference.w, axis))
        channel = reference.w.ndim - 1 if reference.geometry.channels_last else 1
        for pair, what in (((0, channel), "input and output channels"), (tuple(wide[-2:]), "rows and columns")):
            if len(pair) == 2 and reference.w.shape[pair[0]] == reference.w.shape[pair[1]] > 1:
                finding = wrong("layout", f"The output matches w with its {what} transposed.", tensor="w", axes=pair)
                yield self.with_reference(finding, w=reference.w.swapaxes(*pair))

    def _groups(self, reference: ConvReference) -> Iterator[Hypothesis]:
        geometry = reference.geometry
        groups, per_group = geometry.groups, geometry.out_channels // geometry.groups
        if groups == 1:
            return

        def mixed(x_filter: Callable[[Array], Array], w_filter: Callable[[Array], Array]) -> Callable[[Index], Array]:
            def terms(index: Index) -> Array:
                batch, filters, *outputs = channels_first(geometry, index)
                x = reference.operands(in_layout(geometry, (batch, x_filter(filters), *outputs)))[0]
                return np.asarray(x * reference.load(channels_first_view(geometry, reference.w)[w_filter(filters)]))

            return terms

        def every_group(index: Index) -> Array:
            firsts = (partial(np.full_like, fill_value=group * per_group) for group in range(groups))
            return np.concatenate([mixed(first, np.asarray)(index) for first in firsts], axis=1)

        mistakes = {
            "groups=1: every filter reads the first group's channels": mixed(np.zeros_like, np.asarray),
            "filter k reading group k % groups": mixed(lambda k: k % groups * per_group, np.asarray),
            "every group using the first group's filters": mixed(np.asarray, lambda k: k % per_group),
        }
        if groups <= 16:
            mistakes["groups=1: every filter sums over all groups"] = every_group
        for mistake, terms in mistakes.items():
            yield self.with_terms(wrong("parameter", f"The output matches {mistake}.", parameter="groups"), terms)

    def _input_layouts(self) -> Iterator[Hypothesis]:
        geometry = self.subject.reference.geometry
        other = "channels_first" if geometry.channels_last else "channels_last"
        misread = {}
        for name in ("x", "w"):
            tensor = getattr(self.subject.reference, name, None)
            if tensor is not None and tensor.flags.c_contiguous:
                source, target = (-1, 1) if geometry.channels_last else (1, -1)
                misread[name] = np.moveaxis(tensor.reshape(np.moveaxis(tensor, source, target).shape), target, source)
            elif tensor is not None and (raw := memory_order(tensor)) is not None:
                message = f"The output matches {name} read as if it were contiguous, with its strides ignored."
                yield self.with_reference(wrong("layout", message, tensor=name), **{name: raw})
        for name, tensor in misread.items():
            message = f"The output matches {name} read as if its memory were {other}."
            yield self.with_reference(wrong("layout", message, tensor=name), **{name: tensor})


def memory_order(tensor: Array) -> Array | None:
    """What a kernel sees if it takes a permuted tensor's memory for a contiguous one's."""
    dense = tensor.transpose(np.argsort(tensor.strides, kind="stable")[::-1])
    return dense.reshape(tensor.shape) if dense.flags.c_contiguous and not tensor.flags.c_contiguous else None


def _hypothesis(
    finding: Finding, subject: SumSubject | PoolSelection, terms: Callable[[Index], Array], rivals: float = 1
) -> Hypothesis:
    def values(index: Index) -> Array:
        if isinstance(subject, PoolSelection):
            return subject.reference.select(terms(index))
        return subject.values_of(index, terms(index).reshape(len(index[0]), -1).sum(axis=1))

    return Hypothesis(finding, lambda sample: subject.band_of_terms(sample.index, terms(sample.index)), rivals, values)


def _with_field(axis: Axis, field: str, value: Any) -> Axis:
    return axis._replace(**{field: value})


def _folded(values: tuple[int, ...]) -> int | tuple[int, ...]:
    return values[0] if len(set(values)) == 1 else values
