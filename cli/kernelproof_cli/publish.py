"""Writes runs in every form that was asked for."""

import contextlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from kernelproof._results import Run, overall, tally
from kernelproof._results.junit import junit_xml
from kernelproof._results.provenance import Provenance

from .output import print_json
from .results import exit_code, runs_document
from .results_text import print_runs
from .writing import write_text


def publish(
    runs: Sequence[Run],
    provenance: Provenance,
    *,
    as_json: bool,
    html: Path | None,
    junit: Path | None,
    every_case: bool,
) -> int:
    """Returns the exit status."""
    # Each form is tried whatever becomes of the others. The files go first, since a full pipe would hold them up.
    with contextlib.ExitStack() as last_first:
        if as_json:
            last_first.callback(print_json, asdict(provenance) | runs_document(runs))
        else:
            last_first.callback(print_runs, runs, every_case)
        if html:
            last_first.callback(_write_html, html, runs, provenance)
        if junit:
            write_text(junit, junit_xml(runs, provenance))
    return exit_code(runs)


def _write_html(path: Path, runs: Sequence[Run], provenance: Provenance) -> None:
    from kernelproof._report.html import render

    status, counts = overall(runs)
    write_text(path, render("suite.html", runs=runs, record=provenance, status=status, tally=tally(counts)))
