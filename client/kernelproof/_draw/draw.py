"""The choices that an op makes for one case. They lean to the edges where kernels go wrong."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .._arguments import Shape
from .._tensors import TensorSpec
from .genes import Genes

Shapes = tuple[Shape | None, ...]
# An input has the case's dtype, unless it is drawn as a TensorSpec, as a boolean mask would be.
DrawnInputs = tuple[Shape | TensorSpec | None, ...]

_LONGEST_ROW = 1 << 17


@dataclass(frozen=True)
class Draw:
    genes: Genes
    choices: Mapping[str, Sequence[Any]]  # The caller has narrowed these parameters and optional inputs.
    ndims: Sequence[int]
    shapes: Shapes  # The caller has given these shapes for the first inputs, and they replace the drawn ones.
    takes_extras: bool = False  # The kernel has arguments for an epilogue's inputs.
    as_written: bool = False  # The kernel gets the op unresolved, so the way in which it is written matters.
    inplace: bool = False  # The kernel may write its output over its first input.

    def given(self, index: int) -> Shape | None:
        return self.shapes[index] if index < len(self.shapes) else None

    def parameter(self, name: str, usual: Sequence[Any] = (), odds: Mapping[Any, float] | None = None) -> Any:
        """One of the caller's choices, or else of `usual`, which goes from simple to exotic."""
        return self.genes.pick(name, self.choices.get(name, usual), odds)

    def has(self, optional_input: str) -> bool:
        return bool(self.parameter(optional_input, (False, True)))

    def ndim(self, odds: Mapping[int, float]) -> int:
        return self.genes.pick("ndim", self.ndims, odds)

    def outer_sizes(self, count: int) -> Shape:
        return tuple(self.genes.size(f"outer{axis}", 5, 256, boldness=0.7) for axis in range(count))

    def row_length(self, rank: int) -> int:
        longest = _LONGEST_ROW if rank < 3 else int(math.sqrt(_LONGEST_ROW))
        return self.genes.size("length", 20, longest, boldness=2.5, alignable=True)

    def broadcast(self, name: str, full: Shape, keep_rank: bool = False) -> Shape:
        """A shape for the input of this name that broadcasts to `full`."""
        genes = self.genes
        shape = [1 if genes.weighted(f"{name}{axis} is 1", {0: 2, 1: 1}) else size for axis, size in enumerate(full)]
        return tuple(shape[0 if keep_rank else genes.weighted(f"{name} rank", {0: 6, 1: 3, 2: 1, 8: 0.5}) :])
