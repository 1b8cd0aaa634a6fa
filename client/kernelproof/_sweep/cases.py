"""A sweep's cases, drawn until they are legal, wanted and cheap.

Most lean to the edges. Among them come layers of real networks, cases with one long axis, and twins of other cases.
"""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator
from random import Random

from .._draw.deck import Deck
from .._draw.genes import Genes, Genome, LongGenes, NetworkGenes
from .._dtypes import FLOATS, DType
from .._errors import InvalidArgument
from .case import LARGE, Case, build, is_wanted, rebuild
from .space import Space

# A default sweep has this many cases of each sort, or more layers if each would not otherwise meet each dtype.
_SHARES = {"edge": 120, "network": 48, "long": 24, "twin": 8}
_MOST_ELEMENTS = 150_000
_MOST_TERMS = 4_000_000
_AIMED_COST = 2.5  # A layer or a long case may cost this many times more than the limits above.
_PATIENCE = 200  # rejections in a row, after which the search borrows from accepted cases and spends more
_HOLD_OUT = 30
_HOLD_OUT_UNTIL = 200  # By this many cases, each dtype has met all the data that it can.
_MOST_REJECTIONS = 10_000
_AIMED_ATTEMPTS = 100
_MOST_MISSES = 5  # A sort of case is given up once this many in a row could not be drawn.
_LONG = 2**16  # A CUDA grid's second and third axes end here, and so does a 16-bit index.
_PAST_LONG = (1, 1, 3, 8, 64, 128, 1024, 4465)
_LARGE_PERIOD = 1021  # It is prime, so an index that wraps at a power of two reads other values.
_LARGE_TERMS = 64  # A large case may have this many terms for each element.
_LARGE_AXIS = 2**24  # Longer rows take too much memory to judge.


def usual_count(space: Space) -> int:
    """The number of cases in a default sweep."""
    return sum(_shares(space).values())


def generate(space: Space, seed: int) -> Iterator[Case]:
    """Ends only when `where` lets no more through. Raises InvalidArgument if the keywords allow no problem at all."""
    source, shares, drawn = _Source(space, seed), _shares(space), Counter[str]()
    aimed = {"network": source.network, "long": source.long, "twin": source.twin}
    misses = Counter({"long": _MOST_MISSES} if space.shapes else {})
    while True:
        sort = min(shares, key=lambda sort: (drawn[sort] + 1) / shares[sort])
        drawn[sort] += 1
        case = None
        if sort in aimed and misses[sort] < _MOST_MISSES:
            case = source.first_fit(aimed[sort])
            misses[sort] = 0 if case else misses[sort] + 1
        if (case := case or source.edge()) is None:
            return
        yield case


def generate_large(space: Space, seed: int) -> Iterator[Case]:
    """Layers that are stretched along one axis to just past 2^31 elements, in the narrowest float type."""
    narrowest = min(space.dtypes, key=lambda dtype: (dtype not in FLOATS, dtype.itemsize))
    source = _Source(dataclasses.replace(space, dtypes=(narrowest,)), seed)
    for longest in (_LARGE_AXIS, 2 * LARGE):
        while case := source.first_fit(lambda: source.large(longest), 10 * _AIMED_ATTEMPTS):  # noqa: B023
            yield case


def _shares(space: Space) -> dict[str, int]:
    genes = NetworkGenes(Random(0), Deck())
    with contextlib.suppress(InvalidArgument):
        build(space, genes, 0)
    pairings = genes.layer_count * min(len(space.dtypes), len(FLOATS))
    return _SHARES | {"network": max(_SHARES["network"], pairings)}


