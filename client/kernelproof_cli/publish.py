"""Writes runs in every form that was asked for."""

from collections.abc import Sequence
from pathlib import Path

from .junit import junit_xml
from .output import print_json, write_text
from .results import Run, exit_code, runs_document
from .results_text import print_runs


def publish(runs: Sequence[Run], *, as_json: bool, html: Path | None, junit: Path | None, every_case: bool) -> int:
    """Returns the exit status."""
    if as_json:
        print_json(runs_document(runs))
    else:
        print_runs(runs, every_case)
    write_files(runs, html, junit)
    return exit_code(runs)


def write_files(runs: Sequence[Run], html: Path | None, junit: Path | None) -> None:
    if junit:
        write_text(junit, junit_xml(runs))
    if html:
        from kernelproof._report.html import render

        from .results import overall, tally

        status, counts = overall(runs)
        write_text(html, render("suite.html", runs=runs, status=status, tally=tally(counts)))
