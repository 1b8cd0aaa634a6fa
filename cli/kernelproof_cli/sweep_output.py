"""The results of a sweep of each op, as text, JSON, JUnit and folders."""

import contextlib
import dataclasses
import shlex
import tempfile
from pathlib import Path
from typing import Any

from kernelproof import SweepResult
from kernelproof._problem import Problem
from kernelproof._report import report_document
from kernelproof._results import Result, Run
from kernelproof._results.junit import junit_xml
from kernelproof._results.provenance import Provenance
from kernelproof._sweep.misbehaviour import error_text
from kernelproof._sweep.result import Failure, cause_text
from kernelproof._sweep.trial import Trial

from .case_folders import write_cases
from .command_kernel import CommandKernel, plain_name
from .formats.op_document import op_to_document
from .formats.own_json import operand_document
from .output import print_json, say
from .results import interrupted
from .signals import interrupt_exit_code
from .writing import write_text


@dataclasses.dataclass
class Sweeps:
    provenance: Provenance
    results: dict[str, SweepResult] = dataclasses.field(default_factory=dict)  # by the op's name
    interrupt: KeyboardInterrupt | None = None

    @property
    def failures(self) -> list[Failure]:
        return [failure for result in self.results.values() for failure in result.failures]

    @property
    def passed(self) -> bool:
        """Of several ops, the kernel may skip all but one."""
        implemented = [result for result in self.results.values() if result.ran]
        return bool(implemented) and all(implemented) and self.interrupt is None

    def total(self, count: str) -> int:
        return sum(getattr(result, count) for result in self.results.values())


def keep_failures(sweeps: Sweeps, root: Path | None, program: CommandKernel | None, seed: int) -> None:
    """A command's failures are always kept, with the files that it wrote, and their snippets become commands."""
    if not sweeps.failures or not (root or program):
        return
    root = root or Path(tempfile.mkdtemp(prefix="kernelproof-failures-"))
    names = iter(write_cases(root, list(map(_as_problem, sweeps.failures)), seed))
    if program is None:
        return
    plain_root = plain_name(root)
    for result in sweeps.results.values():
        for position, failure in enumerate(result.failures):
            name = next(names)
            if failure._trial.files:
                failure._trial.files.move_into(root / name)
            # An earlier run's answer must not stand in for one that the command fails to write.
            rerun = f"rm -f {plain_root / name}/actual*.bin; {program.for_folder(plain_root / name)}"
            snippet = f"{rerun}\nkernelproof verify {shlex.quote(str(root / name))}\n"
            result.failures[position] = dataclasses.replace(failure, snippet=snippet)


def _as_problem(failure: Failure) -> Problem:
    signature = failure._trial.case.signature
    return Problem(failure._problem, signature.op, failure.inputs, signature.outputs[0].dtype)


def publish_sweeps(sweeps: Sweeps, as_json: bool, html: Path | None, junit: Path | None) -> int:
    """Returns the exit status."""
    with contextlib.ExitStack() as last_first:  # Each form is tried whatever becomes of the others.
        last_first.callback(_print_document if as_json else _print_text, sweeps)
        if html:
            last_first.callback(_write_html, html, sweeps)
        if junit:
            write_text(junit, junit_xml([_as_run(sweeps)], sweeps.provenance))
    if sweeps.interrupt is not None and not sweeps.total("failed"):
        return interrupt_exit_code(sweeps.interrupt)
    return int(not sweeps.passed)


def _print_document(sweeps: Sweeps) -> None:
    totals = {count: sweeps.total(count) for count in ("ran", "skipped", "failed")}
    outcome = {"passed": sweeps.passed, "interrupted": sweeps.interrupt is not None, **totals}
    failures = list(map(_failure_document, sweeps.failures))
    print_json({**dataclasses.asdict(sweeps.provenance), **outcome, "failures": failures})


def _print_text(sweeps: Sweeps) -> None:
    for name, result in sweeps.results.items():
        if sweeps.total("ran") and result.skipped and not result.ran:
            say(f"SKIPPED: every {name} case")
        else:
            say(str(result) + "\n" * bool(result.failures))
    if len(sweeps.results) > 1 and any(result.failed == result.ran > 0 for result in sweeps.results.values()):
        say("Every case of an op failed. If the kernel does not implement that op, name those it does with --op.")
    if sweeps.interrupt is not None:
        say("ERROR: the rest: interrupted")


def _write_html(path: Path, sweeps: Sweeps) -> None:
    from kernelproof._report.html import render

    page = render(
        "sweep.html",
        status="pass" if sweeps.passed else "fail",
        summaries=[result._summary for result in sweeps.results.values()],
        failures=sweeps.failures,
        run=_as_run(sweeps),
        record=sweeps.provenance,
        error_text=error_text,
    )
    write_text(path, page)


def _as_run(sweeps: Sweeps) -> Run:
    run = Run("kernelproof sweep")
    for name, result in sweeps.results.items():
        for number, trial in enumerate(result._trials, 1):
            run.add(_result(f"{name} {number}: {trial.case.signature}", trial, result))
        if result.ran and not result and not result.failed and sweeps.interrupt is None:
            run.add(Result(f"{name}: enough cases ran", "fail", reason=result._summary))
    if sweeps.interrupt is not None:
        run.add(interrupted(sweeps.interrupt))
    return run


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


def _describe(name: str, array: Any) -> dict[str, Any]:
    return {"dtype": array.dtype.name, "shape": array.shape}


def _failure_document(failure: Failure) -> dict[str, Any]:
    return {
        "problem": failure._problem,
        "op": op_to_document(failure._trial.case.op),
        "inputs": [operand_document(_describe, "", operand) for operand in failure.inputs],
        "report": None if failure.report is None else report_document(failure.report),
        "error": None if failure.error is None else error_text(failure.error),
        "notes": {label.lower(): text for label, text in failure._notes},
        "snippet": failure.snippet,
    }
