"""What a list of results comes to on the command line: an exit code and a JSON document."""

from collections.abc import Sequence
from typing import Any

from kernelproof._report import report_document
from kernelproof._results import Result, Run, overall

from .signals import interrupt_exit_code


def interrupted(interrupt: KeyboardInterrupt) -> Result:
    """Stands for the cases that did not run, so that the others do not add up to a pass."""
    return Result("the rest", "error", reason="interrupted", error_exit_code=interrupt_exit_code(interrupt))


def exit_code(runs: Sequence[Run]) -> int:
    """A failure outranks an error. Having only skipped cases is bad input."""
    status, _ = overall(runs)
    if status == "error":
        return max([2, *(result.error_exit_code for run in runs for result in run.results)])
    return int(status == "fail")


def runs_document(runs: Sequence[Run]) -> dict[str, Any]:
    status, counts = overall(runs)
    return {
        "passed": status == "pass",
        "counts": dict(counts),
        "runs": [
            {
                "server": run.server,
                "version": run.version,
                "device": run.device and vars(run.device),
                "passed": run.status == "pass",
                "rounds": run.rounds,
                "counts": dict(run.counts),
                "cases": [_result_document(result) for result in run.results],
            }
            for run in runs
        ],
    }


def _result_document(result: Result) -> dict[str, Any]:
    return {
        "name": result.name,
        "status": result.status,
        "reason": result.reason or None,
        "kernel": result.kernel,
        "seconds": result.seconds,
        "report": None if result.report is None else report_document(result.report),
    }
