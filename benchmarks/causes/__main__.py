"""Prints each fault beside its first finding, for a reader to label: python -m benchmarks.causes"""

import kernelproof as kp

from .faults import FAULTS

for fault in FAULTS:
    op, inputs, actual, *options = fault.make()
    report = kp.verify(op, *inputs, actual=actual, **(options[0] if options else {}))
    first = f"{report.findings[0].kind}: {report.findings[0].message}" if report.findings else "no finding"
    print(f"{fault.name}\n  {fault.fault}\n  {report.verdict}, {first}")
