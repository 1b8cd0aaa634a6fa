"""Lists mistakes in which cells a Conv or a Pool reads: its padding, stride, dilation and window."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._ops.sliding import spatial_names
from kernelproof._ops.window import Axis
from kernelproof._report import Finding

from ...arrays.tiling import Box, Index, positions
from ...compare.findings import wrong
from ...explain.failure import Failure, Hypothesis
from ...explain.terms import OfTerms, with_reference, with_terms
from ...families.selection import TermSelection
from ...families.sum import SumExpectation
from ...families.terms import ReadTerms
from .cells import channels_first, in_layout
from .gather import Border
from .reference import WindowTerms

BORDERS: dict[Border, str] = {
    "edge": "copies of the edge cell",
    "reflect": "a reflection of x",
    "symmetric": "a mirror image of x, edge included",
    "wrap": "cells from the opposite side",
    "next_row": "the cells of the neighbouring row (a missing bounds check)",
}


@dataclass(frozen=True, eq=False)
class WindowMistakes:
    failure: Failure
    expectation: OfTerms

    def __iter__(self) -> Iterator[Hypothesis]:
        if self._borders_hit:
            yield from self._padding_contents()
            yield from self._clamped_starts()
        if not self.failure.lone and self.failure.sample.actual[self.failure.sample.bad].any():
            yield from self._skipped_edges()
        slides = any(axis.outputs > 1 or axis.taps != axis.size for axis in self._axes)
        if slides and self.failure.widespread and self.failure.displaced:
            yield from self.padding_amounts()
            yield from self.steps()

    @property
    def reference(self) -> WindowTerms:
        assert isinstance(self.expectation.reference, WindowTerms)
        return self.expectation.reference

    def with_terms(self, finding: Finding, terms: ReadTerms, rivals: float = 1) -> Hypothesis:
        return with_terms(self.expectation, finding, terms, rivals)

    def with_reference(self, finding: Finding, **changes: Any) -> Hypothesis:
        return with_reference(self.expectation, finding, **changes)

    @property
    def _axes(self) -> tuple[Axis, ...]:
        return self.reference.geometry.axes

    def _with_axes(self, finding: Finding, axes: Sequence[Axis], **changes: Any) -> Iterator[Hypothesis]:
        geometry = self.reference.geometry._replace(axes=tuple(axes))
        yield self.with_reference(finding, geometry=geometry, **changes)
        if self.reference.has_divisor:  # The divisor may still be the right one.
            yield self.with_terms(finding, self.reference.changed(geometry=geometry, **changes).terms)

    @cached_property
    def _borders_hit(self) -> list[str]:
        """Names the borders that the mismatches' windows cross, or none unless every window crosses one."""
        sample = self.failure.sample
        outputs = channels_first(self.reference.geometry, sample.index)[2:]
        crossings = {}
        for name, axis, output in zip(spatial_names(len(outputs)), self._axes, outputs, strict=True):
            start = output[sample.bad] * axis.stride - axis.before
            crossings[f"before the first {name}"] = start < 0
            crossings[f"after the last {name}"] = start + axis.span > axis.size
        counts = np.sum(list(crossings.values()), axis=0)
        return [
            name for name, crosses in crossings.items() if counts.all() and (crosses & (counts == counts.min())).any()
        ]

    def _padding_contents(self) -> Iterator[Hypothesis]:
        def finding(contents: str, mode: str) -> Finding:
            borders = self._borders_hit
            where = "on every border" if len(borders) == 2 * len(self._axes) else " and ".join(borders)
            message = f"The output matches padding with {contents}, {where}."
            return wrong("padding", message, mode=mode, borders=borders)

        def filled(value: float) -> ReadTerms:
            def terms(index: Index, part: Box) -> Array:
                x, _, real = factors = reference.factors(index, part)
                return factors._replace(left=np.where(real, x, np.array(value).astype(x.dtype))).terms

            return terms

        reference, probe = self.expectation.reference, self.failure.probe
        if isinstance(self.expectation, TermSelection):
            yield self.with_terms(finding("zeros", "zeros"), filled(0))
        for border, contents in BORDERS.items():
            if border != "next_row" or len(self._axes) > 1:
                yield self.with_reference(finding(contents, border), border=border)
        yield self.with_terms(finding("ones", "constant"), filled(1), rivals=4)
        value = probe.actual[0]
        if isinstance(self.expectation, SumExpectation):
            per_unit = self.expectation.interval_of_terms(probe.index, filled(1)).value - probe.expected
            value = float(f"{probe.error @ per_unit / (per_unit @ per_unit):.4g}")
        if np.isfinite(value) and value:
            yield self.with_terms(finding(f"the value {value:g}", "constant"), filled(value), rivals=2.0**24)

    def _clamped_starts(self) -> Iterator[Hypothesis]:
        """Supposes that a window that would start in the padding starts at the first cell."""
        reference, geometry = self.reference, self.reference.geometry
        unpadded = tuple(axis._replace(stride=1, before=0) for axis in self._axes)
        moved, fill = reference.changed(geometry=geometry._replace(axes=unpadded)), reference.padding_value

        def terms(index: Index, part: Box, keeps_end: bool) -> Array:
            batch, channel, *outputs = channels_first(geometry, index)
            starts = [output * axis.stride - axis.before for axis, output in zip(self._axes, outputs, strict=True)]
            read = moved.terms(in_layout(geometry, (batch, channel, *(start.clip(0) for start in starts))), part)
            for number, (axis, start) in enumerate(zip(self._axes, starts, strict=True), 1) if keeps_end else ():
                reach = (axis.span + np.minimum(start, 0)).reshape(-1, *[1] * len(part))
                read = np.where(positions(part, number) * axis.dilation < reach, read, fill)
            return read

        if any("before" in border for border in self._borders_hit):
            finding = wrong("padding", "The output matches windows whose start is clamped to x.", mode="clamped")
            yield from (self.with_terms(finding, partial(terms, keeps_end=keeps), 2) for keeps in (True, False))

    def _skipped_edges(self) -> Iterator[Hypothesis]:
        """Supposes a bounds check that is off by one, and takes the first or the last cells for padding."""
        geometry, rank = self.reference.geometry, len(self._axes)
        choices = dict.fromkeys([*((axis,) for axis in range(rank)), tuple(range(rank))])
        for (end, kept), chosen in itertools.product((("first", slice(1, None)), ("last", slice(-1))), choices):
            if any(min(self._axes[axis].size, self._axes[axis].outputs) < 2 for axis in chosen):
                continue  # A lone window has only dropped terms.
            axes = list(self._axes)
            for at in chosen:
                before, after = axes[at].before + (end == "first"), axes[at].after + (end == "last")
                axes[at] = axes[at]._replace(size=axes[at].size - 1, before=before, after=after)
            parts = (slice(None), slice(None), *(kept if at in chosen else slice(None) for at in range(rank)))
            x = self.reference.x[in_layout(geometry, parts)]
            names = " and ".join(spatial_names(rank)[at] for at in chosen)
            message = f"The output matches x with its {end} {names} skipped, as by a bounds check that is off by one."
            yield from self._with_axes(wrong("padding", message, skipped=f"{end} {names}"), axes, x=x)

    def padding_amounts(self) -> Iterator[Hypothesis]:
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

    def steps(self) -> Iterator[Hypothesis]:
        pool = not self.reference.products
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
                if field == "dilation" and set(used) == {1} and any(axis.before for axis in axes):
                    narrower = [new._replace(before=new.before // old) for new, old in zip(axes, due, strict=True)]
                    message = f"{message[:-1]}, in its padding too."
                    yield from self._with_axes(wrong("parameter", message, parameter=name, value=used), narrower)

    def _variants(self, field: str, rules: list[Callable[[Axis, Axis], int]]) -> Iterator[tuple[Axis, ...]]:
        """Applies each rule to every axis, then the first few to one at a time. A rule also sees the mirror axis."""
        axes, rank = self._axes, len(self._axes)
        changed: list[list[Any]] = [
            [rule(axis, mirror) for axis, mirror in zip(axes, axes[::-1], strict=True)] for rule in rules
        ]
        due = [getattr(axis, field) for axis in axes]
        changed += [[*due[:one], values[one], *due[one + 1 :]] for values in changed[:4] for one in range(rank)]
        for values in dict.fromkeys(map(tuple, changed)):
            if list(values) != due:
                yield tuple(axis._replace(**{field: value}) for axis, value in zip(axes, values, strict=True))


def _folded(values: tuple[int, ...]) -> int | tuple[int, ...]:
    return values[0] if len(set(values)) == 1 else values
