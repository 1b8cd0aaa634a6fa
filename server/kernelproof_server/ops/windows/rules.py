"""Tells the judge what holds for any op with a sliding window: its layouts, its border and its shifts."""

from collections.abc import Iterator

from kernelproof._arguments import Shape
from kernelproof._ops.window import Geometry

from ...arrays.tiling import Box
from ...explain.failure import Failure, Hypothesis
from ...explain.rules import Rules
from ...explain.terms import OfTerms
from .cells import in_layout
from .mistakes import WindowMistakes
from .shapes import window_shapes


class WindowRules(Rules):
    @property
    def geometry(self) -> Geometry:
        return self.signature.geometry

    def windows(self, failure: Failure) -> WindowMistakes:
        assert isinstance(failure.expectation, OfTerms)
        return WindowMistakes(failure, failure.expectation)

    def shifts(self, failure: Failure) -> Iterator[Hypothesis]:
        return self.windows(failure).padding_amounts()

    def wrong_shapes(self) -> Iterator[tuple[str, Shape]]:
        return window_shapes(self.geometry)

    @property
    def strides(self) -> Shape:
        return in_layout(self.geometry, (1, 1, *(axis.stride for axis in self.geometry.axes)))

    @property
    def layouts(self) -> dict[Shape, str]:
        last = len(self.shape) - 1
        if self.geometry.channels_last:
            return {(0, last, *range(1, last)): "channels_first"}
        return {(0, *range(2, last + 1), 1): "channels_last"}

    @property
    def interior(self) -> Box:
        """Returns the outputs whose windows cross no padding, less the first and the last."""
        inner = []
        for axis in self.geometry.axes:
            start, stop = -(-axis.before // axis.stride), (axis.size + axis.before - axis.span) // axis.stride + 1
            inner.append(slice(max(start, 1), max(min(stop, axis.outputs - 1), 0)) if axis.outputs > 2 else slice(None))
        return in_layout(self.geometry, (slice(None), slice(None), *inner))
