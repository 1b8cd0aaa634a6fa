"""Deals choices in turn. Drawn at random, some would be missing from every sweep."""

from collections import Counter
from collections.abc import Hashable

# A choice gives up its turn after this many rejected cases, so one that never fits holds up no other.
_REJECTIONS_A_TURN = 50


class Deck:
    def __init__(self) -> None:
        self._uses: Counter[tuple[Hashable, int]] = Counter()
        self._dealt: list[tuple[Hashable, int]] = []

    def deal(self, name: Hashable, count: int) -> int:
        """The first of `count` positions among those that this name has used least."""
        position = min(range(count), key=lambda position: self._uses[name, position])
        self._dealt.append((name, position))
        return position

    def settle(self, accepted: bool) -> None:
        """Counts all that was dealt for one case."""
        for card in self._dealt:
            self._uses[card] += _REJECTIONS_A_TURN if accepted else 1
        self._dealt.clear()
