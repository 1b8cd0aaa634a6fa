"""A sweep from start to end: the search, the choice of failures, their reduction, and the result."""

from collections import Counter

from .._progress import progress_bar
from .._report.text import headline
from .calling import padded
from .cases import usual_count
from .function import as_given
from .reduction import reduced
from .result import Failure, SweepResult, Unfinished
from .search import Journal, Search
from .snippet import Snippets
from .space import Space
from .trial import Bench, Cause, Trial

_MOST_FAILURES = 3
_FEWEST_FOR_A_PASS = 20


def conduct(
    bench: Bench,
    space: Space,
    cases: int | None,
    seed: int,
    *,
    jobs: int = 1,
    shrink: bool = True,
    journal: Journal | None = None,
) -> SweepResult:
    """An interrupt is raised again, from an Unfinished that holds what had run."""
    cases = cases or usual_count(space)
    search = Search(bench, space, seed, jobs, journal or Journal())
    snippets = Snippets.of(bench.runner.kernel, space.convention, bench.criteria) if space.convention else None
    reduced_forms: dict[Trial, Trial] = {}
    interrupt = None
    try:
        remark = search.run(cases)
        if shrink and (chosen := _representatives(search)):
            with progress_bar("Shrinking", len(chosen)) as advance:
                for found in chosen:
                    reduced_forms[found] = reduced(bench, space, found)
                    advance()
    except KeyboardInterrupt as error:
        interrupt, remark = error, "interrupted"
    ran, skipped, failed = (search.counts[count] for count in ("ran", "skipped", "failed"))
    needed = min(cases, _FEWEST_FOR_A_PASS)
    summary = [f"{ran:,} {space.op_type.__name__} cases ran, {failed:,} failed, {skipped:,} skipped (seed {seed})"]
    summary += [remark] * bool(remark)
    if 0 < ran < needed and not failed and interrupt is None:
        summary.append(f"a pass needs {needed} to run")
    pairs = _distinct([(found, reduced_forms.get(found, found)) for found in _representatives(search)])
    failures = [_failure(bench, snippets, found, shrunk) for found, shrunk in pairs]
    sufficient = ran >= needed and interrupt is None and search.counts["large"] >= space.large
    result = SweepResult(ran, skipped, failed, failures, "; ".join(summary), sufficient, search.trials)
    if interrupt is not None:
        raise interrupt from Unfinished(result)
    return result


def _representatives(search: Search) -> list[Trial]:
    """The smallest case of each of the commonest causes."""
    failed = [trial for trial in search.trials if trial.symptom]
    # An unexplained failure is most likely the same bug as an explained one of the same op and dtype.
    explained = {_setting(trial) for trial in failed if trial.is_explained}
    counts = Counter(trial.cause for trial in failed if trial.is_explained or _setting(trial) not in explained)
    ranked = sorted(counts, key=lambda cause: (cause[0] == "imprecise", -counts[cause]))
    # One cause of each symptom comes first, so that a crash is not crowded out by wrong answers.
    firsts = list({cause[0]: cause for cause in reversed(ranked)}.values())
    chosen = sorted(ranked, key=lambda cause: cause not in firsts)[: max(_MOST_FAILURES, len(firsts))]
    return [search.smallest[cause] for cause in chosen]


def _setting(trial: Trial) -> tuple[object, ...]:
    return trial.symptom, trial.case.op, trial.case.signature.data_dtype


def _distinct(found_and_shrunk: list[tuple[Trial, Trial]]) -> list[tuple[Trial, Trial]]:
    """Cases that differed may shrink to one cause, and the smallest then stands for them."""
    pairs: dict[Cause, tuple[Trial, Trial]] = {}
    for found, shrunk in found_and_shrunk:
        if shrunk.cause not in pairs or shrunk.case.size < pairs[shrunk.cause][1].case.size:
            pairs[shrunk.cause] = found, shrunk
    return sorted(pairs.values(), key=lambda pair: _rank(pair[1]))


def _rank(trial: Trial) -> tuple[bool, bool, int]:
    return trial.symptom == "imprecise", trial.error is None and not trial.is_explained, trial.case.size


def _failure(bench: Bench, snippets: Snippets | None, found: Trial, shrunk: Trial) -> Failure:
    """A command's snippet is written once its failure has a folder."""
    case, inputs, snippet = shrunk.case, shrunk.case.inputs(), ""
    if snippets and bench.runner.kernel is not None:
        inputs = padded(bench.runner.kernel, snippets.convention, case.op, inputs)
        snippet = snippets.write(case, inputs, shrunk.error)
    # A larger case often says more about the cause than the shrunk one does.
    origin = ""
    if found.report is not None and found.cause != shrunk.cause and shrunk.error is None:
        origin = f"{found.case.signature}, with {headline(found.report)}"
    return Failure(as_given(case.op), inputs, shrunk.report, shrunk.error, snippet, shrunk, origin)
