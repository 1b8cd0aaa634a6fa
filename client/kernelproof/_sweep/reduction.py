"""Makes a failure fit to report: small, with the same cause, checked in a new process, and traced to a guard."""

import contextlib
import dataclasses
import itertools

from .calling import GUARDS
from .case import Case
from .function import Function
from .literals import MOST_SPELLED_OUT
from .misbehaviour import ChangedInput, Fatal, Hung, ReadOutside, TwoAnswers
from .runner import Arrays
from .space import Space
from .trial import Bench, Trial, same_answer

# The budget counts small cases and not seconds, so that a sweep gives the same result on any machine.
_BUDGET = 400
_HANG_COST = 50
_CRASH_COST = 20
_FUNCTION_COST = 4  # A function is traced for each case, and its failure is searched for the step at fault.
_ELEMENTS_A_CASE = 30_000
_PERIODS = (7, 61)

_NOT_CHECKED = (
    "The kernel cannot be imported in a new process, so this case was not run alone. "
    "If the snippet passes, the kernel keeps state from earlier calls."
)
_PASSES_ALONE = (
    "This case does not fail so when it is run alone in a new process. The kernel keeps state from earlier calls, "
    "such as a cached launch, or it depends on a setting of this process, or it fails only at times."
)
_UNSHRUNK = "This case is not shrunk, since the smaller one does not fail so when it is run alone in a new process."


def reduced(bench: Bench, space: Space, found: Trial) -> Trial:
    if found.case.is_large or not bench.runner.usable:
        return found
    if not isinstance(found.error, ChangedInput | TwoAnswers):
        bench = dataclasses.replace(bench, deterministic=False)
    trial = _shrunk(bench, space, found)
    if bench.runner.kernel is None or not bench.runner.usable:
        return trial
    alone = _fails_alone(bench, trial)
    if alone is None:
        trial = dataclasses.replace(trial, remark=_NOT_CHECKED)
    elif not alone and trial.case != found.case and _fails_alone(bench, found):
        trial = dataclasses.replace(found, remark=_UNSHRUNK)
    elif not alone:
        return dataclasses.replace(trial, remark=_PASSES_ALONE)
    return trial if trial.error else dataclasses.replace(trial, error=_stray_read(bench, trial.case))


def _has_cause_of(trial: Trial, original: Trial) -> bool:
    """A smaller case may explain what a larger one did not, but it must not lose an explanation."""
    return trial.resembles(original) and (trial.cause == original.cause or not original.is_explained)


def _shrunk(bench: Bench, space: Space, found: Trial) -> Trial:
    from .shrink import shrink  # Hypothesis is slow to import, and a sweep that passes does without it.

    failing, passing, budget = {found.case: found}, set[Case](), _BUDGET

    def still_fails(case: Case) -> bool:
        nonlocal budget
        if case not in failing and case not in passing and budget > 0 and bench.runner.usable:
            trial = bench.attempt(case)
            budget -= _cost(trial)
            if _has_cause_of(trial, found):
                failing[case] = trial
                _drop_larger_files(failing)
            else:
                passing.add(case)
        return case in failing

    case = shrink(space, found.case, still_fails)
    if case.size > MOST_SPELLED_OUT:  # Values that repeat keep the snippet short.
        budget = _BUDGET
        case = next(filter(still_fails, (dataclasses.replace(case, period=period) for period in _PERIODS)), case)
    return failing[case]


def _drop_larger_files(failing: dict[Case, Trial]) -> None:
    """A simulator's files may be huge, and only one of the smallest cases is kept in the end."""
    smallest = min(case.size for case in failing)
    for case, trial in failing.items():
        if trial.files and case.size > smallest:
            failing[case] = dataclasses.replace(trial, files=None)


def _cost(trial: Trial) -> int:
    if isinstance(trial.error, Hung | Fatal):
        return _HANG_COST if isinstance(trial.error, Hung) else _CRASH_COST
    return (_FUNCTION_COST if isinstance(trial.case.op, Function) else 1) + trial.case.largest // _ELEMENTS_A_CASE


def _fails_alone(bench: Bench, trial: Trial) -> bool | None:
    """None if there is no way to tell."""
    if (runner := bench.runner.fresh()) is None:
        return None
    with contextlib.closing(runner):
        return _has_cause_of(dataclasses.replace(bench, runner=runner).attempt(trial.case), trial)


def _stray_read(bench: Bench, case: Case) -> ReadOutside | None:
    """Finds the poison that the answer depends on, by putting zeros in its place."""
    inputs, names = case.inputs(), [placement.name for placement in (*case.placements, *case.out_placements)]
    suspects = {(name, region): GUARDS[region].format(name) for name, region in itertools.product(names, GUARDS)}
    suspects |= {(out.name, "inside"): f"what {out.name} held before the call" for out in case.out_placements}

    def answer(*cleared: tuple[str, str]) -> Arrays | None:
        if not bench.runner.usable:
            return None
        return bench.runner.call(dataclasses.replace(case, cleared=frozenset(cleared)), inputs).answer

    usual = answer()
    if same_answer(usual, answer(*suspects)):
        return None
    for suspect, description in suspects.items():
        changed = answer(suspect)
        # Both answers must repeat, or the kernel is merely erratic.
        if not same_answer(usual, changed) and same_answer(changed, answer(suspect)) and same_answer(usual, answer()):
            fault = "reads it, or leaves part of it unwritten" if suspect[1] == "inside" else "reads out of bounds"
            return ReadOutside(f"the answer depends on {description}, so the kernel {fault}")
    return None
