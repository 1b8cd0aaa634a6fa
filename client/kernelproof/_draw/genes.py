"""A case as named whole numbers, for each of which zero is the simplest choice.

Generating draws the numbers at random. Shrinking lowers them, and builds the case again with the same code.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import TypeVar

from .._errors import InvalidArgument

Item = TypeVar("Item")

Genome = dict[str, int]


class Genes:
    def __init__(self, known: Mapping[str, int], random: Random | None = None) -> None:
        """Genes that are not known are drawn from `random`, or are zero without it."""
        self.genome: Genome = {}
        self._known, self._random = known, random
        mood = random or Random(0)
        # Moods hold for a whole case, so that cases are alike within and unlike each other.
        self.aligned = mood.random() < 0.2  # sizes that fast paths ask for
        self.ordinary = mood.random() < (0.7 if self.aligned else 0.15)  # windows that networks use
        self._square = self.ordinary or mood.random() < 0.2
        self._large_share = mood.choice((0.0, 0.2, 0.35, 0.5))

    def number(self, name: str, draw: Callable[[Random], int], low: int = 0) -> int:
        """A name like "stride 1" is one dimension's, and in a square case it follows "stride 0"."""
        if name not in self.genome:
            leader = f"{name.rpartition(' ')[0]} 0"
            if name in self._known or self._random is None:
                self.genome[name] = self._known.get(name, 0)
            elif self._square and leader in self.genome:
                self.genome[name] = self.genome[leader]
            else:
                self.genome[name] = max(draw(self._random) - low, 0)
        return low + self.genome[name]

    def weighted(self, name: str, weights: Mapping[int, float], low: int = 0) -> int:
        return self.number(name, lambda random: random.choices(list(weights), list(weights.values()))[0], low)

    def pick(self, name: str, options: Sequence[Item], weights: Mapping[Item, float] | None = None) -> Item:
        """`options` go from simple to exotic. One that has no weight has a weight of 1."""
        if not options:
            raise InvalidArgument(f"{name}: no choice fits the other keywords")
        odds = {position: weights.get(option, 1) if weights else 1 for position, option in enumerate(options)}
        return options[min(self.weighted(name, odds), len(options) - 1)]

    def size(self, name: str, small: int, large: int, *, boldness: float = 1, alignable: bool = False) -> int:
        """Mostly up to `small`; else up to `large`, and then mostly beside a multiple of a vector or a tile."""

        def draw(random: Random) -> int:
            if alignable and self.aligned:
                return min(random.choice((8, 16, 24, 32, 32, 40, 64, 64, 128)), large)
            if random.random() >= self._large_share * boldness:
                return 1 if random.random() < 0.1 else random.randint(1, small)
            return near_an_edge(random, min(small, large), large)

        return self.number(name, draw, 1)


def near_an_edge(random: Random, low: int, high: int) -> int:
    size = round(2 ** random.uniform(math.log2(low), math.log2(high)))
    if random.random() < 0.75:
        step = 2 ** max(size.bit_length() - random.choice((1, 1, 1, 2)), 0)
        size = round(size / step) * step + random.choice((-1, -1, 0, 0, 1, 1, 1, 1, 2, 3))
    return max(min(size, high + 3), 1)
