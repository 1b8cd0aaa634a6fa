"""What the assert functions raise and warn of, for a test runner to show."""

import warnings
from collections.abc import Callable

from ._arguments import refuse
from ._report import Report

Message = str | Callable[[str], str] | None


def check_message(msg: object) -> None:
    if not (msg is None or isinstance(msg, str) or callable(msg)):
        raise refuse("msg", "a string, or a function from our text to yours", msg)


def failed_assertion(text: str, report: Report | None, msg: Message) -> AssertionError:
    """A string goes above our text, so that the cause is never lost."""
    error = AssertionError(msg(text) if callable(msg) else f"{msg}\n{text}" if msg else text)
    error.report = report  # type: ignore[attr-defined]
    return error


def assert_passed(report: Report, msg: Message) -> Report:
    """Only a public assert function calls this, so that a warning points at that function's caller."""
    __tracebackhide__ = True  # pytest then points at the caller's line.
    check_message(msg)
    if not report:
        raise failed_assertion(str(report), report, msg)
    # Nobody reads the report of a test that passes.
    for finding in report.findings:
        if finding.kind == "weak_inputs":
            warnings.warn(f"weak_inputs: {finding.message}", stacklevel=3)
    return report
