"""The problems that `check` runs when it is given none."""

import re
from collections.abc import Sequence

from kernelproof import InvalidArgument
from kernelproof._ops import OPS
from kernelproof._problem import Problem

from ..ops import WORKLOADS, workloads_for
from . import composable_kernel


def built_in_suite(op_names: Sequence[str] = ()) -> list[Problem]:
    """The part for the ops that are named, or else all of it."""
    op_types = [OPS[name] for name in op_names] or list(WORKLOADS)
    if lacking := [op_type.__name__ for op_type in op_types if op_type not in WORKLOADS]:
        raise InvalidArgument(f"PROBLEMS: kernelproof has no kernel for {lacking[0]}, but it can verify yours")
    known = [problem for problem in composable_kernel.problems() if type(problem.op) in op_types]
    return known + [problem for op_type in dict.fromkeys(op_types) for problem in WORKLOADS[op_type].check_problems()]


def reference_cases(suite: Sequence[Problem]) -> list[Problem]:
    """Those on which the GPU reference is compared with the CPU's."""
    chosen = [problem for problem in suite if re.search(workloads_for(problem.op).REFERENCE_CASES, problem.name)]
    return [problem for problem in chosen if problem.signature.outputs[0].size]
