"""Records the steps of a traced formula, and writes their CUDA text. Numbers become arguments, never text."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from .launches import NeedsCpu

_MOST_STEPS = 3000  # compiling that many takes seconds, and cannot be cancelled
_STEP_NAME = re.compile(r"\bv\d+")


class Formula(NamedTuple):
    text: str  # defines Results formula(operands, constants), OPERANDS and CONSTANTS
    constants: tuple[float, ...]
    operands: int


class Step(NamedTuple):
    c_type: str
    text: str
    unless: tuple[str, str] | None = None  # a condition, and the value where it holds


class Tape:
    def __init__(self) -> None:
        self._names: dict[Step, str] = {}
        self._constants: dict[str, int] = {}
        self._operands = 0

    def operand(self) -> str:
        self._operands += 1
        return f"operands[{self._operands - 1}]"

    def constant(self, number: float) -> str:
        return f"constants[{self._constants.setdefault(number.hex(), len(self._constants))}]"

    def record(self, step: Step) -> str:
        """Records a step, and returns the name of its result."""
        if len(self._names) > _MOST_STEPS:
            raise NeedsCpu
        return self._names.setdefault(step, f"v{len(self._names)}")

    def formula(self, results: Mapping[str, Step]) -> Formula:
        constants = tuple(map(float.fromhex, self._constants)) or (0.0,)
        values = ", ".join(result.text for result in results.values())
        lines = [
            '#include "steps.cuh"',
            f"constexpr int OPERANDS = {self._operands}, CONSTANTS = {len(constants)};",
            "struct Results {",
            *(f"{result.c_type} {name};" for name, result in results.items()),
            "};",
            "DEVICE Results formula(const double (&operands)[OPERANDS], const double (&constants)[CONSTANTS]) {",
            *_lines(self._by_branch(values), None),
            f"return {{{values}}};",
            "}\n",
        ]
        return Formula("\n".join(lines), constants, self._operands)

    def _by_branch(self, results: str) -> dict[str | None, list[tuple[str, Step]]]:
        """Groups the steps under the innermost condition that needs them, so rare cases cost nothing elsewhere."""
        needed_under: dict[str, list[str]] = {name: [] for name in _STEP_NAME.findall(results)}
        branches: dict[str | None, list[tuple[str, Step]]] = {}

        def need(text: str, path: list[str]) -> None:
            for used in _STEP_NAME.findall(text):  # Paths form a tree, so this keeps their common start.
                needed_under[used] = [name for name in needed_under.get(used, path) if name in path]

        for step, name in reversed(self._names.items()):
            if (path := needed_under.get(name)) is not None:
                branches.setdefault(path[-1] if path else None, []).append((name, step))
                need(step.text, path)
                if step.unless:
                    need(step.unless[0], path)
                    need(step.unless[1], [*path, name])
        return branches


def _lines(branches: Mapping[str | None, list[tuple[str, Step]]], branch: str | None) -> Iterator[str]:
    for name, step in reversed(branches.get(branch, [])):
        yield f"{step.c_type} {name} = {step.text};"
        if step.unless:
            yield from (f"if ({step.unless[0]}) {{", *_lines(branches, name), f"{name} = {step.unless[1]};", "}")
