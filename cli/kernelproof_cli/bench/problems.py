"""The benchmark's problems, in the groups that are summarised together."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from kernelproof import Fill
from kernelproof._ops import name_of
from kernelproof._problem import Problem
from kernelproof._quantized import map_parts

from ..ops import WORKLOADS, workloads_for


def grouped_problems() -> Iterator[tuple[str, Problem]]:
    for workloads in WORKLOADS.values():
        yield from workloads.bench_problems()


def group_names() -> list[str]:
    """Each op, and each of its groups."""
    return list({name: None for group, problem in grouped_problems() for name in (name_of(type(problem.op)), group)})


def select_problems(names: list[str]) -> list[tuple[str, Problem]]:
    return [(group, problem) for group, problem in grouped_problems() if {group, name_of(type(problem.op))} & {*names}]


def with_batch(problem: Problem, factor: float) -> Problem:
    """The problem with its batch scaled, to at least 1."""
    inputs, unbatched = list(problem.inputs), workloads_for(problem.op).UNBATCHED_INPUTS

    def scaled(_: str, fill: Any) -> Any:
        is_batched = isinstance(fill, Fill) and fill.shape
        return replace(fill, shape=(max(round(fill.shape[0] * factor), 1), *fill.shape[1:])) if is_batched else fill

    for index, (name, operand) in enumerate(zip(problem.signature.input_names, problem.inputs, strict=False)):
        if name not in unbatched:
            inputs[index] = map_parts(scaled, name, operand)
    return replace(problem, inputs=tuple(inputs))
