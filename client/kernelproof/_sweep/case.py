"""One case: an op, shapes, a dtype, a pattern of data and places in memory, all built from genes."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._draw.data import pattern_odds
from .._draw.draw import Draw
from .._draw.genes import Genes, Genome
from .._dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INTEGERS, Array
from .._errors import InvalidArgument
from .._ops import Op
from .._quantized import flattened
from .._signature import Signature, signature_of
from .._tensors import TensorSpec
from .convention import Convention
from .function import as_given
from .placement import POISONS, Placement, draw_placement, poison_value
from .schemes import parameter_fill
from .space import Space, takes

LARGE = 2**31
_DTYPE_ODDS = {FLOAT32: 4, FLOAT16: 2, BFLOAT16: 2, FLOAT64: 1.5, **dict.fromkeys(INTEGERS, 0.7)}
_OUTPUT_GUARD = 85  # Few results are this number, whereas a result computed from poison may well be poison.


@dataclass(frozen=True)
class Case:
    signature: Signature[Any]
    op: Op  # The kernel gets this one, which may be unresolved.
    pattern: str
    seed: int
    genome: Genome = field(compare=False)
    period: int | None = None  # Each input repeats this many values, so it is quick to make and short to print.
    placements: tuple[Placement, ...] = ()  # These are for the inputs that are present.
    out_placements: tuple[Placement, ...] = ()
    poison: str = POISONS[0]
    reused: bool = False  # The kernel is first called on ones, and the same tensors are then updated in place.
    cleared: frozenset[tuple[str, str]] = frozenset()  # These regions of these tensors hold zeros and no poison.

    @property
    def size(self) -> int:
        return sum(spec.size for spec in self.signature.inputs if spec)

    @property
    def largest(self) -> int:
        """The number of elements in its largest tensor."""
        return max(spec.size for spec in (*self.signature.inputs, *self.signature.outputs) if spec)

    @property
    def is_large(self) -> bool:
        return self.largest > LARGE

    @property
    def input_count(self) -> int:
        """How many inputs there are, up to the last that is present."""
        return 1 + max(position for position, spec in enumerate(self.signature.inputs) if spec)

    def inputs(self) -> tuple[Any, ...]:
        """Each is an array, a Quantized of arrays, or None. An absent input is left off, unless another follows it."""
        specs = self.signature.tensor_specs
        names = [*self.signature.input_names, *(part.name for part in self.signature.parameters)]
        operands = self.signature.operands(
            lambda name: self._input(name, specs[name], self.seed + 2 * names.index(name))
        )
        return tuple(operands[: self.input_count])

    def named_arrays(self, inputs: Sequence[Any]) -> dict[str, Array]:
        """The tensors that these inputs are made of, in the order of the placements."""
        arrays = [array for array in flattened(inputs, len(inputs)) if array is not None]
        return dict(zip(self.signature.tensor_specs, arrays, strict=True))

    def guard_value(self, placement: Placement) -> Array:
        if placement in self.out_placements:
            return np.array(_OUTPUT_GUARD, placement.spec.dtype)
        return poison_value(self.poison, placement.spec.dtype)

    def _input(self, name: str, spec: TensorSpec, seed: int) -> Array:
        make = self.signature.op._sweep_input
        if name not in self.signature.specs:
            values = parameter_fill(name, spec, self.signature.specs[name.partition("_")[0]].dtype, seed).array()
        elif (fitted := self.signature.op._fitted_input(name, self.signature.specs, seed)) is not None:
            values = fitted
        elif self.period is None or spec.size <= self.period:
            values = make(name, spec, self.pattern, seed)
        else:
            block = make(name, TensorSpec((self.period,), spec.dtype), self.pattern, seed)
            values = np.tile(block, -(-spec.size // self.period))[: spec.size].reshape(spec.shape)
        return next((placed.representable(values) for placed in self.placements if placed.name == name), values)


def build(space: Space, genes: Genes, seed: int) -> Case:
    """Raises InvalidArgument if the genes give no legal problem."""
    convention = space.convention or Convention()
    given = genes.pick("shapes", space.shapes) if space.shapes else ()
    scheme, choices = genes.pick("quantized", space.schemes) if any(space.schemes) else None, space.choices
    if scheme and scheme.is_bare_integers and space.out_dtype is None:  # An int32 output is meant for exact sums.
        choices = {"epilogue": (None,), **choices}
    draw = Draw(genes, choices, space.ndims, given, space.takes_extras, not convention.resolved, convention.inplace)
    op, drawn = space.op_type._draw(draw)
    dtypes = [dtype for dtype in _DTYPE_ODDS if dtype in space.dtypes and dtype in op._dtypes]
    dtype = genes.pick("dtypes", dtypes, _DTYPE_ODDS)
    patterns = pattern_odds(op._adds_up, space.specials and not scheme)  # Quantised data is finite and moderate.
    pattern = genes.pick("data", list(patterns), patterns)
    inputs = (*given, *drawn[len(given) :])
    specs = [entry if entry is None or isinstance(entry, TensorSpec) else TensorSpec(entry, dtype) for entry in inputs]
    signature = signature_of(op, scheme.specs(op, specs) if scheme else specs, space.out_dtype)
    case = Case(signature, signature.op if convention.resolved else op, pattern, seed, genes.genome)
    return case if space.convention is None else _in_memory(case, genes, convention)


def rebuild(space: Space, genome: Genome, seed: int) -> Case | None:
    try:
        case = build(space, Genes(genome), seed)
    except InvalidArgument:
        return None
    return case if is_wanted(space, case) else None


def is_wanted(space: Space, case: Case) -> bool:
    if space.where is None:
        return True
    op, shapes = as_given(case.signature.op), [spec and spec.shape for spec in case.signature.inputs]
    # The function names as many of the shapes as it cares about.
    natural = case.input_count
    counts = itertools.chain(range(natural, len(shapes) + 1), range(natural - 1, -1, -1))
    count = next((count for count in counts if takes(space.where, 1 + count)), natural)
    return bool(space.where(op, *shapes[:count]))


def _in_memory(case: Case, genes: Genes, convention: Convention) -> Case:
    outputs = case.signature.outputs if convention.out else ()
    names = ["out"] if len(outputs) == 1 else [f"out{position}" for position in range(len(outputs))]
    return replace(
        case,
        placements=tuple(
            draw_placement(genes, name, spec, convention, written=convention.inplace and position == 0)
            for position, (name, spec) in enumerate(case.signature.tensor_specs.items())
        ),
        out_placements=tuple(
            draw_placement(genes, name, spec, convention, written=True)
            for name, spec in zip(names, outputs, strict=True)
        ),
        poison=genes.pick("poison", POISONS, {"nan": 2}),
        reused=bool(genes.weighted("reused", {0: 5, 1: 1})),
    )
