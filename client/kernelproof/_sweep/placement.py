"""Where a tensor lies in its buffer: its strides, its alignment, and the poisoned guard bands around it."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from .._arguments import Shape
from .._cuda_tensors import dense_strides
from .._draw.genes import Genes
from .._dtypes import FLOAT8S, FLOATS, Array, DType, limits_of
from .._tensors import TensorSpec
from .convention import Convention

# NaN shows in any arithmetic. A maximum or a minimum may ignore it, but not the other two.
POISONS = ("nan", "highest", "lowest")
_GUARD = 4096  # This many elements hold a block's overrun. A larger tensor's guards also hold some of its rows.
_LARGEST_GUARD = 1 << 16
_VIEWS = {"dense": 3, "sliced": 3, "transposed": 3, "stepped": 2, "expanded": 1, "reversed": 1}


@dataclass(frozen=True)
class Placement:
    """Positions and strides count elements. The regions around the values are "before", "between" and "after"."""

    name: str
    spec: TensorSpec
    strides: Shape
    shift: int = 0  # The values start this far past an aligned address.

    @property
    def is_plain(self) -> bool:
        return not self.shift and self.strides == dense_strides(self.spec.shape)

    @property
    def description(self) -> str:
        """How it differs from a fresh copy."""
        strides = [f"has the strides {self.strides}"] * (self.strides != dense_strides(self.spec.shape))
        shift = [f"is {self.shift * self.spec.dtype.itemsize} byte(s) past an aligned address"] * bool(self.shift)
        return f"{self.name} {' and '.join(strides + shift)}"

    @property
    def span(self) -> slice:
        """The part of the buffer between the two guards."""
        first = self._guard + self.shift
        return slice(first, first + 1 + sum(map(abs, self._extents)))

    @property
    def start(self) -> int:
        """The position of the element whose indices are all 0."""
        return int(self.span.start - sum(extent for extent in self._extents if extent < 0))

    @property
    def length(self) -> int:
        return int(self.span.stop + self._guard)

    @property
    def _extents(self) -> list[int]:
        return [(size - 1) * stride for size, stride in zip(self.spec.shape, self.strides, strict=True)]

    @property
    def _guard(self) -> int:
        return min(1 + self.spec.size // _GUARD, _LARGEST_GUARD // _GUARD) * _GUARD

    def view(self, memory: Array) -> Array:
        step = memory.itemsize
        return np.ndarray(self.spec.shape, memory.dtype, memory, self.start * step, [n * step for n in self.strides])

    def representable(self, values: Array) -> Array:
        """The values, repeated along each axis whose stride is 0."""
        if 0 not in self.strides:
            return values
        first = values[tuple(slice(None if stride else 1) for stride in self.strides)]
        return np.broadcast_to(first, values.shape).copy()

    def buffer(self, values: Array, poison: Array, cleared: Collection[str] = ()) -> Array:
        """The values amid poison. The regions in `cleared` hold zeros."""
        memory = np.full(self.length, poison, self.spec.dtype)
        regions = {"before": slice(self.span.start), "between": self.span, "after": slice(self.span.stop, None)}
        for region in regions.keys() & cleared:
            memory[regions[region]] = 0
        self.view(memory)[...] = values
        return memory

    def overwritten(self, memory: Array, poison: Array) -> Array:
        """The positions outside the tensor that have lost their poison."""
        changed = bits_of(memory) != bits_of(poison)
        self.view(changed)[...] = False
        return np.flatnonzero(changed)

    def region_of(self, position: int) -> str:
        return "before" if position < self.span.start else "after" if position >= self.span.stop else "between"


def bits_of(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def poison_value(poison: str, dtype: DType) -> Array:
    if dtype.kind == "b":
        return np.array(poison != "lowest")
    least, most = limits_of(dtype)
    if poison == "nan" and dtype in FLOATS + FLOAT8S:
        return np.array(np.nan, dtype)
    return np.array(least if poison == "lowest" else most, dtype)


def draw_placement(genes: Genes, name: str, spec: TensorSpec, convention: Convention, written: bool) -> Placement:
    """The elements of a tensor that is `written` to never share an address."""
    misaligned = genes.weighted("misaligned", {0: 3, 1: 1})
    shift = genes.weighted(f"{name} shift", {0: 2, 1: 4, 2: 1, 3: 1, 4: 1}) if misaligned else 0
    free_axes = len(spec.shape) - (convention.strided == "rows")
    if not convention.strided or free_axes < 1:
        return Placement(name, spec, dense_strides(spec.shape), shift)
    lacking = {"expanded": written, "reversed": convention.tensors == "torch"}
    view = genes.pick(f"{name} view", [view for view in _VIEWS if not lacking.get(view)], _VIEWS)
    return Placement(name, spec, _draw_strides(genes, name, spec.shape, view, free_axes), shift)


def _draw_strides(genes: Genes, name: str, shape: Shape, view: str, free_axes: int) -> Shape:
    """Only the first `free_axes` axes lose their dense strides."""
    if view == "dense":
        return dense_strides(shape)
    axis = genes.pick(f"{name} view axis", range(free_axes - 1, -1, -1))
    if view == "transposed":  # One axis moves inward, as the channels of a channels-last tensor have.
        order = list(range(len(shape)))
        order.insert(free_axes - 1, order.pop(max(axis - 1, 0)))
        stored = dense_strides(tuple(shape[source] for source in order))
        return tuple(stored[order.index(source)] for source in range(len(shape)))
    whole = list(shape)  # The view is cut from a dense tensor of this shape.
    if view == "sliced":
        inner = min(axis + 1, len(shape) - 1)
        whole[inner] += genes.pick(f"{name} margin", (1, 3, 16, shape[inner]))
    elif view == "stepped":
        whole[axis] *= 2
    strides = list(dense_strides(tuple(whole)))
    strides[axis] *= {"sliced": 1, "stepped": 2, "expanded": 0, "reversed": -1}[view]
    return tuple(strides)
