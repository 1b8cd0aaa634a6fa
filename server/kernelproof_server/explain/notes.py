"""Adds the notes that suit any verdict: inputs or bounds that would hide a fault, and zeros of the other sign."""

from collections.abc import Iterator

from kernelproof._report import Finding

from ..compare.findings import counted, note
from ..compare.scan import Scan
from .rules import Rules


def notes(rules: Rules, scan: Scan) -> list[Finding]:
    found = [note("weak_inputs", message) for message in (*_weaknesses(scan), *rules.weaknesses)]
    if scan.unlimited:
        message = (
            f"The bound is unlimited for {counted(scan.unlimited, 'element')}, where a step may meet a pole, "
            "so a wrong value there could pass."
        )
        found.append(note("weak_bound", message, count=scan.unlimited))
    if scan.signed_zeros:
        message = f"The sign of {counted(scan.signed_zeros, 'zero')} differs from the reference's; the value is equal."
        found.append(note("signed_zero", message, count=scan.signed_zeros))
    return found


def _weaknesses(scan: Scan) -> Iterator[str]:
    if scan.all_zero:
        yield "The right answer is all zeros, which a kernel that computes nothing can give too."
    elif scan.zeros_would_pass:
        yield "With this tolerance an output of all zeros would pass."
    elif scan.no_finite_value:
        yield "The right answer holds no finite value, so little arithmetic was checked."
