"""The problems that `check` runs when it is given none."""

import re
from collections.abc import Sequence

from kernelproof._problem import Problem

from . import awkward, composable_kernel

_OF_REFERENCE = re.compile(r"^ck/(conv|pool) device|^(conv|pool|topk)/.* float16|^elementwise/expression [12] float16")


def built_in_suite() -> list[Problem]:
    return [*composable_kernel.problems(), *awkward.problems()]


def reference_cases(suite: Sequence[Problem]) -> list[Problem]:
    """Those on which the GPU reference is compared with the CPU's. Each distinct bound is a kernel to compile."""
    return [problem for problem in suite if _OF_REFERENCE.search(problem.name) and problem.signature.outputs[0].size]
