"""Makes a failing case small, with Hypothesis's shrinker."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from hypothesis import HealthCheck, Phase, Verbosity, given, seed, settings
from hypothesis import strategies as st
from hypothesis.database import InMemoryExampleDatabase

from .case import Case, rebuild
from .space import Space

_SMALL_ENOUGH = 32
# A bug in a tail depends on a size's remainder. As digits of its own, that survives while the rest shrinks.
_RADIXES = (2**62, 32, 4)


class _StillFails(Exception):
    pass


def shrink(space: Space, case: Case, still_fails: Callable[[Case], bool]) -> Case:
    for attempt, radix in enumerate(_RADIXES):
        if attempt and case.size <= _SMALL_ENOUGH:
            break
        case = _shrink_digits(space, case, radix, still_fails)
    return case


def _shrink_digits(space: Space, case: Case, radix: int, still_fails: Callable[[Case], bool]) -> Case:
    digits = [
        (name, weight, digit)
        for name, gene in case.genome.items()
        for weight, digit in zip((radix, 1), divmod(gene, radix), strict=True)
        if digit
    ]
    failing = [case]

    def fails(values: Sequence[int]) -> bool:
        genome = dict.fromkeys(case.genome, 0)
        for (name, weight, _), value in zip(digits, values, strict=True):
            genome[name] += weight * value
        candidate = rebuild(space, genome, case.seed)
        if candidate is None or candidate.size > 2 * case.size + _SMALL_ENOUGH or not still_fails(candidate):
            return False
        failing.append(candidate)
        return True

    _minimise([digit for *_, digit in digits], fails)
    return min(failing, key=lambda found: (found.size, sum(found.genome.values())))


def _minimise(start: Sequence[int], fails: Callable[[Sequence[int]], bool]) -> None:
    """Hypothesis shrinks only what it has found itself, so a first run, which can draw nothing simpler than `start`,
    leaves it in a database for a second run to take up. One draw too many keeps it from passing as already shrunk.
    """
    database = InMemoryExampleDatabase()

    def run(bounds: Sequence[tuple[int, int]], is_failure: Callable[[Sequence[int]], bool], *phases: Phase) -> None:
        @settings(
            settings.get_profile("default"),
            database=database,
            phases=phases,
            derandomize=False,
            deadline=None,
            verbosity=Verbosity.quiet,
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        )
        @seed(0)
        @given(st.data())
        def attempt(data: Any) -> None:
            if is_failure([data.draw(st.integers(low, high)) for low, high in bounds]):
                raise _StillFails

        with contextlib.suppress(_StillFails):
            attempt()

    run([(value, value + 1) for value in (*start, 0)], lambda _: True, Phase.generate)
    run([(0, value) for value in start], fails, Phase.reuse, Phase.shrink)
