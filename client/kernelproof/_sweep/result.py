"""What a sweep returns."""

from dataclasses import dataclass, field
from typing import Any

from .._assertion import Message, check_message, failed_assertion
from .._dtypes import Array
from .._function import Function
from .._ops import Op
from .._printable import printable, printable_lines
from .._quantized import Quantized
from .._report import Report
from .._report.text import headline
from .case import Case
from .misbehaviour import error_text
from .trial import Trial

_LONGEST_SNIPPET = 4000


@dataclass(frozen=True, eq=False, repr=False)
class Failure:
    """A shrunk case. `report` judges the answer, if there was one; `error` says what else the kernel did."""

    op: Op | Function
    inputs: tuple[Array | Quantized | None, ...]
    report: Report | None
    error: BaseException | None
    snippet: str
    _trial: Trial
    _origin: str  # the case that it was shrunk from

    @property
    def _problem(self) -> str:
        return str(self._trial.case.signature)

    @property
    def _notes(self) -> list[tuple[str, str]]:
        """These say what the error and the report do not, each after a label."""
        notes = [("Memory", _memory_text(self._trial.case)), ("From", self._origin), ("Note", self._trial.remark)]
        return [(label, text) for label, text in notes if text]

    def __repr__(self) -> str:
        return f"<Failure {self._problem}>"

    def __str__(self) -> str:
        parts = []
        if self.error is not None:
            parts.append(f"FAIL: {self._problem}\n  Cause   {printable_lines(error_text(self.error), indent=10)}")
        if self.report is not None and not self.report:
            parts.append(str(self.report))
        parts += [f"  {label:8}{text}" for label, text in self._notes]
        return "\n".join([*parts, snippet_text(self.snippet)])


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

    def assert_passed(self, msg: Message = None) -> None:
        """Raises an AssertionError that holds the result's text, and the first failure's `report`, unless it passed."""
        __tracebackhide__ = True  # pytest then points at the caller's line.
        check_message(msg)
        if not self:
            raise failed_assertion(str(self), self.failures[0].report if self.failures else None, msg)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return "\n\n".join([f"{'PASS' if self else 'FAIL'}: {self._summary}", *map(str, self.failures)])

    def __repr__(self) -> str:
        """It is one line, since pytest escapes the line breaks in what a bare `assert` shows."""
        if not self.failures:
            return f"<SweepResult {self}>"
        cause = printable(cause_text(self.failures[0]._trial).partition("\n")[0])
        return f"<SweepResult FAIL: {self._summary}; {cause.rstrip('.')}; .assert_passed() shows the cases>"

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        """IPython and notebooks show the whole text."""
        printer.text(str(self))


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


def snippet_text(snippet: str, longest: int | None = _LONGEST_SNIPPET) -> str:
    if longest and len(snippet) > longest:
        snippet = "# too long to print: see its .snippet, or --json"
    return "\n".join(["", "  To reproduce:", *(f"    {printable(line)}".rstrip() for line in snippet.splitlines())])


def _memory_text(case: Case) -> str:
    parts = [placed.description for placed in (*case.placements, *case.out_placements) if not placed.is_plain]
    return "; ".join(parts + ["the kernel had seen these tensors before they were updated in place"] * case.reused)
