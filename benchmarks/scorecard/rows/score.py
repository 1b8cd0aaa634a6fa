"""Judges one case's correct outputs and its planted mistakes."""

from typing import NamedTuple

import numpy as np

import kernelproof as kp
from kernelproof._dtypes import round_to
from kernelproof._report import IMPRECISE_KINDS

from ..peers import TOLERANCES
from . import written
from .libraries import SOURCES

ABOVE_NOISE = 4  # A mistake counts if its rms error is this many times that of every correct algorithm written here.
WRITTEN = "Written in NumPy"


class Outcome(NamedTuple):
    case: str
    op: str
    source: str
    name: str
    kind: str | None  # This is the planted mistake's, and None for a correct output.
    verdict: str
    found: list[str]
    message: str
    peers: dict[str, bool]

    @property
    def named(self):
        return self.kind in self.found[:3] and self.verdict == (
            "imprecise" if self.kind in IMPRECISE_KINDS else "wrong"
        )


def score_case(case, sources=(), with_faults=True):
    op, exact = case.op, written.compute(case.op, case.inputs, real=np.float64)

    def judged(source, name, kind, outputs):
        report = kp.verify(op, *case.inputs, actual=outputs)
        findings = [finding for finding in report.findings if finding.severity != "note"]
        found, message = [finding.kind for finding in findings], findings[0].message if findings else ""
        peers = _peers_pass(outputs, exact, case.dtype)
        return Outcome(str(case), type(op).__name__, source, name, kind, report.verdict, found, message, peers)

    correct = {"plain": _run(case, "")}
    for how in written.CORRECT[type(op)]:
        outputs = _run(case, how)
        correct |= {} if np.array_equal(outputs[0], correct["plain"][0]) else {how: outputs}
    outcomes = [judged(WRITTEN, how, None, outputs) for how, outputs in correct.items()]
    outcomes += [judged(name, name, None, outputs) for source in sources for name, outputs in SOURCES[source](case)]
    noise = np.max([_errors(case, outputs, exact) for outputs in correct.values()], axis=0)
    for how, kind in written.MISTAKES[type(op)].items() if with_faults else ():
        outputs = _run(case, how)
        if (_errors(case, outputs, exact) > ABOVE_NOISE * noise).any():
            outcomes.append(judged(WRITTEN, how, _kind_due(kind, outputs[0]), outputs))
    return outcomes


def _kind_due(kind, output):
    """Every mistake in indices has one kind, and no cheaper arithmetic may overflow."""
    if output.dtype.kind == "i":
        return "indices"
    return "overflow" if kind in IMPRECISE_KINDS and np.isinf(output).any() else kind


def _run(case, how):
    first, *further = written.compute(case.op, case.inputs, how)
    return round_to(first, case.dtype) if first.dtype.kind == "f" else first, *further


def _errors(case, outputs, exact):
    """Returns each output's rms error, which is infinite if a special value differs. Indices stand for their values."""
    errors = []
    for given, due in zip(outputs, exact, strict=True):
        if given.dtype.kind == "i":
            x = np.moveaxis(case.inputs[0], case.op.axis, -1)
            given, due = (np.take_along_axis(x, at[:, None] % x.shape[-1], -1) for at in (given, due))
        given, due = given.astype(np.float64), due.astype(np.float64)
        differs = (given != due) & ~(np.isnan(given) & np.isnan(due))
        errors.append(np.sqrt(np.square(given[differs] - due[differs]).sum() / given.size))
    return np.nan_to_num(errors, nan=np.inf, posinf=np.inf)


def _peers_pass(outputs, exact, dtype):
    pairs = [(given, due) for given, due in zip(outputs, exact, strict=True) if given is not None]
    pairs = [(given.astype(np.float64), round_to(due, given.dtype).astype(np.float64)) for given, due in pairs]
    return {
        name: all(np.allclose(*pair, *TOLERANCES[name][dtype.name], equal_nan=True) for pair in pairs)
        for name in ("torch.testing", "KernelBench")
    }
