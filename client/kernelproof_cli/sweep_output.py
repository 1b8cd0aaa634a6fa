"""The results of a sweep of each op, as text, JSON, JUnit and folders."""

import dataclasses
import shlex
import tempfile
from pathlib import Path
from typing import Any

from kernelproof import SweepResult
from kernelproof._problem import Problem
from kernelproof._report import report_document
from kernelproof._sweep.result import Failure, cause_text, error_text
from kernelproof._sweep.trial import Trial

from .case_folders import write_cases
from .formats.op_document import op_to_document
from .kernels import CommandKernel
from .output import print_json, say
from .publish import write_files
from .results import Result, Run


def keep_failures(results: dict[str, SweepResult], root: Path | None, program: CommandKernel | None) -> None:
    """A command's failures are always kept, and their snippets become commands."""
    failures = [failure for result in results.values() for failure in result.failures]
    if not failures or not (root or program):
        return
    root = root or Path(tempfile.mkdtemp(prefix="kernelproof-failures-"))
    names = iter(write_cases(root, [Problem(failure._problem, failure.op, failure.inputs) for failure in failures]))
    if program is None:
        return
    for result in results.values():
        for position, failure in enumerate(result.failures):
            folder = root / next(names)
            snippet = f"{program.for_folder(folder)}\nkernelproof verify {shlex.quote(str(folder))}\n"
            result.failures[position] = dataclasses.replace(failure, snippet=snippet)


def publish_sweeps(results: dict[str, SweepResult], as_json: bool, junit: Path | None) -> int:
    """Returns the exit status. Of several ops, the kernel may skip all but one."""
    totals = {key: sum(getattr(result, key) for result in results.values()) for key in ("ran", "skipped", "failed")}
    passed = totals["ran"] > 0 and not totals["failed"]
    if as_json:
        failures = [_failure_document(failure) for result in results.values() for failure in result.failures]
        print_json({"passed": passed, **totals, "failures": failures})
    else:
        for name, result in results.items():
            say(
                f"SKIPPED: every {name} case"
                if totals["ran"] and not result.ran
                else str(result) + "\n" * bool(result.failures)
            )
        if len(results) > 1 and any(result.failed == result.ran > 0 for result in results.values()):
            say("Every case of an op failed. If the kernel does not implement that op, name those it does with --op.")
    run = Run("kernelproof sweep")
    for name, result in results.items() if junit else ():
        for number, trial in enumerate(result._trials, 1):
            run.add(_result(f"{name} {number}: {trial.case.signature}", trial, result))
    write_files([run], None, junit)
    return int(not passed)


def _result(name: str, trial: Trial, sweep: SweepResult) -> Result:
    if trial.skipped:
        return Result(name, "skipped", reason=str(trial.error) or "not implemented")
    if not trial.symptom:
        return Result(name, "pass", seconds=trial.seconds)
    return Result(
        name,
        "fail",
        reason=f"{cause_text(trial)}\n\nThe sweep, with its failures shrunk:\n{sweep}",
        seconds=trial.seconds,
    )


def _failure_document(failure: Failure) -> dict[str, Any]:
    return {
        "problem": failure._problem,
        "op": op_to_document(failure.op),
        "inputs": [
            None if array is None else {"dtype": array.dtype.name, "shape": array.shape} for array in failure.inputs
        ],
        "report": None if failure.report is None else report_document(failure.report),
        "error": None if failure.error is None else error_text(failure.error),
        "snippet": failure.snippet,
    }
