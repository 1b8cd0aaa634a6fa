"""Finds a kernel's bugs: generates problems, judges each answer, and shrinks what fails."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable
from typing import Any

from .._arguments import integer, refuse
from .._client import Client
from .._criteria import Criteria
from .._ops import Op
from .._progress import progress_bar
from .._report.text import headline
from .cases import Case, generate
from .result import Failure, SweepResult, Unfinished
from .snippet import python_snippet
from .space import Space, fitted_to, make_space
from .trial import Bench, ChangedInput, Hung, Trial, TwoAnswers, converter

__all__ = ["Failure", "SweepResult", "sweep"]

_MOST_FAILURES = 3
_MOST_HANGS = 3
_FEWEST_FOR_A_PASS = 20
# Skipped cases are drawn again until there are this many, or ten for each case that was asked for.
_MOST_SKIPS = 2000
_MOST_SKIPS_WITH_NONE_RUN = 200
# In calls to the kernel, not in seconds, so that a sweep gives the same result on any machine.
_SHRINK_BUDGET = 400
_HANG_COST = 50


def sweep(
    kernel: Callable[..., object],
    op: Op | type[Op],
    *,
    cases: int = 200,
    seed: int = 0,
    tensors: str = "numpy",
    device: object = None,
    allow: Iterable[str] | str = (),
    ulps: float | None = None,
    client: Client | None = None,
    deterministic: bool = True,
    **narrowing: Any,
) -> SweepResult:
    """Call `kernel(op, *inputs)` on generated problems, and verify each answer.

    Narrow the problems to what the kernel supports with any op parameter (a value pins it; a set offers choices),
    `dtypes`, `ndim`, `bias`, `shapes`, `specials` and `where(op, *shapes)`. The kernel may also raise
    NotImplementedError to skip a case, and another is then drawn. A pass needs 20 cases to have run, or all of `cases`
    if that is fewer. `deterministic=False` accepts a kernel whose last bits vary, as with atomics.
    """
    if not callable(kernel):
        raise refuse("kernel", "a function of (op, *inputs)", kernel)
    if client is not None and not isinstance(client, Client):
        raise refuse("client", "a kp.Client", client)
    cases, seed = integer("cases", cases, 1), integer("seed", seed, 0, 2**64 - 1)
    space = fitted_to(make_space(op, **narrowing), kernel)
    criteria = Criteria(() if allow is None else allow, ulps=ulps)  # type: ignore[arg-type]
    trials: list[Trial] = []
    shrunk_forms: dict[Trial, Trial] = {}
    interrupt = None
    with Client() if client is None else contextlib.nullcontext(client) as judge:
        bench = Bench(kernel, converter(tensors, device), judge, criteria, deterministic)
        try:
            remark = _run(bench, space, cases, seed, trials)
            _shrink_all(bench, space, _representatives(trials), shrunk_forms)
        except KeyboardInterrupt as error:
            interrupt, remark = error, "; interrupted"

    def failure(found: Trial, shrunk: Trial) -> Failure:
        signature = shrunk.case.signature
        inputs = bench.arguments(signature.op, shrunk.case.inputs())
        repeat = isinstance(shrunk.error, ChangedInput | TwoAnswers)
        snippet = python_snippet(kernel, signature.op, inputs, tensors, device, criteria, repeat)
        return Failure(
            signature.op, inputs, shrunk.report, shrunk.error, snippet, str(signature), _origin(found, shrunk)
        )

    skipped, failed = sum(trial.skipped for trial in trials), sum(bool(trial.symptom) for trial in trials)
    ran, needed = len(trials) - skipped, min(cases, _FEWEST_FOR_A_PASS)
    summary = f"{ran:,} {space.op_type.__name__} cases ran, {failed:,} failed, {skipped:,} skipped (seed {seed})"
    summary += remark
    if 0 < ran < needed and not failed and interrupt is None:
        summary += f"; a pass needs {needed} to run"
    pairs = _distinct([(found, shrunk_forms.get(found, found)) for found in _representatives(trials)])
    failures = list(itertools.starmap(failure, pairs))
    result = SweepResult(ran, skipped, failed, failures, summary, ran >= needed and interrupt is None, trials)
    if interrupt is not None:
        raise interrupt from Unfinished(result)
    return result


def _run(bench: Bench, space: Space, cases: int, seed: int, trials: list[Trial]) -> str:
    """Adds to `trials` as it goes, so that an interrupt loses none. Returns why fewer ran than were asked for."""
    ran = skipped = hangs = 0
    with progress_bar(f"Sweeping {space.op_type.__name__}", cases) as advance:
        for case in generate(space, seed):
            trial = bench.attempt(case)
            trials.append(trial if trial.symptom else dataclasses.replace(trial, report=None))
            ran, skipped = ran + (not trial.skipped), skipped + trial.skipped
            hangs += isinstance(trial.error, Hung)
            advance(not trial.skipped)
            if ran == cases:
                return ""
            if hangs == _MOST_HANGS:
                return f"; stopped after {hangs} timeouts"
            if not ran and skipped >= max(cases, _MOST_SKIPS_WITH_NONE_RUN):
                return "; nothing ran, since the kernel skipped every case"
            if skipped >= max(10 * cases, _MOST_SKIPS):
                return "; stopped after too many skips, so narrow the sweep to what the kernel supports"
    return f"; `where` let only {len(trials)} of {cases} through"


def _representatives(trials: list[Trial]) -> list[Trial]:
    """The smallest case of each of the commonest causes."""
    groups: dict[tuple[str | None, str], list[Trial]] = {}
    for trial in trials:
        if trial.symptom:
            groups.setdefault(_cause(trial), []).append(trial)
    # One group of each symptom comes first, so that a crash is not crowded out by wrong answers.
    ranked = sorted(groups.values(), key=lambda group: (group[0].symptom == "imprecise", -len(group)))
    firsts = list({group[0].symptom: group for group in reversed(ranked)}.values())
    chosen = sorted(ranked, key=lambda group: group not in firsts)[: max(_MOST_FAILURES, len(firsts))]
    return [min(group, key=lambda trial: trial.case.size) for group in chosen]


def _shrink_all(bench: Bench, space: Space, failing: list[Trial], shrunk_forms: dict[Trial, Trial]) -> None:
    if not failing:
        return
    with progress_bar("Shrinking", len(failing)) as advance:
        for found in failing:
            shrunk_forms[found] = _shrink(bench, space, found)
            advance()


def _distinct(found_and_shrunk: list[tuple[Trial, Trial]]) -> list[tuple[Trial, Trial]]:
    """Cases that differed may shrink to one cause, and the smallest then stands for them."""
    pairs: dict[tuple[str | None, str], tuple[Trial, Trial]] = {}
    for found, shrunk in found_and_shrunk:
        if _cause(shrunk) not in pairs or shrunk.case.size < pairs[_cause(shrunk)][1].case.size:
            pairs[_cause(shrunk)] = found, shrunk
    return sorted(pairs.values(), key=lambda pair: (pair[1].symptom == "imprecise", pair[1].case.size))


def _shrink(bench: Bench, space: Space, found: Trial) -> Trial:
    from .shrink import shrink  # Hypothesis is slow to import, and a sweep that passes does without it

    if not isinstance(found.error, ChangedInput | TwoAnswers):
        bench = dataclasses.replace(bench, deterministic=False)
    seen, budget = {found.case: found}, _SHRINK_BUDGET

    def still_fails(case: Case) -> bool:
        nonlocal budget
        if case not in seen and budget > 0:
            seen[case] = bench.attempt(case)
            budget -= _HANG_COST if isinstance(seen[case].error, Hung) else 1
        return case in seen and seen[case].resembles(found)

    return seen[shrink(space, found.case, still_fails)]


def _cause(trial: Trial) -> tuple[str | None, str]:
    findings = trial.report.findings if trial.report is not None and trial.error is None else ()
    return trial.symptom, findings[0].kind if findings else ""


def _origin(found: Trial, shrunk: Trial) -> str:
    """A larger case often says more about the cause than the shrunk one does."""
    if found.report is None or _cause(found) == _cause(shrunk):
        return ""
    return f"{found.case.signature}, with {headline(found.report)}"
