"""What a sweep returns."""

import traceback
from dataclasses import dataclass, field
from pathlib import Path

from .._dtypes import Array
from .._ops import Op
from .._printable import printable, printable_lines
from .._report import Report
from .._report.text import headline
from .trial import Misbehaviour, Trial

_LONGEST_SNIPPET = 4000


@dataclass(frozen=True, eq=False, repr=False)
class Failure:
    """A shrunk case. `report` judges the answer, if there was one; `error` says what else the kernel did."""

    op: Op
    inputs: tuple[Array | None, ...]
    report: Report | None
    error: BaseException | None
    snippet: str
    _problem: str
    _origin: str  # the case that it was shrunk from

    def __repr__(self) -> str:
        return f"<Failure {self._problem}>"

    def __str__(self) -> str:
        parts = []
        if self.error is not None:
            parts.append(f"FAIL: {self._problem}\n  Cause   {printable_lines(error_text(self.error), indent=10)}")
        if self.report is not None and not self.report:
            parts.append(str(self.report))
        if self._origin:
            parts.append(f"  From    {self._origin}")
        snippet = self.snippet if len(self.snippet) <= _LONGEST_SNIPPET else "# too long to print: see its .snippet"
        lines = [f"    {printable(line)}".rstrip() for line in snippet.splitlines()]
        return "\n".join([*parts, "", "  To reproduce:", *lines])


@dataclass(frozen=True, eq=False, repr=False)
class SweepResult:
    """True if enough cases ran and none failed. `failures` holds one shrunk case for each distinct symptom."""

    ran: int
    skipped: int
    failed: int
    failures: list[Failure]
    _summary: str
    _sufficient: bool  # enough cases ran, and the sweep was not interrupted
    _trials: list[Trial] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return self._sufficient and not self.failed

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return "\n\n".join([f"{'PASS' if self else 'FAIL'}: {self._summary}", *map(str, self.failures)])

    __repr__ = __str__  # so that a bare `assert kp.sweep(...)`, or a notebook, shows it


class Unfinished(Exception):
    """The cause of the KeyboardInterrupt that ends a sweep. It holds what had run, so the traceback shows that."""

    def __init__(self, result: SweepResult) -> None:
        super().__init__(result)
        self.result = result


def cause_text(trial: Trial) -> str:
    if trial.error is not None:
        return error_text(trial.error)
    assert trial.report is not None
    return headline(trial.report)


def error_text(error: BaseException) -> str:
    if isinstance(error, Misbehaviour):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"the kernel raised {type(error).__name__}: {error}{place}"
