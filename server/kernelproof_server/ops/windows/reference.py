"""Describes the terms of an op whose elements each read a window of the input."""

import math
from typing import Any

from kernelproof._ops.sliding import spatial_names
from kernelproof._ops.window import Geometry

from ...families.terms import Terms, Unit


class WindowTerms(Terms):
    """Describes terms whose axes are the channels that one element reads, then the taps."""

    geometry: Geometry

    @property
    def padding_value(self) -> Any:
        """Returns the term that changes no result."""
        return 0

    @property
    def units(self) -> list[Unit]:
        channels, *window = self.term_shape
        spatial, taps = tuple(range(1, 1 + len(window))), math.prod(window)
        by_channel, by_tap = (0, *spatial), (*spatial, 0)
        units = [Unit(self.term_nouns[0], by_channel, channels), Unit(self.term_nouns[1], by_tap, taps)]
        if channels > 1 and taps > 1:
            units.append(Unit("term (in channel-major order)", by_channel, self.term_count))
            units.append(Unit("term (in tap-major order)", by_tap, self.term_count))
        for axis, name, size in zip(spatial, spatial_names(len(window)), window, strict=True):
            if size < taps:
                units.append(Unit(f"window {name}", (axis, *(other for other in by_channel if other != axis)), size))
        return units
