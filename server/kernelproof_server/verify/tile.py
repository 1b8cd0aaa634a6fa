"""What the reference expects of one tile of the output, before the cost of its whole band is paid."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from kernelproof._dtypes import FLOAT32, Array

from ..reference.tiling import Where, widen
from .band import Band
from .formats import is_float

_BEYOND_FLOAT32 = (1 << 29) - 1  # the bits of a float64


def in_float32(values: Array, room: Array, away: bool = False) -> Array:
    """Toward zero or away from it, so that a comparison with a power of two keeps its result. `room` is overwritten."""
    bits = np.add(values.view(np.int64), _BEYOND_FLOAT32, out=room.view(np.int64)) if away else values.view(np.int64)
    np.bitwise_and(bits, ~_BEYOND_FLOAT32, out=room.view(np.int64))
    return room.astype(FLOAT32)


class Margins(NamedTuple):
    """A band as flat float32 distances from the reference, which keep their accuracy where its ends would not."""

    reach: Array  # the largest magnitude in the band
    below: Array | None = None  # None for both if the band is exact
    above: Array | None = None
    nan: bool = False  # is acceptable somewhere


class Tile(Protocol):
    @property
    def value(self) -> Array:
        """The reference, exactly, in any dtype that holds it."""

    def margins(self, single: Array) -> Margins:
        """`single` is the flat reference in float32."""

    def part(self, where: Where) -> "Tile":
        """`where` counts from the tile's own corner."""

    def band(self) -> Band: ...


@dataclass(frozen=True, eq=False)
class ExactTile:
    value: Array

    def margins(self, single: Array) -> Margins:
        return Margins(np.abs(single))

    def part(self, where: Where) -> Tile:
        return ExactTile(self.value[where])

    def band(self) -> Band:
        return Band.exactly(widen(self.value) if is_float(self.value.dtype) else self.value)


@dataclass(frozen=True, eq=False)
class BandTile:
    whole: Band

    @property
    def value(self) -> Array:
        return self.whole.value

    def margins(self, single: Array) -> Margins:
        value, low, high, nan = self.whole.map(np.ravel)
        if low is high:
            return Margins(np.abs(single), nan=nan is not None)
        below, above = (np.subtract(*ends, out=np.empty_like(single)) for ends in ((value, low), (high, value)))
        reach = np.negative(low)
        return Margins(in_float32(np.maximum(reach, high, out=reach), reach), below, above, nan is not None)

    def part(self, where: Where) -> Tile:
        return BandTile(self.whole.take(where))

    def band(self) -> Band:
        return self.whole
