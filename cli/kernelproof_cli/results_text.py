"""Runs as tables, followed by the failures in full and one last line."""

import math
from collections import defaultdict
from collections.abc import Sequence

from kernelproof._printable import printable, printable_lines
from kernelproof._report.text import figure
from kernelproof._results import Result, Run, overall, tally

from .output import print_table, say

_MOST_IN_FULL = 5
_MOST_LISTED = 20


def print_runs(runs: Sequence[Run], every_case: bool) -> None:
    for run in runs:
        judged = [result for result in run.results if result.status not in ("skipped", "error")]
        if judged and (len(runs) == 1 or every_case):
            say(printable(run.title))
            (_print_cases if every_case else _print_kernels)(judged)
            say()
    for run in runs:
        _print_trouble(run, f" on {printable(run.title)}" if len(runs) > 1 else "")
    for result in runs[0].results:
        if result.status == "skipped":
            say(f"SKIPPED: {printable(result.name)}: {printable(result.reason)}")
    if len(runs) > 1 or runs[0].rounds > 1:
        print_table(["Server", "Device", "UUID", "Host", ">Rounds", "Cases", "Result"], map(_device_row, runs))
        say()
    status, counts = overall(runs)
    nothing = "" if counts.keys() - {"skipped"} else "; nothing ran"
    no_gpu = "; no GPU was tested" if all(run.device and run.device.kind == "cpu" for run in runs) else ""
    say(f"{status.upper()}: {tally(counts)}{nothing}{no_gpu}")


def _print_cases(results: Sequence[Result]) -> None:
    rows = [(result.name, result.kernel or "-", _worst_ratio([result]), result.status) for result in results]
    if any(result.kernel for result in results):
        print_table(["Case", "Kernel", ">Error/bound", "Result"], rows)
    else:
        print_table(["Case", ">Error/bound", "Result"], [(name, *rest) for name, _, *rest in rows])


def _print_kernels(results: Sequence[Result]) -> None:
    groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results:
        op = result.report.problem.partition("(")[0] if result.report is not None else "-"
        groups[op, result.kernel or "-"].append(result)
    rows = []
    for (op, kernel), group in sorted(groups.items()):
        failed = sum(result.failed for result in group)
        rows.append((op, kernel, len(group), failed, _worst_ratio(group), "fail" if failed else "pass"))
    print_table(["Op", "Kernel", ">Cases", ">Failed", ">Error/bound", "Result"], rows)


def _print_trouble(run: Run, place: str) -> None:
    failures = [result for result in run.results if result.failed]
    for result in failures[:_MOST_IN_FULL]:
        parts = [printable_lines(result.reason), "" if result.report is None else str(result.report)]
        say("\n".join([f"FAIL: {printable(result.name)}{place}", *filter(None, parts), ""]))
    rest = failures[_MOST_IN_FULL:] + [result for result in run.results if result.status == "error"]
    for result in rest[:_MOST_LISTED]:
        word, why = ("FAIL", result.summary) if result.failed else ("ERROR", result.reason)
        say(f"{word}: {printable(result.name)}{place}: {printable_lines(why)}")
    if len(rest) > _MOST_LISTED:
        say(f"... and {len(rest) - _MOST_LISTED:,} more; see --html or --json")


def _device_row(run: Run) -> tuple[object, ...]:
    identity = (run.device.name, run.device.uuid or "-", run.device.host) if run.device else ("-", "-", "-")
    return (run.server, *identity, run.rounds if run.device else 0, run.tally, run.status)


def _worst_ratio(results: Sequence[Result]) -> str:
    ratios = [result.bound_ratio for result in results if not math.isnan(result.bound_ratio)]
    return figure(max(ratios)) if ratios else "-"