class _Source:
    """Draws cases of each sort, and remembers what they have covered."""

    def __init__(self, space: Space, seed: int) -> None:
        self._space, self._random, self._deck = space, Random(f"{space.op_type.__name__} {seed}"), Deck()
        self._accepted: list[Case] = []
        self._met: set[tuple[DType, str]] = set()
        self._sizes: dict[str, None] = {}  # These are the names of all the sizes that the op has drawn, in order.

    def edge(self) -> Case | None:
        legal, random = bool(self._accepted), self._random
        for rejections in range(1, _MOST_REJECTIONS + 1):
            known = {}
            if self._accepted and rejections > _PATIENCE:
                known = self._most_genes_of(random.choice(self._accepted))
            try:
                case = self._build(Genes(known, self._fork()))
            except InvalidArgument as error:
                if not legal and rejections > 10 * _PATIENCE:
                    raise InvalidArgument(f"no {self._space.op_type.__name__} fits these keywords: {error}") from None
                continue
            legal, dtype = True, case.signature.data_dtype
            pairing = dtype, case.pattern if dtype in FLOATS else ""
            # Every fourth case holds out a while for data that its dtype has not met, such as float16 subnormals.
            if len(self._accepted) in range(3, _HOLD_OUT_UNTIL, 4) and pairing in self._met and rejections < _HOLD_OUT:
                continue
            if self._fits(case, max(1, rejections / _PATIENCE)):
                self._accepted.append(case)
                self._met.add(pairing)
                return case
        return None

    def first_fit(self, attempt: Callable[[], Case | None], attempts: int = _AIMED_ATTEMPTS) -> Case | None:
        for _ in range(attempts):
            try:
                case = attempt()
            except InvalidArgument:
                case = None
            self._deck.settle(accepted=case is not None)
            if case:
                return case
        return None

    def network(self) -> Case | None:
        case = self._build(NetworkGenes(self._fork(), self._deck))
        return case if self._fits(case, _AIMED_COST) else None

    def long(self) -> Case | None:
        if not self._sizes:
            return None
        name = list(self._sizes)[self._deck.deal("long", len(self._sizes))]
        length = _LONG + self._random.choice(_PAST_LONG)
        case = self._build(LongGenes(self._fork(), name, length))
        if case.genome.get(name) != length - 1 or case.largest < _LONG:
            return None
        # A stride shortens the axis, and it should be long in the output too.
        if _LONG // 8 < (outputs := max(case.signature.outputs[0].shape, default=1)) <= _LONG:
            case = build(self._space, Genes(case.genome | {name: length * length // (outputs - 1)}), case.seed)
        return case if self._fits(case, _AIMED_COST) else None

    def twin(self) -> Case | None:
        """An earlier case's shapes and dtypes with other parameters, for a cache whose key lacks one."""
        if not self._accepted:
            return None
        earlier = self._random.choice(self._accepted)
        genes = Genes(earlier.genome, self._fork())
        build(self._space, genes, 0)
        sizes = {name: earlier.genome[name] for name in genes.sizes}
        case = self._build(Genes(self._most_genes_of(earlier) | sizes, self._fork()))
        new, old = case.signature, earlier.signature
        alike = (new.inputs, new.outputs) == (old.inputs, old.outputs)
        return case if alike and new.op != old.op and is_wanted(self._space, case) else None

    def large(self, longest: int) -> Case | None:
        genes = NetworkGenes(self._fork(), self._deck)
        layer = self._build(genes)
        if not genes.sizes:
            return None
        name = self._random.choice(genes.sizes)
        unit = build(self._space, Genes(layer.genome | {name: _LONG - 1}), 0).largest / _LONG
        length = int(1.02 * LARGE / unit)
        case = rebuild(self._space, layer.genome | {name: length}, layer.seed) if length < longest else None
        if case is None or not LARGE < case.largest < 1.5 * LARGE or _terms(case) > _LARGE_TERMS * LARGE:
            return None
        if any(placement.length > 1.5 * LARGE for placement in (*case.placements, *case.out_placements)):
            return None
        return dataclasses.replace(case, period=_LARGE_PERIOD)

    def _most_genes_of(self, case: Case) -> Genome:
        return {name: gene for name, gene in case.genome.items() if self._random.random() < 0.7}

    def _fork(self) -> Random:
        """Each case has its own generator, so that what one draws for its memory does not change the next."""
        return Random(self._random.getrandbits(64))

    def _build(self, genes: Genes) -> Case:
        case = build(self._space, genes, self._random.getrandbits(48))
        self._sizes |= dict.fromkeys(genes.sizes)
        return case

    def _fits(self, case: Case, allowance: float) -> bool:
        cost = max(_terms(case) / _MOST_TERMS, case.largest / _MOST_ELEMENTS)
        return bool(self._space.shapes or cost <= allowance) and is_wanted(self._space, case)


def _terms(case: Case) -> int:
    work = case.signature.own_work
    return work.multiply_adds + 8 * work.steps  # No BLAS helps with steps.
