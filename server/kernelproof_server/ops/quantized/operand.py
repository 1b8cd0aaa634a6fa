"""Works out the float64 values that a quantised operand stands for: all of them, or chosen ones."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._dtypes import BYTES, FLOAT32, FLOAT64, FLOATS, Array, DType
from kernelproof._scaling import Parameter
from kernelproof._signature import Signature

from ...arrays.tiling import Box, Index, in_parallel, positions, split

# A reader gives a value for each of some cells of an operand.
Reader = Callable[[Index], Array | float]


class Entries(NamedTuple):
    """Holds a scale or a zero point. Along each axis, cell i of the data has entry i // block."""

    name: str
    grid: Array
    block: Shape

    def at(self, cells: Index) -> Array:
        steps = zip(cells, self.block, self.grid.shape, strict=True)
        return decoded(self.grid[tuple(cell // block % size if size > 1 else 0 for cell, block, size in steps)])

    def within(self, box: Box) -> Array:
        """Returns the entries of a box of the data, in a shape that broadcasts to it."""
        steps = list(zip(box, self.block, self.grid.shape, strict=True))
        own = [slice(part.start // block, -(-part.stop // block)) for part, block, _ in steps]
        entries = decoded(self.grid[tuple(own)])
        for axis, (part, block, size) in enumerate(steps):
            if size > 1 and block > 1:
                entries = entries.take(positions((part,), 0) // block - own[axis].start, axis)
        return entries


class Level(NamedTuple):
    scale: Entries | None
    zero_point: Entries | None


@dataclass(frozen=True, eq=False)
class Operand:
    name: str
    data: Array
    levels: tuple[Level, ...]  # A plain or a bare operand has none.
    term_axes: tuple[int, ...]  # One sum runs along these axes of the data.

    @classmethod
    def of(cls, signature: Signature[Any], inputs: Any, slot: int, term_axes: tuple[int, ...]) -> "Operand":
        def entries(part: Parameter | None) -> Entries | None:
            return part and Entries(part.name, inputs[part.slot].reshape(part.grid), part.block)

        levels = (Level(entries(level.scale), entries(level.zero_point)) for level in signature.levels(slot))
        return cls(signature.input_names[slot], inputs[slot], tuple(filter(any, levels)), term_axes)

    @property
    def is_plain(self) -> bool:
        return self.data.dtype in FLOATS

    @property
    def scales(self) -> list[Entries]:
        return [level.scale for level in self.levels if level.scale]

    @property
    def zero_points(self) -> list[Entries]:
        return [level.zero_point for level in self.levels if level.zero_point]

    def entries_in_a_sum(self, entries: Entries) -> int:
        return int(np.prod([entries.grid.shape[axis] for axis in self.term_axes]))

    def values(self) -> Array:
        """Returns the values in a dtype that holds them, and that NumPy converts quickly."""
        if not self.levels and self.data.dtype in FLOATS + BYTES:
            return self.data
        return self._whole(lambda box: self._dequantized(decoded(self.data[box]), lambda each: each.within(box)))

    def magnitudes(self) -> Array:
        """Returns (|data| + |zero_point|) |scale|, the size of what a kernel handles if it subtracts last."""

        def of_box(box: Box) -> Array:
            values = np.abs(decoded(self.data[box]))
            for scale, zero_point in self.levels:
                values += np.abs(zero_point.within(box)) if zero_point else 0
                values *= np.abs(scale.within(box)) if scale else 1
            return values

        return self._whole(of_box, FLOAT32)

    def at(self, cells: Index, misread: Mapping[str, Reader]) -> Array:
        """Returns chosen values, for a kernel that reads the data or some parameters, by name, in another way."""
        data = misread[self.name](cells) if self.name in misread else decoded(self.data[cells])
        return self._dequantized(data, lambda each: misread.get(each.name, each.at)(cells))

    def scale_at(self, cells: Index) -> Array:
        return functools.reduce(np.multiply, (scale.at(cells) for scale in self.scales), np.ones(()))

    def _dequantized(self, values: Any, read: Callable[[Entries], Array | float]) -> Array:
        for scale, zero_point in self.levels:
            values = values - read(zero_point) if zero_point else values
            values = values * read(scale) if scale else values
        return np.asarray(values)

    def _whole(self, of_box: Callable[[Box], Array], dtype: DType | None = None) -> Array:
        whole = np.empty(self.data.shape, dtype or (FLOAT64 if self.levels else FLOAT32))
        in_parallel(lambda box: whole.__setitem__(box, of_box(box)), split(whole.shape))
        return whole


def decoded(values: Array) -> Array:
    """Returns a copy in float64. For the one-byte types of ml_dtypes, a table is several times quicker than a cast."""
    if values.itemsize > 1 or values.dtype in BYTES:
        return np.array(values, FLOAT64)
    return np.asarray(_table(values.dtype).take(np.asarray(values).view(np.uint8)))


@functools.cache
def _table(dtype: DType) -> Array:
    with np.errstate(invalid="ignore"):
        return np.arange(256, dtype=np.uint8).view(dtype).astype(FLOAT64)


def dequantized_bytes(signature: Signature[Any]) -> int:
    """Returns the most that a verdict keeps of x and w: their values, their magnitudes and their cells' numbers."""
    return sum(signature.input(slot).size for slot in (0, 1)) * (8 + 4 + 8)
