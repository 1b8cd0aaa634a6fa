"""A sweep that ends at its first failure, since a count of bugs needs neither the other cases nor shrinking."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import kernelproof as kp
from kernelproof._criteria import Criteria
from kernelproof._sweep.cases import usual_count
from kernelproof._sweep.convention import Convention
from kernelproof._sweep.in_process import InProcess
from kernelproof._sweep.search import Journal, Search
from kernelproof._sweep.space import fitted_to, make_space
from kernelproof._sweep.trial import Bench, Trial


class _Found(Exception):
    pass


class _UntilFailure(Journal):
    def record(self, trial: Trial) -> None:
        if trial.symptom:
            raise _Found(trial)


def first_failure(kernel: Callable[..., object], op: Any, seed: int = 0, **keywords: Any) -> Trial | None:
    """The first case that fails in `kp.sweep` with these arguments."""
    convention, criteria = (
        kind(**{field.name: keywords.pop(field.name) for field in dataclasses.fields(kind) if field.name in keywords})
        for kind in (Convention, Criteria)
    )
    cases, deterministic = keywords.pop("cases", None), keywords.pop("deterministic", True)
    space = fitted_to(make_space(op, **keywords), kernel, convention)
    with kp.Client() as client, contextlib.closing(InProcess(kernel, convention, criteria)) as runner:
        bench = Bench(runner, client, criteria, space.out_dtype, deterministic)
        try:
            Search(bench, space, seed, 1, _UntilFailure()).run(cases or usual_count(space))
        except _Found as found:
            return found.args[0]
    return None
