"""Sweeps each kernel in bugs.py with the keywords in its record, and counts those that fail.

python -m benchmarks.sweeps [SEED ...]
"""

import sys

from kernelproof._sweep.result import cause_text

from .bugs import BUGS
from .search import first_failure

for seed in map(int, sys.argv[1:] or ["0"]):
    found = 0
    for bug in BUGS:
        trial = first_failure(bug.make_kernel(), bug.op, seed, **bug.options)
        found += trial is not None
        outcome = f"{trial.case.signature}: {cause_text(trial).splitlines()[0]}" if trial else "MISSED"
        print(f"{bug.name}: {outcome}", flush=True)
    print(f"Seed {seed}: found {found} of {len(BUGS)}")
