"""A case as named whole numbers, for each of which zero is the simplest choice.

Generating draws the numbers at random. Shrinking lowers them, and builds the case again with the same code.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import Any, TypeVar

from .._errors import InvalidArgument
from .deck import Deck

Item = TypeVar("Item")

Genome = dict[str, int]
# These are values by the names of their genes. "stride" stands for "stride 0", "stride 1" and so on.
Layer = Mapping[str, Any]

ANY_WIDTH = "any width"  # In a layer, this gives a size the next of the widths.
# These are hidden sizes and channel counts of well-known networks, with the commonest first.
_WIDTHS = (768, 1024, 384, 4096, 1280, 96, 512, 2048, 320, 3072, 192, 640, 1536, 1000, 5120, 11008, 14336)
_ALIGNED = (8, 16, 24, 32, 32, 40, 64, 64, 128)


class Genes:
    """The genes of a case that leans to the edges."""

    def __init__(self, known: Mapping[str, int], random: Random | None = None) -> None:
        """Genes that are not known are drawn from `random`, or are zero without it."""
        self.genome: Genome = {}
        self.sizes: list[str] = []  # These are the names of the genes that are sizes.
        self._known, self._random = known, random
        mood = random or Random(0)
        # Moods hold for a whole case, so that cases are alike within and unlike each other.
        self.aligned = mood.random() < 0.2  # sizes that fast paths ask for
        self.ordinary = mood.random() < (0.7 if self.aligned else 0.15)  # windows that networks use
        self._square = self.ordinary or mood.random() < 0.2
        self._large_share = mood.choice((0.0, 0.2, 0.35, 0.5))
        self._preferred: dict[str, Any] = {}

    def layers(self, layers: Sequence[Layer]) -> None:
        """An op calls this first, with the problems that every sweep must meet in every dtype."""

    def number(self, name: str, draw: Callable[[Random], int], low: int = 0) -> int:
        """A name like "stride 1" is one dimension's, and in a square case it follows "stride 0"."""
        preferred = self._preference(name)
        return self._gene(name, (lambda _: preferred) if isinstance(preferred, int) else draw, low)

    def weighted(self, name: str, weights: Mapping[int, float], low: int = 0) -> int:
        return self.number(name, lambda random: random.choices(list(weights), list(weights.values()))[0], low)

    def pick(self, name: str, options: Sequence[Item], weights: Mapping[Item, float] | None = None) -> Item:
        """`options` go from simple to exotic. One that has no weight has a weight of 1."""
        if not options:
            raise InvalidArgument(f"{name}: no choice fits the other keywords")
        odds = [weights.get(option, 1) if weights else 1 for option in options]
        position = self._gene(name, lambda random: self._draw_position(random, name, options, odds))
        return options[min(position, len(options) - 1)]

    def size(self, name: str, small: int, large: int, *, boldness: float = 1, alignable: bool = False) -> int:
        """Mostly up to `small`; else up to `large`, and then mostly beside a multiple of a vector or a tile.

        A sweep also takes each size past 65,535 in turn, and gives the alignable ones the widths of networks.
        """
        self.sizes.append(name)
        return self.number(name, lambda random: self._draw_size(random, name, small, large, boldness, alignable), 1)

    def _gene(self, name: str, draw: Callable[[Random], int], low: int = 0) -> int:
        if name not in self.genome:
            leader = f"{name.rpartition(' ')[0]} 0"
            if name in self._known or self._random is None:
                self.genome[name] = self._known.get(name, 0)
            elif self._square and leader in self.genome:
                self.genome[name] = self.genome[leader]
            else:
                self.genome[name] = max(draw(self._random) - low, 0)
        return low + self.genome[name]

    def _preference(self, name: str) -> Any:
        stem, _, dimension = name.rpartition(" ")
        return self._preferred.get(name, self._preferred.get(stem) if dimension.isdigit() else None)

    def _draw_position(self, random: Random, name: str, options: Sequence[Any], odds: Sequence[float]) -> int:
        if name in self._preferred and self._preferred[name] in options:
            return options.index(self._preferred[name])
        return random.choices(range(len(options)), odds)[0]

    def _draw_size(self, random: Random, name: str, small: int, large: int, boldness: float, alignable: bool) -> int:
        if alignable and self.aligned:
            return min(random.choice(_ALIGNED), large)
        if random.random() >= self._large_share * boldness:
            return 1 if random.random() < 0.1 else random.randint(1, small)
        return near_an_edge(random, min(small, large), large)


class _AimedGenes(Genes):
    """These are for a case that has one purpose, which odd data or an odd address would only hide."""

    def __init__(self, random: Random) -> None:
        super().__init__({}, random)
        self._preferred = {"data": "normal", "misaligned": 0, "reused": 0}


class LongGenes(_AimedGenes):
    """The genes of a case with one long axis, which the small other axes keep cheap."""

    def __init__(self, random: Random, name: str, length: int) -> None:
        super().__init__(random)
        self._square = False
        # A sum of one sign grows with the axis, until it overflows or swallows its terms.
        self._preferred |= {name: length, "data": random.choice(("normal", "normal", "positive"))}

    def _draw_size(self, random: Random, name: str, small: int, large: int, boldness: float, alignable: bool) -> int:
        return random.choice((1, 1, 1, 2, 2, 3, 8))


class NetworkGenes(_AimedGenes):
    """The genes of a case from a real network. Layers, their dtypes and their widths are dealt in turn."""

    def __init__(self, random: Random, deck: Deck) -> None:
        super().__init__(random)
        self.aligned = self.ordinary = self._square = True
        self.layer_count = 0
        self._deck, self._layer = deck, 0

    def layers(self, layers: Sequence[Layer]) -> None:
        self.layer_count, self._layer = len(layers), self._deck.deal("layer", len(layers))
        self._preferred |= layers[self._layer]

    def _draw_position(self, random: Random, name: str, options: Sequence[Any], odds: Sequence[float]) -> int:
        if name == "dtypes":
            return self._deck.deal((name, self._layer), len(options))
        return super()._draw_position(random, name, options, odds)

    def _draw_size(self, random: Random, name: str, small: int, large: int, boldness: float, alignable: bool) -> int:
        widths = [width for width in _WIDTHS if large // 256 <= width <= 16 * large]
        if widths and (self._preference(name) == ANY_WIDTH or (alignable and random.random() < 0.6)):
            return widths[self._deck.deal(name, len(widths))]
        return min(random.choice(_ALIGNED), large) if alignable else random.randint(1, small)


def near_an_edge(random: Random, low: int, high: int) -> int:
    size = round(2 ** random.uniform(math.log2(low), math.log2(high)))
    if random.random() < 0.75:
        step = 2 ** max(size.bit_length() - random.choice((1, 1, 1, 2)), 0)
        size = round(size / step) * step + random.choice((-1, -1, 0, 0, 1, 1, 1, 1, 2, 3))
    return max(min(size, high + 3), 1)
