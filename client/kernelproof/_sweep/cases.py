"""Whole cases: an op, shapes, a dtype and a pattern of data, drawn until they are legal, wanted and cheap."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random
from typing import Any

from .._dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, FLOATS, INTEGERS, Array, DType
from .._errors import InvalidArgument
from .._ops import Conv, Pool, TopK
from .._ops.pool import SELECTING_KINDS
from .._signature import Signature, signature_of
from .._tensors import TensorSpec
from . import data
from .genes import Genes, Genome
from .ops import Builder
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

    def inputs(self) -> tuple[Array | None, ...]:
        """A Conv's bias is left off, unless there is one or extras follow it."""
        is_conv = isinstance(self.signature.op, Conv)
        # A Conv's other inputs stay finite and moderate, so that its output still says something about x.
        others = self.pattern if not is_conv or self.pattern in ("integers", "positive") else "normal"
        arrays = [
            spec and data.make_data(others if at else self.pattern, *spec, self.seed + 2 * at, 1024 if is_conv else 1)
            for at, spec in enumerate(self.signature.inputs)
        ]
        return tuple(arrays[:-1] if arrays[-1] is None else arrays)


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
    op, shapes = Builder(space, genes).build()
    selects = isinstance(op, TopK) or (isinstance(op, Pool) and op.kind in ("max", "min"))
    dtypes = [dtype for dtype in _DTYPE_ODDS if dtype in space.dtypes and (selects or dtype in FLOATS)]
    dtype = genes.pick("dtypes", dtypes, _DTYPE_ODDS)
    sums = isinstance(op, Conv) or (isinstance(op, Pool) and op.kind not in SELECTING_KINDS)
    patterns = data.pattern_odds(sums, space.specials)
    pattern = genes.pick("data", list(patterns), patterns)
    signature = signature_of(op, [None if shape is None else TensorSpec(shape, dtype) for shape in shapes])
    return Case(signature, pattern, seed, genes.genome)


def _cost(signature: Signature[Any]) -> float:
    """As a share of what one case may cost."""
    outputs = signature.outputs[0].size
    terms = 0
    if isinstance(signature.op, Conv):
        terms = outputs * math.prod(signature.input(1).shape[1:])
    elif isinstance(signature.op, Pool):
        terms = 8 * outputs * math.prod(axis.taps for axis in signature.geometry.axes)  # no BLAS helps with these
    return max(terms / _MOST_TERMS, max(outputs, *(spec.size for spec in signature.inputs if spec)) / _MOST_ELEMENTS)


def _is_wanted(space: Space, case: Case) -> bool:
    if space.where is None:
        return True
    op, shapes = case.signature.op, [spec and spec.shape for spec in case.signature.inputs]
    # The function names as many of the shapes as it cares about.
    natural = len(shapes) - (shapes[-1] is None)
    counts = itertools.chain([natural, len(shapes)], range(natural - 1, -1, -1))
    count = next((count for count in counts if takes(space.where, 1 + count)), natural)
    return bool(space.where(op, *shapes[:count]))
