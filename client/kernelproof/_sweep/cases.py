"""Whole cases: an op, shapes, a dtype and a pattern of data, drawn until they are legal, wanted and cheap."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random
from typing import Any

from .._draw.data import pattern_odds
from .._draw.draw import Draw
from .._draw.genes import Genes, Genome
from .._dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, FLOATS, INTEGERS, Array, DType
from .._errors import InvalidArgument
from .._signature import Signature, signature_of
from .._tensors import TensorSpec
from .space import Space, takes

_DTYPE_ODDS = {FLOAT32: 4, FLOAT16: 2, BFLOAT16: 2, FLOAT64: 1.5, **dict.fromkeys(INTEGERS, 0.7)}
_MOST_ELEMENTS = 150_000
_MOST_TERMS = 4_000_000
_PATIENCE = 200  # rejections in a row, after which the search borrows from accepted cases and spends more
_HOLD_OUT = 30
_MOST_REJECTIONS = 10_000


@dataclass(frozen=True)
class Case:
    signature: Signature[Any]
    pattern: str
    seed: int
    genome: Genome = field(compare=False)

    @property
    def size(self) -> int:
        return sum(spec.size for spec in self.signature.inputs if spec)

    @property
    def input_count(self) -> int:
        """How many inputs there are, up to the last that is present."""
        return 1 + max(position for position, spec in enumerate(self.signature.inputs) if spec)

    def inputs(self) -> tuple[Array | None, ...]:
        """An absent input is left off, unless another follows it."""
        op, named = self.signature.op, zip(self.signature.input_names, self.signature.inputs, strict=True)
        return tuple(
            spec and op._sweep_input(name, spec, self.pattern, self.seed + 2 * position)
            for position, (name, spec) in enumerate(itertools.islice(named, self.input_count))
        )


def generate(space: Space, seed: int) -> Iterator[Case]:
    """Ends only when `where` lets no more through. Raises InvalidArgument if the keywords allow no problem at all."""
    random = Random(f"{space.op_type.__name__} {seed}")
    accepted: list[Genome] = []
    met: set[tuple[DType, str]] = set()
    legal, rejections, complaint = False, 0, ""
    while rejections < _MOST_REJECTIONS:
        rejections += 1
        known = {}
        if accepted and rejections > _PATIENCE:
            known = {name: gene for name, gene in random.choice(accepted).items() if random.random() < 0.7}
        try:
            case = _build(space, Genes(known, random), random.getrandbits(48))
        except InvalidArgument as error:
            complaint = str(error)
            if not legal and rejections > 10 * _PATIENCE:
                raise InvalidArgument(f"no {space.op_type.__name__} fits these keywords: {complaint}") from None
            continue
        legal = True
        dtype = case.signature.data_dtype
        pairing = dtype, case.pattern if dtype in FLOATS else ""
        # Every fourth case holds out a while for data that its dtype has not met, such as float16 subnormals.
        if len(accepted) % 4 == 3 and pairing in met and rejections < _HOLD_OUT:
            continue
        affordable = space.shapes or _cost(case.signature) <= max(1, rejections / _PATIENCE)
        if affordable and _is_wanted(space, case):
            accepted.append(case.genome)
            met.add(pairing)
            rejections = 0
            yield case


def rebuild(space: Space, genome: Genome, seed: int) -> Case | None:
    try:
        case = _build(space, Genes(genome), seed)
    except InvalidArgument:
        return None
    return case if _is_wanted(space, case) else None


def _build(space: Space, genes: Genes, seed: int) -> Case:
    given = genes.pick("shapes", space.shapes) if space.shapes else ()
    op, drawn = space.op_type._draw(Draw(genes, space.choices, space.ndims, given))
    dtypes = [dtype for dtype in _DTYPE_ODDS if dtype in space.dtypes and dtype in op._dtypes]
    dtype = genes.pick("dtypes", dtypes, _DTYPE_ODDS)
    patterns = pattern_odds(op._adds_up, space.specials)
    pattern = genes.pick("data", list(patterns), patterns)
    inputs = (*given, *drawn[len(given) :])
    specs = [entry if entry is None or isinstance(entry, TensorSpec) else TensorSpec(entry, dtype) for entry in inputs]
    return Case(signature_of(op, specs), pattern, seed, genes.genome)


def _cost(signature: Signature[Any]) -> float:
    """As a share of what one case may cost."""
    outputs, work = signature.outputs[0].size, signature.own_work
    terms = work.multiply_adds + 8 * work.steps  # no BLAS helps with steps
    return max(terms / _MOST_TERMS, max(outputs, *(spec.size for spec in signature.inputs if spec)) / _MOST_ELEMENTS)


def _is_wanted(space: Space, case: Case) -> bool:
    if space.where is None:
        return True
    op, shapes = case.signature.op, [spec and spec.shape for spec in case.signature.inputs]
    # The function names as many of the shapes as it cares about.
    natural = case.input_count
    counts = itertools.chain(range(natural, len(shapes) + 1), range(natural - 1, -1, -1))
    count = next((count for count in counts if takes(space.where, 1 + count)), natural)
    return bool(space.where(op, *shapes[:count]))
